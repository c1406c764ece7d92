"""Triton's `generate` and `generate_stream` routes."""

from contextlib import aclosing
from typing import Any

import orjson
from aiohttp import web

from netkiln.errors import InvalidInput
from netkiln.protocol.messages import to_dict
from netkiln.v1.predictions_pb2 import GenerateResponse
from netkiln_service.calls import public
from netkiln_service.servicers.inference_generation import finish_reason, generate_request
from netkiln_service.servicers.predictions import Predictions
from netkiln_service.serving.generator import append_reply
from netkiln_service.web.rest import MODEL_PATHS, json_document, json_reply, named_model


class Generation:
    def __init__(self, servicer: Predictions) -> None:
        self._servicer = servicer

    def routes(self) -> list[web.RouteDef]:
        return [web.post(f"{model}/generate{{stream:(_stream)?}}", self._generate) for model in MODEL_PATHS]

    async def _generate(self, request: web.Request) -> web.StreamResponse:
        document, model = json_document(await request.read()), named_model(request)
        id, parameters = document.pop("id", ""), document.pop("parameters", None) or {}
        if not isinstance(parameters, dict):
            raise InvalidInput("BAD_MESSAGE", "parameters must be an object.")
        asked = generate_request({**parameters, **document})
        asked.model = f"{model.name}:{model.version}" if model.version else model.name
        async with aclosing(self._servicer.Generate(asked)) as replies:
            first = await anext(replies)  # Before the status is sent, so that a bad request gets a proper one.
            if not request.match_info["stream"]:
                async for reply in replies:
                    append_reply(first, reply)
                return json_reply(_document(first, id))
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
            await response.prepare(request)
            try:
                await response.write(_event(_document(first, id)))
                async for reply in replies:
                    await response.write(_event(_document(reply, id)))
            except ConnectionError:
                pass
            except Exception as error:
                await response.write(_event({"error": public(error).message}))
            return response


def _document(reply: GenerateResponse, id: Any) -> dict[str, Any]:
    more = {
        "id": id,
        "tokens": list(map(to_dict, reply.tokens)),
        "finish_reason": reply.finish_reason and finish_reason(reply),
    }
    document = {"model_name": reply.model, "model_version": str(reply.version), "text_output": reply.text}
    warnings = {"warnings": list(map(to_dict, reply.warnings))}
    return document | {key: value for key, value in more.items() if value} | warnings


def _event(document: dict[str, Any]) -> bytes:
    return b"data: " + orjson.dumps(document) + b"\n\n"
