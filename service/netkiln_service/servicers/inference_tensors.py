"""The Open Inference Protocol's tensors: raw, typed, or as the best classes."""

import json
from collections.abc import Sequence

import numpy as np

from netkiln.errors import InvalidInput, quoted_list
from netkiln.protocol.messages import to_dict
from netkiln.protocol.tensors import Array, cast, from_bytes, to_bytes
from netkiln.v1 import inference_pb2 as pb
from netkiln.v1.models_pb2 import TensorInfo
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.kinds.base.inputs import Options
from netkiln_core.runtime.wire import field_start, tensor_encoder
from netkiln_service.serving.batcher import Encode
from netkiln_service.serving.model import ServedModel

WARNINGS_PARAMETER = "warnings"
# The field of InferTensorContents that holds each datatype's elements.
_CONTENTS = {
    **{kind: f"{kind.lower()}_contents" for kind in ("BOOL", "INT64", "UINT64", "FP32", "FP64", "BYTES")},
    **{f"{kind}{bits}": f"{kind.lower()}_contents" for kind in ("INT", "UINT") for bits in (8, 16, 32)},
}


def take_contents(request: pb.ModelInferRequest) -> list[bytes]:
    """Returns the typed contents as raw bytes. Each field is left present but empty, which asks for a typed reply."""
    raw = []
    for tensor in request.inputs:
        name = _CONTENTS.get(tensor.datatype)
        if not name or any(field.name != name for field, _ in tensor.contents.ListFields()):
            raise InvalidInput(
                "BAD_TENSOR", f"The elements of a {tensor.datatype[:40]!r} tensor go in {name or 'raw_input_contents'}."
            )
        values = getattr(tensor.contents, name)
        array = np.array(values[:], object) if tensor.datatype == "BYTES" else np.asarray(values)
        raw.append(to_bytes(cast(array, tensor.datatype, tensor.name), tensor.datatype))
        tensor.contents.Clear()
        tensor.contents.SetInParent()
    return raw


def options(form: pb.ModelInferRequest, model: ServedModel) -> Options:
    top = form.parameters["top"].int64_param if "top" in form.parameters else 0
    return model.pipeline.tensor_options(len(form.inputs), {output.name for output in form.outputs}, top)


def _output_infos(form: pb.ModelInferRequest, model: ServedModel) -> list[TensorInfo]:
    """All the outputs that the model gives for this request. An embedding is one only if it is asked for by name."""
    asked = options(form, model)
    infos = model.pipeline.answers(asked).tensor_infos()
    if asked.embedding:
        infos.append(TensorInfo(name="embedding", datatype="FP32"))
    return infos


def _wanted_outputs(form: pb.ModelInferRequest, infos: Sequence[TensorInfo]) -> dict[int, int]:
    """The outputs to send, by position. Each has the number of best classes to send in its place, or else 0."""
    if not form.outputs:
        return dict.fromkeys(range(len(infos)), 0)
    positions = {info.name: position for position, info in enumerate(infos)}
    wanted = {}
    for output in form.outputs:
        if output.name not in positions:
            raise InvalidInput(
                "WRONG_OUTPUTS", f"There is no output {output.name[:80]!r}. The model has {quoted_list(positions)}."
            )
        wanted[positions[output.name]] = _class_count(output)
    if any(count and infos[position].datatype == "BYTES" for position, count in wanted.items()):
        raise InvalidInput("WRONG_OUTPUTS", "Classification needs an output of numbers.")
    return wanted


def encoder(form: pb.ModelInferRequest, model: ServedModel) -> Encode:
    infos = _output_infos(form, model)
    class_counts = _wanted_outputs(form, infos)
    datatypes = {position: "BYTES" if count else infos[position].datatype for position, count in class_counts.items()}

    def before_elements(position: int, output: Array, size_bytes: int) -> bytes:
        tensor = pb.InferTensor(name=infos[position].name, datatype=datatypes[position], shape=output.shape)
        raw_start = field_start(pb.ModelInferResponse.RAW_OUTPUT_CONTENTS_FIELD_NUMBER, size_bytes)
        return pb.ModelInferResponse(outputs=[tensor]).SerializeToString() + raw_start

    head = pb.ModelInferResponse(model_name=model.ref.name, model_version=str(model.ref.version))
    encode_raw = tensor_encoder(head.SerializeToString(), list(datatypes.items()), before_elements)
    asks_for_typed = any(tensor.HasField("contents") for tensor in form.inputs)
    is_typed = asks_for_typed and all(datatype in _CONTENTS for datatype in datatypes.values())
    if not is_typed and not any(class_counts.values()):
        return encode_raw

    def encode(outputs: Sequence[Array]) -> bytes:
        outputs = list(outputs)
        for position, count in class_counts.items():
            if count:
                outputs[position] = _best_classes(outputs[position], count, model.manifest.classes)
        reply = encode_raw(outputs)
        return typed(reply) if is_typed else reply

    return encode


def _class_count(output: pb.ModelInferRequest.RequestedOutput) -> int:
    parameter = output.parameters.get("classification")
    if parameter is None:
        return 0
    if parameter.WhichOneof("parameter_choice") not in ("int64_param", "uint64_param") or parameter.int64_param < 0:
        raise InvalidInput("WRONG_OUTPUTS", "The parameter 'classification' must be a number of classes.")
    return int(parameter.int64_param or parameter.uint64_param)


def _best_classes(output: Array, count: int, classes: Sequence[str]) -> Array:
    """Triton's classification extension: texts of the form "score:index" or "score:index:label", best first."""
    has_rows = output.ndim > 1
    rows = output.reshape(len(output) if has_rows else 1, -1 if output.size else 0)
    order = np.argsort(-rows.astype(float), axis=1, kind="stable")[:, :count]
    has_labels = len(classes) == rows.shape[1]
    texts = []
    for row, indexes in zip(rows, order.tolist(), strict=True):
        for index in indexes:
            label = f":{classes[index]}" if has_labels else ""
            texts.append(f"{row[index]:f}:{index}{label}")
    return np.array(texts, object).reshape(order.shape if has_rows else -1)


def with_warnings(reply: bytes, warnings: Sequence[ResultWarning]) -> bytes:
    """The protocol has no field for them, so they are a parameter that holds a JSON list."""
    listed = pb.InferParameter(string_param=json.dumps(list(map(to_dict, warnings))))
    return reply + pb.ModelInferResponse(parameters={WARNINGS_PARAMETER: listed}).SerializeToString()


def typed(raw_reply: bytes) -> bytes:
    reply = pb.ModelInferResponse.FromString(raw_reply)
    for tensor, data in zip(reply.outputs, reply.raw_output_contents, strict=True):
        elements = from_bytes(data, tensor.datatype, tensor.shape).ravel().tolist()
        getattr(tensor.contents, _CONTENTS[tensor.datatype]).extend(elements)
    reply.ClearField("raw_output_contents")
    return reply.SerializeToString()
