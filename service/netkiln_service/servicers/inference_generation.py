"""Text generation through the Open Inference Protocol: `text_input` in, and `text_output` out."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from netkiln.errors import InvalidInput, quoted_list
from netkiln.protocol.tensors import to_bytes
from netkiln.v1 import inference_pb2 as pb
from netkiln.v1.predictions_pb2 import GenerateRequest, GenerateResponse
from netkiln_core.kinds.base.inputs import Given, as_texts
from netkiln_service.servicers.inference_tensors import typed, with_warnings

_SETTINGS = [name for name in GenerateRequest.DESCRIPTOR.fields_by_name if name not in ("model", "prompt")]
# What Triton's clients send for their own server's sake.
_IGNORED = ("stream", "streaming", "priority", "timeout", "triton_enable_empty_final_response", "binary_data_output")


def generate_request(values: Mapping[str, Any]) -> GenerateRequest:
    """From `text_input` and settings by name. With `media`, the text may be left out."""
    settings = {name: value for name, value in values.items() if name not in _IGNORED and value is not None}
    prompt = settings.pop("text_input", "" if "media" in settings else None)
    if not isinstance(prompt, str):
        raise InvalidInput("WRONG_INPUTS", "The model takes one text, as text_input.")
    request = GenerateRequest(prompt=prompt)
    for name, value in settings.items():
        if name not in _SETTINGS:
            raise InvalidInput(
                "BAD_SAMPLING", f"There is no setting {name[:80]!r}. There are: {quoted_list(_SETTINGS)}."
            )
        try:
            request.MergeFrom(_with_setting(name, value))
        except (TypeError, ValueError):
            raise InvalidInput("BAD_SAMPLING", f"{name} cannot be {str(value)[:80]!r}.") from None
    return request


def _with_setting(name: str, value: Any) -> GenerateRequest:
    if name == "media":
        value = base64.b64decode(value)
    elif name == "stop" and isinstance(value, str):
        value = [value]
    return GenerateRequest(**{name: value})


def from_tensors(form: pb.ModelInferRequest, given: Given) -> GenerateRequest:
    """Settings may be parameters of the request, or tensors."""
    values: dict[str, Any] = {name: value for name, one in form.parameters.items() for _, value in one.ListFields()}
    for name, array in given:
        items = as_texts(array, name) if array.dtype.hasobject else array.ravel().tolist()
        values[name] = items[0] if len(items) == 1 else items
    return generate_request(values)


def to_tensors(form: pb.ModelInferRequest, reply: GenerateResponse) -> bytes:
    response = pb.ModelInferResponse(model_name=reply.model, model_version=str(reply.version))
    outputs = {"text_output": ("BYTES", np.array([reply.text], object))}
    if reply.tokens:
        outputs["log_probabilities"] = "FP32", np.array([token.log_probability for token in reply.tokens], np.float32)
    for name, (datatype, array) in outputs.items():
        response.outputs.add(name=name, datatype=datatype, shape=array.shape)
        response.raw_output_contents.append(to_bytes(array, datatype))
    if reply.finish_reason:
        response.parameters["finish_reason"].string_param = finish_reason(reply)
    raw = response.SerializeToString()
    raw = with_warnings(raw, reply.warnings) if reply.warnings else raw
    return typed(raw) if any(tensor.HasField("contents") for tensor in form.inputs) else raw


def finish_reason(reply: GenerateResponse) -> str:
    return GenerateResponse.FinishReason.Name(reply.finish_reason).lower()
