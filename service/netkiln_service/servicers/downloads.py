"""Sends files as streams of chunks."""

from collections.abc import AsyncIterator, Callable
from typing import BinaryIO

from netkiln.protocol.limits import CHUNK_BYTES
from netkiln.v1.models_pb2 import FileChunk
from netkiln_service.work_queues import WorkQueue

# A download takes a place for each chunk, and only while that is read, so a slow client holds no thread.
DOWNLOADS = WorkQueue("downloads", threads=4, max_waiting=1024)


async def send_file(open_file: Callable[[], BinaryIO], opening: WorkQueue = DOWNLOADS) -> AsyncIterator[FileChunk]:
    """`open_file` runs on the queue `opening`. Give it another if the file has to be built first."""
    with await opening.run(open_file) as file:
        while data := await DOWNLOADS.run(file.read, CHUNK_BYTES):
            yield FileChunk(data=data)
