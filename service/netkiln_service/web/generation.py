"""Triton's `generate` and `generate_stream` routes."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import orjson
from aiohttp import web

from netkiln.errors import InvalidInput
from netkiln.protocol.messages import to_dict
from netkiln.v1.predictions_pb2 import GenerateResponse
from netkiln_service.calls import public_error
from netkiln_service.servicers.inference_generation import finish_reason, generate_request
from netkiln_service.servicers.predictions import Predictions
from netkiln_service.serving.generator import append_reply
from netkiln_service.web.connection import connection_of
from netkiln_service.web.rest import MODEL_PATHS, json_document, json_reply, named_model


class Generation:
    def __init__(self, servicer: Predictions) -> None:
        self._servicer = servicer

    def routes(self) -> list[web.RouteDef]:
        return [web.post(f"{model}/generate{{stream:(_stream)?}}", self._generate) for model in MODEL_PATHS]

    async def _generate(self, request: web.Request) -> web.StreamResponse:
        document = json_document(await connection_of(request).read_body(request))
        request_id = document.pop("id", "")
        parameters = document.pop("parameters", None) or {}
        if not isinstance(parameters, dict):
            raise InvalidInput("BAD_MESSAGE", "parameters must be an object.")
        message = generate_request({**parameters, **document})  # A parameter may be given in either place.
        model = named_model(request)
        message.model = f"{model.name}:{model.version}" if model.version else model.name
        async with aclosing(self._servicer.Generate(message)) as replies:
            # The first reply is awaited before any headers are sent, so that a bad request gets an HTTP error status.
            first = await anext(replies)
            if request.match_info["stream"]:
                return await _stream_events(request, first, replies, request_id)
            async for reply in replies:
                append_reply(first, reply)
            return json_reply(_document(first, request_id))


async def _stream_events(
    request: web.Request, first: GenerateResponse, rest: AsyncIterator[GenerateResponse], request_id: Any
) -> web.StreamResponse:
    """Sends each reply as a server-sent event."""
    connection = connection_of(request)
    response = await connection.start_stream(request, "text/event-stream; charset=utf-8")
    try:
        await connection.write(request, _event(_document(first, request_id)))
        async for reply in rest:
            await connection.write(request, _event(_document(reply, request_id)))
    except ConnectionError:
        pass
    except Exception as error:
        await connection.write(request, _event({"error": public_error(error).message}))
    return response


def _document(reply: GenerateResponse, request_id: Any) -> dict[str, Any]:
    document: dict[str, Any] = {
        "model_name": reply.model,
        "model_version": str(reply.version),
        "text_output": reply.text,
    }
    if request_id:
        document["id"] = request_id
    if reply.tokens:
        document["tokens"] = [to_dict(token) for token in reply.tokens]
    if reply.finish_reason:
        document["finish_reason"] = finish_reason(reply)
    document["warnings"] = [to_dict(warning) for warning in reply.warnings]
    return document


def _event(document: dict[str, Any]) -> bytes:
    return b"data: " + orjson.dumps(document) + b"\n\n"
