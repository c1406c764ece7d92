"""netkiln's gRPC methods as JSON over HTTP, for the dashboard. Each has its gRPC path, and calls its gRPC servicer."""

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
from netkiln.protocol.messages import to_dict
from netkiln.v1 import datasets_pb2, jobs_pb2, models_pb2, predictions_pb2
from netkiln_service.access import accepted_scopes
from netkiln_service.api import Api
from netkiln_service.calls import DirectMethod, public_error
from netkiln_service.serving.callers import ask
from netkiln_service.web.connection import connection_of
from netkiln_service.web.rest import authorization, error_document, json_document, json_reply


def _methods_by_path() -> dict[str, Any]:
    """The descriptors of the methods that HTTP/1.1 can carry, which excludes those that stream both ways."""
    methods = {}
    for module in (datasets_pb2, jobs_pb2, models_pb2, predictions_pb2):
        for service in module.DESCRIPTOR.services_by_name.values():
            for method in service.methods:
                if not (method.client_streaming and method.server_streaming):
                    methods[f"/{service.full_name}/{method.name}"] = method
    return methods


_METHODS = _methods_by_path()
UPLOAD_PATHS = frozenset(path for path, method in _METHODS.items() if method.client_streaming)


class Gateway:
    def __init__(self, api: Api) -> None:
        self._api = api

    def routes(self) -> list[web.RouteDef]:
        return [web.post(path, partial(self._call, path)) for path in _METHODS]

    async def _call(self, path: str, request: web.Request) -> web.StreamResponse:
        method = _METHODS[path]
        handle = getattr(self._api.servicers[method.containing_service.file], method.name)
        if method.client_streaming:  # An upload: the body is the file, and the query string has the other fields.
            first = _parse_request(method, request.query.get("request", "").encode(errors="replace"))
            return json_reply(to_dict(await handle(_upload_chunks(first, request))))
        message = _parse_request(method, await connection_of(request).read_body(request))
        if method.server_streaming:
            return await self._stream(path, request, handle(message))
        if isinstance(handle, DirectMethod):
            reply = await ask(handle.answer, message.SerializeToString())
            return json_reply(to_dict(GetMessageClass(method.output_type).FromString(reply)))
        return json_reply(to_dict(await handle(message)))

    async def _stream(self, path: str, request: web.Request, replies: Any) -> web.StreamResponse:
        """Sends each reply as a line of JSON. The key is checked before each, since it may be revoked meanwhile."""
        connection = connection_of(request)
        async with aclosing(replies):
            # The first reply is awaited before the headers are sent, so that a bad request gets an HTTP error status.
            reply = await anext(replies, None)
            response = await connection.start_stream(request, "application/x-ndjson")
            try:
                while reply is not None:
                    self._api.access.check(accepted_scopes(path), authorization(request))
                    await connection.write(request, _json_line(to_dict(reply)))
                    reply = await anext(replies, None)
            except ConnectionError:
                pass
            except Exception as error:
                await connection.write(request, _json_line(error_document(public_error(error))))
        return response


def _json_line(document: object) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_APPEND_NEWLINE)


def _parse_request(method: Any, text: bytes) -> Any:
    try:
        document = json_document(text or b"{}")
        for tensor in document.get("tensors") or ():
            if "values" in tensor:
                tensor["values"] = [_to_protobuf_float(value) for value in tensor["values"]]
        return ParseDict(document, GetMessageClass(method.input_type)())
    except (ParseError, TypeError, ValueError) as error:
        raise InvalidInput("BAD_MESSAGE", f"That is not a {method.input_type.name}: {str(error)[:200]}") from None


def _to_protobuf_float(value: Any) -> Any:
    """Protobuf's JSON writes NaN and the infinities as strings, and allows no null in a list, so null becomes NaN."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "NaN"
    return {math.inf: "Infinity", -math.inf: "-Infinity"}.get(value, value)


async def _upload_chunks(first: Any, request: web.Request) -> AsyncIterator[Any]:
    yield first
    async for data in connection_of(request).read_upload(request):
        yield type(first)(data=data)
