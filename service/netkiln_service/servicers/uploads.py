"""Files that travel in chunks."""

import hashlib
from asyncio import to_thread
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from tempfile import TemporaryFile
from typing import Any, BinaryIO, cast

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol.limits import CHUNK_BYTES
from netkiln.v1.models_pb2 import FileChunk


@asynccontextmanager
async def receive_file(chunks: AsyncIterator[Any], max_bytes: int) -> AsyncIterator[tuple[Any, BinaryIO]]:
    """Gives the first chunk, for its other fields, and the whole content."""
    first, sha256 = None, hashlib.sha256()
    with TemporaryFile() as file:  # It has no name, so a broken-off upload leaves nothing, whatever dies.
        async for chunk in chunks:
            first, data = first or chunk, chunk.data
            if file.tell() + len(data) > max_bytes:
                raise OverLimit("DATA_TOO_LARGE", f"The file has more than {max_bytes:,} bytes, which is the limit.")
            sha256.update(data)
            await to_thread(file.write, data)
        if first is None or first.sha256.lower() not in ("", sha256.hexdigest()):
            raise InvalidInput("UPLOAD_INCOMPLETE", "The file did not arrive as it was announced. Send it again.")
        first.sha256 = sha256.hexdigest()
        file.seek(0)
        yield first, cast(BinaryIO, file)


async def send_file(open: Callable[..., BinaryIO], *arguments: Any) -> AsyncIterator[FileChunk]:
    with await to_thread(open, *arguments) as file:
        while data := await to_thread(file.read, CHUNK_BYTES):
            yield FileChunk(data=data)
