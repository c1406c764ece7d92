"""Receives files as streams of chunks."""

import hashlib
from asyncio import to_thread
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import TemporaryFile
from typing import Any, BinaryIO, cast

from netkiln.errors import InvalidInput, OverLimit


@asynccontextmanager
async def receive_file(chunks: AsyncIterator[Any], max_bytes: int) -> AsyncIterator[tuple[Any, BinaryIO]]:
    """Gives the first chunk, which carries the request's other fields, and a temporary file with the whole upload."""
    first = None
    sha256 = hashlib.sha256()
    with TemporaryFile() as file:  # It has no name on the disk, so not even a crash leaves a partial upload behind.
        async for chunk in chunks:
            if first is None:
                first = chunk
            data = chunk.data
            if file.tell() + len(data) > max_bytes:
                raise OverLimit("DATA_TOO_LARGE", f"The file has more than {max_bytes:,} bytes, which is the limit.")
            sha256.update(data)
            await to_thread(file.write, data)
        checksum = sha256.hexdigest()
        if first is None or (first.sha256 and first.sha256.lower() != checksum):
            raise InvalidInput("UPLOAD_INCOMPLETE", "The file did not arrive as it was announced. Send it again.")
        first.sha256 = checksum
        file.seek(0)
        yield first, cast(BinaryIO, file)
