"""The Open Inference Protocol over HTTP, with the binary tensor extension. It calls the gRPC servicer."""

import json
from typing import Any

import numpy as np
import orjson
from aiohttp import web

from netkiln.errors import InvalidInput, NetkilnError, NotFound
from netkiln.protocol.messages import to_dict
from netkiln.protocol.tensors import Array, cast, check_datatype, from_bytes, to_bytes
from netkiln.v1 import inference_pb2 as pb
from netkiln_service.servicers.inference import Inference, parsed
from netkiln_service.servicers.inference_tensors import WARNINGS_PARAMETER
from netkiln_service.serving.callers import ask

HEAD_SIZE = "Inference-Header-Content-Length"
MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")


def json_reply(document: object, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(document), status=status, content_type="application/json")


def error_document(error: NetkilnError) -> dict[str, str]:
    return {"error": error.message, "reason": error.reason}


def authorization(request: web.Request) -> bytes:
    return request.headers.get("Authorization", "").encode(errors="replace")


class Rest:
    def __init__(self, servicer: Inference) -> None:
        self._servicer = servicer

    def routes(self) -> list[web.RouteDef]:
        routes = [
            web.get("/v2{slash:/?}", self._server),
            web.get("/v2/health/{state:live|ready}", self._health),
            web.post("/v2/repository/index", self._index),
        ]
        for model in MODEL_PATHS:
            routes += [web.post(f"{model}/infer", self._infer), web.get(f"{model}/ready", self._ready)]
            routes += [web.get(model, self._metadata), web.get(f"{model}/config", self._config)]
        return routes

    async def _server(self, request: web.Request) -> web.Response:
        return json_reply(to_dict(await self._servicer.ServerMetadata(None)))

    async def _health(self, request: web.Request) -> web.Response:
        return json_reply({request.match_info["state"]: True})

    async def _index(self, request: web.Request) -> web.Response:
        ready = json_document(await request.read() or b"{}").get("ready") is True
        return json_reply(
            to_dict(await self._servicer.RepositoryIndex(pb.RepositoryIndexRequest(ready=ready)))["models"]
        )

    async def _ready(self, request: web.Request) -> web.Response:
        if not (await self._servicer.ModelReady(named_model(request))).ready:
            raise NotFound("MODEL_NOT_READY", "The model is unknown, or cannot be loaded.")
        return json_reply({"name": request.match_info["name"], "ready": True})

    async def _metadata(self, request: web.Request) -> web.Response:
        return json_reply(to_dict(await self._servicer.ModelMetadata(named_model(request))))

    async def _config(self, request: web.Request) -> web.Response:
        return json_reply(to_dict((await self._servicer.ModelConfig(named_model(request))).config))

    async def _infer(self, request: web.Request) -> web.Response:
        body, named = await request.read(), named_model(request)
        form = pb.ModelInferRequest(model_name=named.name, model_version=named.version)
        try:
            if not 0 <= (head_bytes := int(request.headers.get(HEAD_SIZE, len(body)))) <= len(body):
                raise ValueError(f"{HEAD_SIZE} does not fit the body")
            document = json_document(body[:head_bytes])
            raw = _read_inputs(form, document, memoryview(body)[head_bytes:])
            binary = _read_outputs(form, document)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
            raise InvalidInput("BAD_MESSAGE", f"The body is not an inference request: {cause}.") from None
        reply = await ask(self._servicer.predictor.submit, parsed(form, raw))
        return _write(pb.ModelInferResponse.FromString(reply), binary)


def named_model(request: web.Request) -> pb.ModelReadyRequest:
    name, version = (request.match_info.get(key, "").encode(errors="replace").decode() for key in ("name", "version"))
    return pb.ModelReadyRequest(name=name, version=version)


def json_document(text: bytes) -> dict[str, Any]:
    try:
        if isinstance(document := _parse_json(text), dict):
            return document
        cause = "it is not an object"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise InvalidInput("BAD_MESSAGE", f"The body is not the JSON that was expected: {cause}.")


def _parse_json(text: bytes) -> Any:
    """Python and JavaScript clients write NaN and Infinity, which only the slower parser takes."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        if b"NaN" not in text and b"Infinity" not in text:
            raise
        return json.loads(text)


def _parameter(owner: dict[str, Any], name: str, default: Any = None) -> Any:
    return (owner.get("parameters") or {}).get(name, default)


def _read_inputs(form: pb.ModelInferRequest, document: dict[str, Any], binary: memoryview) -> list[bytes]:
    form.id, raw = document.get("id") or "", []
    for name, value in (document.get("parameters") or {}).items():
        if kind := {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}.get(
            type(value)
        ):
            setattr(form.parameters[name], kind, value)
    for given in document["inputs"]:
        tensor = form.inputs.add(name=given["name"], datatype=given["datatype"], shape=given["shape"])
        check_datatype(tensor.datatype)
        if (size_bytes := _parameter(given, "binary_data_size")) is None:
            raw.append(to_bytes(_elements(given["data"], tensor.datatype, tensor.name), tensor.datatype))
        elif 0 <= size_bytes <= len(binary):
            raw.append(bytes(binary[:size_bytes]))
            binary = binary[size_bytes:]
        else:
            raise ValueError(f"the binary_data_size of {tensor.name!r} does not fit the body")
    if binary:
        raise ValueError(f"{len(binary):,} bytes belong to no input")
    return raw


def _elements(data: Any, datatype: str, name: str) -> Array:
    """JSON's lists may be flat or nested. A null is a missing value: NaN among real numbers, and empty among texts."""
    if datatype.startswith(("FP", "BF")):
        return cast(np.array(data, np.float64), datatype, name)
    items = np.array(data, object)  # NumPy's own choice would pad text, and make some 64-bit integers real.
    if datatype == "BYTES":
        return np.where(_is_missing(items), "", items)
    if not all(isinstance(item, int | float) and item % 1 == 0 for item in items.flat):
        hint = " Only FP32 and its kin can hold a missing value." if np.any(_is_missing(items)) else ""
        raise InvalidInput("BAD_TENSOR", f"{name!r} has values that {datatype} cannot hold.{hint}")
    return cast(items.astype(np.uint64 if datatype == "UINT64" else np.int64), datatype, name)


def _is_missing(items: Array) -> Any:
    return (items == None) | (items != items)  # noqa: E711


def _read_outputs(form: pb.ModelInferRequest, document: dict[str, Any]) -> dict[str, bool]:
    """Whether to send each output as binary; under "", whether to send the others so."""
    binary = {"": bool(_parameter(document, "binary_data_output"))}
    for wanted in document.get("outputs") or ():
        output = form.outputs.add(name=wanted["name"])
        if count := _parameter(wanted, "classification"):
            output.parameters["classification"].int64_param = count
        binary[output.name] = bool(_parameter(wanted, "binary_data", binary[""]))
    return binary


def _write(reply: pb.ModelInferResponse, binary: dict[str, bool]) -> web.Response:
    outputs, tail = [], []
    for tensor, data in zip(reply.outputs, reply.raw_output_contents, strict=True):
        output: dict[str, Any] = {"name": tensor.name, "datatype": tensor.datatype, "shape": list(tensor.shape)}
        if binary.get(tensor.name, binary[""]):
            output["parameters"] = {"binary_data_size": len(data)}
            tail.append(data)
        else:
            flat = from_bytes(data, tensor.datatype, tensor.shape).ravel()
            output["data"] = [item.decode() for item in flat] if tensor.datatype == "BYTES" else flat
        outputs.append(output)
    document = {
        "model_name": reply.model_name,
        "model_version": reply.model_version,
        "id": reply.id,
        "outputs": outputs,
        "warnings": orjson.Fragment(reply.parameters[WARNINGS_PARAMETER].string_param or "[]"),
    }
    head = orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    if not tail:
        return web.Response(body=head, content_type="application/json")
    return web.Response(body=b"".join([head, *tail]), headers={HEAD_SIZE: str(len(head))})
