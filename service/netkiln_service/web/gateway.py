"""netkiln's own gRPC methods as JSON, each at its gRPC path and on its gRPC servicer. The dashboard calls these."""

import math
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any

import orjson
from aiohttp import web
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message_factory import GetMessageClass

from netkiln.errors import InvalidInput
from netkiln.protocol.limits import CHUNK_BYTES
from netkiln.protocol.messages import to_dict
from netkiln.v1 import datasets_pb2, jobs_pb2, models_pb2, predictions_pb2
from netkiln_service.access import accepted_scopes
from netkiln_service.api import Api
from netkiln_service.calls import DirectMethod, public
from netkiln_service.serving.callers import ask
from netkiln_service.web.rest import authorization, error_document, json_document, json_reply

_METHODS = {
    f"/{service.full_name}/{method.name}": method
    for module in (datasets_pb2, jobs_pb2, models_pb2, predictions_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
    if not (method.client_streaming and method.server_streaming)
}
UPLOAD_PATHS = frozenset(path for path, method in _METHODS.items() if method.client_streaming)


class Gateway:
    def __init__(self, api: Api) -> None:
        self._api = api

    def routes(self) -> list[web.RouteDef]:
        return [web.post(path, partial(self._call, path)) for path in _METHODS]

    async def _call(self, path: str, request: web.Request) -> web.StreamResponse:
        method = _METHODS[path]
        handle = getattr(self._api.servicers[method.containing_service.file], method.name)
        if method.client_streaming:
            first = _parsed(method, request.query.get("request", "").encode(errors="replace"))
            return json_reply(to_dict(await handle(_chunks(first, request))))
        message = _parsed(method, await request.read())
        if method.server_streaming:
            return await self._stream(path, request, handle(message))
        if isinstance(handle, DirectMethod):
            reply = await ask(handle.answer, message.SerializeToString())
            return json_reply(to_dict(GetMessageClass(method.output_type).FromString(reply)))
        return json_reply(to_dict(await handle(message)))

    async def _stream(self, path: str, request: web.Request, replies: Any) -> web.StreamResponse:
        """One reply a line. The key is checked for each, since it may be revoked meanwhile."""
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        write = partial(orjson.dumps, option=orjson.OPT_APPEND_NEWLINE)
        async with aclosing(replies):
            reply = await anext(replies, None)  # Before the status is sent, so that a bad request gets a proper one.
            await response.prepare(request)
            try:
                while reply is not None:
                    self._api.access.check(accepted_scopes(path), authorization(request))
                    await response.write(write(to_dict(reply)))
                    reply = await anext(replies, None)
            except ConnectionError:
                pass
            except Exception as error:
                await response.write(write(error_document(public(error))))
        return response


def _parsed(method: Any, text: bytes) -> Any:
    try:
        document = json_document(text or b"{}")
        for tensor in document.get("tensors") or ():
            if "values" in tensor:  # Protobuf's JSON has no null in a list, and writes NaN as a string.
                tensor["values"] = [_real(value) for value in tensor["values"]]
        return ParseDict(document, GetMessageClass(method.input_type)())
    except (ParseError, TypeError, ValueError) as error:
        raise InvalidInput("BAD_MESSAGE", f"That is not a {method.input_type.name}: {str(error)[:200]}") from None


def _real(value: Any) -> Any:
    if value is None or value != value:
        return "NaN"
    return {math.inf: "Infinity", -math.inf: "-Infinity"}.get(value, value)


async def _chunks(first: Any, request: web.Request) -> AsyncIterator[Any]:
    yield first
    async for data in request.content.iter_chunked(CHUNK_BYTES):
        yield type(first)(data=data)
