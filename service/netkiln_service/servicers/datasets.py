from asyncio import to_thread
from collections.abc import AsyncIterator
from tempfile import TemporaryFile
from typing import BinaryIO, cast

from google.protobuf.empty_pb2 import Empty

from netkiln.data.archives import check_size
from netkiln.store import Store
from netkiln.v1 import datasets_pb2 as pb
from netkiln_service.roots import Roots


class Datasets:
    def __init__(self, store: Store) -> None:
        self._datasets = store.datasets
        self._max_bytes = store.settings.max_data_bytes
        self._roots = Roots(store.settings.allowed_roots)

    async def Upload(self, chunks: AsyncIterator[pb.UploadDatasetRequest]) -> pb.Dataset:
        name = sha256 = ""
        with TemporaryFile() as file:  # It has no name, so a broken-off upload leaves nothing, whatever dies.
            async for chunk in chunks:
                name, sha256 = name or chunk.name, sha256 or chunk.sha256
                data = chunk.data
                check_size(file.tell() + len(data), self._max_bytes)
                await to_thread(file.write, data)
            return await to_thread(self._datasets.add, cast(BinaryIO, file), name, sha256)

    async def Register(self, request: pb.RegisterDatasetRequest) -> pb.Dataset:
        with TemporaryFile() as file:
            name = await to_thread(self._roots.copy, request.uri, cast(BinaryIO, file), self._max_bytes)
            return await to_thread(self._datasets.add, cast(BinaryIO, file), name)

    async def Get(self, request: pb.GetDatasetRequest) -> pb.Dataset:
        return await to_thread(self._datasets.get, request.id)

    async def List(self, request: pb.ListDatasetsRequest) -> pb.ListDatasetsResponse:
        found, token = await to_thread(self._datasets.page, request.page_size, request.page_token)
        return pb.ListDatasetsResponse(datasets=found, next_page_token=token)

    async def Delete(self, request: pb.DeleteDatasetRequest) -> Empty:
        await to_thread(self._datasets.delete, request.id)
        return Empty()
