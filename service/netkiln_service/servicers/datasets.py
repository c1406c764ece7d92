"""The Datasets service: uploading, registering, listing and deleting data sets."""

from asyncio import to_thread
from collections.abc import AsyncIterator
from tempfile import TemporaryFile
from typing import BinaryIO, cast

from google.protobuf.empty_pb2 import Empty

from netkiln.v1 import datasets_pb2 as pb
from netkiln_core.store import Store
from netkiln_core.store.roots import Roots
from netkiln_service.servicers.uploads import receive_file


class Datasets:
    def __init__(self, store: Store) -> None:
        self._datasets = store.datasets
        self._max_bytes = store.settings.max_data_bytes
        self._roots = Roots(store.settings.allowed_roots)

    async def Upload(self, chunks: AsyncIterator[pb.UploadDatasetRequest]) -> pb.Dataset:
        async with receive_file(chunks, self._max_bytes) as (first, file):
            return await to_thread(self._datasets.add, file, first.name, first.sha256, first.unread, first.encoding)

    async def Register(self, request: pb.RegisterDatasetRequest) -> pb.Dataset:
        with TemporaryFile() as file:
            name = await to_thread(self._roots.copy, request.uri, cast(BinaryIO, file), self._max_bytes)
            return await to_thread(self._datasets.add, cast(BinaryIO, file), name, encoding=request.encoding)

    async def Get(self, request: pb.GetDatasetRequest) -> pb.Dataset:
        return await to_thread(self._datasets.get, request.id)

    async def List(self, request: pb.ListDatasetsRequest) -> pb.ListDatasetsResponse:
        found, token = await to_thread(self._datasets.page, request.page_size, request.page_token)
        return pb.ListDatasetsResponse(datasets=found, next_page_token=token)

    async def Delete(self, request: pb.DeleteDatasetRequest) -> Empty:
        await to_thread(self._datasets.delete, request.id)
        return Empty()
