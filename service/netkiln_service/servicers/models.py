from asyncio import to_thread
from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty

from netkiln.errors import InvalidInput
from netkiln.limits import CHUNK_BYTES
from netkiln.names import ModelRef, check_name
from netkiln.store import Store
from netkiln.store.models import GRAPH_FILE
from netkiln.v1 import models_pb2 as pb
from netkiln_service.catalog import Catalog


class Models:
    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._models = store.models
        self._catalog = catalog

    async def Get(self, request: pb.GetModelRequest) -> pb.ModelVersion:
        return await to_thread(self._models.get, ModelRef.parse(request.model))

    async def List(self, request: pb.ListModelsRequest) -> pb.ListModelsResponse:
        name = request.name and check_name(request.name)
        found, token = await to_thread(self._models.page, request.page_size, request.page_token, name)
        return pb.ListModelsResponse(versions=found, next_page_token=token)

    async def Download(self, request: pb.DownloadModelRequest) -> AsyncIterator[pb.FileChunk]:
        with await to_thread(self._models.open, ModelRef.parse(request.model), request.file or GRAPH_FILE) as file:
            while data := await to_thread(file.read, CHUNK_BYTES):
                yield pb.FileChunk(data=data)

    async def SetAlias(self, request: pb.SetAliasRequest) -> Empty:
        if len(request.targets) > 1:
            raise InvalidInput("BAD_ALIAS", "An alias points at one version.")
        weights = {target.version: 1.0 for target in request.targets}
        await to_thread(
            self._models.set_alias, check_name(request.name), check_name(request.alias, "an alias"), weights
        )
        await self._catalog.refresh()
        return Empty()

    async def Delete(self, request: pb.DeleteModelRequest) -> Empty:
        await to_thread(self._models.delete, ModelRef.parse(request.model))
        await self._catalog.refresh()
        return Empty()
