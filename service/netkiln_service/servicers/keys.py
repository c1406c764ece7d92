"""The Keys service: creating, listing and revoking API keys."""

from asyncio import to_thread

from google.protobuf.empty_pb2 import Empty

from netkiln.errors import InvalidInput
from netkiln.v1 import keys_pb2 as pb
from netkiln_core.store import Store
from netkiln_service.serving.catalog import Catalog


class Keys:
    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._keys = store.keys
        self._catalog = catalog

    async def Create(self, request: pb.CreateKeyRequest) -> pb.Key:
        if "admin" not in request.scopes and not await to_thread(self._keys.all):
            raise InvalidInput("BAD_SCOPE", "The first key closes the server, so it needs the scope admin.")
        key = await to_thread(self._keys.create, request.name, request.scopes)
        await self._catalog.changed()
        return key

    async def List(self, request: pb.ListKeysRequest) -> pb.ListKeysResponse:
        return pb.ListKeysResponse(keys=await to_thread(self._keys.all))

    async def Revoke(self, request: pb.RevokeKeyRequest) -> Empty:
        await to_thread(self._keys.revoke, request.name)
        await self._catalog.changed()
        return Empty()
