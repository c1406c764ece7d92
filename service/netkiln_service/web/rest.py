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
from netkiln_service.web.connection import connection_of

# With binary tensors, a body is JSON followed by the tensors' raw bytes, and this header gives the size of the JSON.
JSON_SIZE_HEADER = "Inference-Header-Content-Length"
MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
# The field of an InferParameter that holds each type of JSON value.
_PARAMETER_FIELDS = {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}
# The key under which `_read_outputs` says whether outputs that the request does not name are sent as binary.
_OTHER_OUTPUTS = ""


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
            routes += [
                web.post(f"{model}/infer", self._infer),
                web.get(f"{model}/ready", self._ready),
                web.get(model, self._metadata),
                web.get(f"{model}/config", self._config),
            ]
        return routes

    async def _server(self, request: web.Request) -> web.Response:
        return json_reply(to_dict(await self._servicer.ServerMetadata(None)))

    async def _health(self, request: web.Request) -> web.Response:
        state = request.match_info["state"]
        if state == "ready" and (problem := self._servicer.readiness.problem()):
            return json_reply({"ready": False, "error": problem, "reason": "NOT_READY"}, 503)
        return json_reply({state: True})

    async def _index(self, request: web.Request) -> web.Response:
        document = json_document(await connection_of(request).read_body(request) or b"{}")
        index = await self._servicer.RepositoryIndex(pb.RepositoryIndexRequest(ready=document.get("ready") is True))
        return json_reply(to_dict(index)["models"])

    async def _ready(self, request: web.Request) -> web.Response:
        reply = await self._servicer.ModelReady(named_model(request))
        if not reply.ready:
            raise NotFound("MODEL_NOT_READY", "The model is unknown, or cannot be loaded.")
        return json_reply({"name": request.match_info["name"], "ready": True})

    async def _metadata(self, request: web.Request) -> web.Response:
        return json_reply(to_dict(await self._servicer.ModelMetadata(named_model(request))))

    async def _config(self, request: web.Request) -> web.Response:
        reply = await self._servicer.ModelConfig(named_model(request))
        return json_reply(to_dict(reply.config))

    async def _infer(self, request: web.Request) -> web.Response:
        body = await connection_of(request).read_body(request)
        model = named_model(request)
        message = pb.ModelInferRequest(model_name=model.name, model_version=model.version)
        try:
            json_bytes = int(request.headers.get(JSON_SIZE_HEADER, len(body)))
            if not 0 <= json_bytes <= len(body):
                raise ValueError(f"{JSON_SIZE_HEADER} does not fit the body")
            document = json_document(body[:json_bytes])
            raw_inputs = _read_inputs(message, document, memoryview(body)[json_bytes:])
            is_binary = _read_outputs(message, document)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
            raise InvalidInput("BAD_MESSAGE", f"The body is not an inference request: {cause}.") from None
        reply = await ask(self._servicer.predictor.submit, parsed(message, raw_inputs))
        return _http_response(pb.ModelInferResponse.FromString(reply), is_binary)


def named_model(request: web.Request) -> pb.ModelReadyRequest:
    """The model's name and version in the request's path."""
    # A path that is not valid UTF-8 is decoded with lone surrogates, which protobuf refuses.
    name = request.match_info.get("name", "").encode(errors="replace").decode()
    version = request.match_info.get("version", "").encode(errors="replace").decode()
    return pb.ModelReadyRequest(name=name, version=version)


def json_document(text: bytes) -> dict[str, Any]:
    try:
        document = _parse_json(text)
        if isinstance(document, dict):
            return document
        cause = "it is not an object"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise InvalidInput("BAD_MESSAGE", f"The body is not the JSON that was expected: {cause}.")


def _parse_json(text: bytes) -> Any:
    """Parses with orjson, or with the slower json module if the text has NaN or Infinity, which orjson refuses."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        if b"NaN" not in text and b"Infinity" not in text:
            raise
        return json.loads(text)


def _parameter(owner: dict[str, Any], name: str, default: Any = None) -> Any:
    return (owner.get("parameters") or {}).get(name, default)


def _read_inputs(message: pb.ModelInferRequest, document: dict[str, Any], binary: memoryview) -> list[bytes]:
    """Fills in the message's id, parameters and inputs, and returns each input's elements as raw bytes."""
    message.id = document.get("id") or ""
    for name, value in (document.get("parameters") or {}).items():
        if field := _PARAMETER_FIELDS.get(type(value)):
            setattr(message.parameters[name], field, value)
    raw_inputs = []
    for given in document["inputs"]:
        tensor = message.inputs.add(name=given["name"], datatype=given["datatype"], shape=given["shape"])
        check_datatype(tensor.datatype)
        size_bytes = _parameter(given, "binary_data_size")
        if size_bytes is None:
            elements = _array_from_json(given["data"], tensor.datatype, tensor.name)
            raw_inputs.append(to_bytes(elements, tensor.datatype))
        elif 0 <= size_bytes <= len(binary):
            raw_inputs.append(bytes(binary[:size_bytes]))
            binary = binary[size_bytes:]
        else:
            raise ValueError(f"the binary_data_size of {tensor.name!r} does not fit the body")
    if binary:
        raise ValueError(f"{len(binary):,} bytes belong to no input")
    return raw_inputs


def _array_from_json(data: Any, datatype: str, name: str) -> Array:
    """Takes flat or nested lists. A null is a missing value, which becomes NaN for floats and "" for strings."""
    if datatype.startswith(("FP", "BF")):
        return cast(np.array(data, np.float64), datatype, name)
    # The dtype that NumPy would infer pads strings to one length, and turns some 64-bit integers into floats.
    items = np.array(data, object)
    if datatype == "BYTES":
        return np.where(_is_missing(items), "", items)
    if not all(isinstance(item, int | float) and item % 1 == 0 for item in items.flat):
        hint = " Only FP32 and its kin can hold a missing value." if np.any(_is_missing(items)) else ""
        raise InvalidInput("BAD_TENSOR", f"{name!r} has values that {datatype} cannot hold.{hint}")
    return cast(items.astype(np.uint64 if datatype == "UINT64" else np.int64), datatype, name)


def _is_missing(items: Array) -> Any:
    """Where the items are None or NaN, which is the only value that differs from itself."""
    return (items == None) | (items != items)  # noqa: E711


def _read_outputs(message: pb.ModelInferRequest, document: dict[str, Any]) -> dict[str, bool]:
    """Fills in the message's requested outputs, and returns whether to send each as binary, by its name."""
    binary_by_default = bool(_parameter(document, "binary_data_output"))
    is_binary = {_OTHER_OUTPUTS: binary_by_default}
    for wanted in document.get("outputs") or ():
        output = message.outputs.add(name=wanted["name"])
        if top_classes := _parameter(wanted, "classification"):
            output.parameters["classification"].int64_param = top_classes
        is_binary[output.name] = bool(_parameter(wanted, "binary_data", binary_by_default))
    return is_binary


def _http_response(reply: pb.ModelInferResponse, is_binary: dict[str, bool]) -> web.Response:
    outputs = []
    binary_parts = []
    for tensor, data in zip(reply.outputs, reply.raw_output_contents, strict=True):
        output: dict[str, Any] = {"name": tensor.name, "datatype": tensor.datatype, "shape": list(tensor.shape)}
        if is_binary.get(tensor.name, is_binary[_OTHER_OUTPUTS]):
            output["parameters"] = {"binary_data_size": len(data)}
            binary_parts.append(data)
        else:
            flat = from_bytes(data, tensor.datatype, tensor.shape).ravel()
            output["data"] = [item.decode() for item in flat] if tensor.datatype == "BYTES" else flat
        outputs.append(output)
    document = {
        "model_name": reply.model_name,
        "model_version": reply.model_version,
        "id": reply.id,
        "outputs": outputs,
        "warnings": orjson.Fragment(reply.parameters[WARNINGS_PARAMETER].string_param or "[]"),  # Already JSON.
    }
    json_part = orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    if not binary_parts:
        return web.Response(body=json_part, content_type="application/json")
    return web.Response(body=b"".join([json_part, *binary_parts]), headers={JSON_SIZE_HEADER: str(len(json_part))})
