"""The Datasets service: uploading, registering, listing and deleting data sets."""

from asyncio import to_thread
from collections.abc import AsyncIterator
from tempfile import TemporaryFile
from typing import BinaryIO, cast

from google.protobuf.empty_pb2 import Empty

from netkiln.v1 import datasets_pb2 as pb
from netkiln_core.store import Store
from netkiln_core.store.roots import Roots
from netkiln_service.describing.pool import DescribingPool
from netkiln_service.servicers.uploads import receive_file
from netkiln_service.work_queues import WorkQueue


class Datasets:
    def __init__(self, store: Store) -> None:
        self._datasets = store.datasets
        self._datasets.describe = DescribingPool(store.settings).describe  # Admission shares this store.
        self._uploads = WorkQueue("uploads", threads=4, max_waiting=64)
        self._max_bytes = store.settings.max_data_bytes
        self._roots = Roots(store.settings.allowed_roots)

    async def Upload(self, chunks: AsyncIterator[pb.UploadDatasetRequest]) -> pb.Dataset:
        async with receive_file(chunks, self._max_bytes) as (first, file):
            return await self._uploads.run(
                self._datasets.add, file, first.name, first.sha256, first.unread, first.encoding
            )

    async def Register(self, request: pb.RegisterDatasetRequest) -> pb.Dataset:
        with TemporaryFile() as file:  # Closing it, as a cancelled call does, ends the work on it.
            return await self._uploads.run(self._copy_and_add, request, cast(BinaryIO, file))

    def _copy_and_add(self, request: pb.RegisterDatasetRequest, file: BinaryIO) -> pb.Dataset:
        name = self._roots.copy(request.uri, file, self._max_bytes)
        return self._datasets.add(file, name, encoding=request.encoding)

    async def Get(self, request: pb.GetDatasetRequest) -> pb.Dataset:
        return await to_thread(self._datasets.get, request.id)

    async def List(self, request: pb.ListDatasetsRequest) -> pb.ListDatasetsResponse:
        found, token = await to_thread(self._datasets.page, request.page_size, request.page_token)
        return pb.ListDatasetsResponse(datasets=found, next_page_token=token)

    async def Delete(self, request: pb.DeleteDatasetRequest) -> Empty:
        await to_thread(self._datasets.delete, request.id)
        return Empty()
