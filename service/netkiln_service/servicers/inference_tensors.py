"""The Open Inference Protocol's tensors: raw, typed, or as the best classes."""

import json
from collections.abc import Sequence

import numpy as np

from netkiln.errors import InvalidInput, listing
from netkiln.protocol.messages import to_dict
from netkiln.protocol.tensors import Array, cast, from_bytes, to_bytes
from netkiln.v1 import inference_pb2 as pb
from netkiln.v1.models_pb2 import Manifest, TensorInfo
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.kinds.base.pipeline import Options
from netkiln_core.kinds.ratings.pipeline import DEFAULT_TOP
from netkiln_core.runtime.wire import field_start, tensor_encoder
from netkiln_service.serving.batcher import Encode
from netkiln_service.serving.model import ServedModel

WARNINGS_PARAMETER = "warnings"
_CONTENTS = {
    **{kind: f"{kind.lower()}_contents" for kind in ("BOOL", "INT64", "UINT64", "FP32", "FP64", "BYTES")},
    **{f"{kind}{bits}": f"{kind.lower()}_contents" for kind in ("INT", "UINT") for bits in (8, 16, 32)},
}


def take_contents(request: pb.ModelInferRequest) -> list[bytes]:
    """Makes typed contents raw. They are left present but empty, which asks for a typed reply."""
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


def asked(form: pb.ModelInferRequest, model: ServedModel) -> Options:
    """A trained model's embedding is only sent if it is asked for by name."""
    names = {output.name for output in form.outputs}
    top = form.parameters["top"].int64_param if "top" in form.parameters else 0
    if model.manifest.task != "rate":
        top = 0
    elif len(form.inputs) == 1 or names & {"items", "ratings"}:
        top = top or DEFAULT_TOP
    return Options(strict=True, embedding=bool(model.manifest.task) and "embedding" in names, top=top)


def _outputs(manifest: Manifest, asked: Options) -> list[TensorInfo]:
    infos = [*manifest.outputs]
    infos += [TensorInfo(name="items", datatype="BYTES"), TensorInfo(name="ratings", datatype="FP64")] * bool(asked.top)
    return infos + [TensorInfo(name="embedding", datatype="FP32")] * asked.embedding


def encoder(form: pb.ModelInferRequest, model: ServedModel) -> Encode:
    infos, classes = _outputs(model.manifest, asked(form, model)), model.manifest.classes
    positions = {info.name: position for position, info in enumerate(infos)}
    if unknown := [output.name[:80] for output in form.outputs if output.name not in positions]:
        raise InvalidInput("WRONG_OUTPUTS", f"There is no output {unknown[0]!r}. The model has {listing(positions)}.")
    # The outputs to send, by position, each with the number of classes to send in its place, if any.
    wanted = {positions[output.name]: _class_count(output) for output in form.outputs} or dict.fromkeys(
        range(len(infos)), 0
    )
    if any(count and infos[position].datatype == "BYTES" for position, count in wanted.items()):
        raise InvalidInput("WRONG_OUTPUTS", "Classification needs an output of numbers.")
    datatypes = {position: "BYTES" if count else infos[position].datatype for position, count in wanted.items()}

    def before(position: int, output: Array, size_bytes: int) -> bytes:
        tensor = pb.InferTensor(name=infos[position].name, datatype=datatypes[position], shape=output.shape)
        raw_start = field_start(pb.ModelInferResponse.RAW_OUTPUT_CONTENTS_FIELD_NUMBER, size_bytes)
        return pb.ModelInferResponse(outputs=[tensor]).SerializeToString() + raw_start

    head = pb.ModelInferResponse(model_name=model.ref.name, model_version=str(model.ref.version))
    raw = tensor_encoder(head.SerializeToString(), list(datatypes.items()), before)
    is_typed = any(one.HasField("contents") for one in form.inputs) and _CONTENTS.keys() >= set(datatypes.values())

    def encode(outputs: Sequence[Array]) -> bytes:
        reply = raw([_best(one, wanted[n], classes) if wanted.get(n) else one for n, one in enumerate(outputs)])
        return typed(reply) if is_typed else reply

    return encode if is_typed or any(wanted.values()) else raw


def _class_count(output: pb.ModelInferRequest.RequestedOutput) -> int:
    parameter = output.parameters.get("classification")
    if parameter is None:
        return 0
    if parameter.WhichOneof("parameter_choice") not in ("int64_param", "uint64_param") or parameter.int64_param < 0:
        raise InvalidInput("WRONG_OUTPUTS", "The parameter 'classification' must be a number of classes.")
    return int(parameter.int64_param or parameter.uint64_param)


def _best(output: Array, count: int, classes: Sequence[str]) -> Array:
    rows = output.reshape(len(output) if output.ndim > 1 else 1, -1 if output.size else 0)
    order = np.argsort(-rows.astype(float), axis=1, kind="stable")[:, :count]
    named = len(classes) == rows.shape[1]
    texts = [
        f"{row[index]:f}:{index}" + (f":{classes[index]}" if named else "")
        for row, indexes in zip(rows, order.tolist(), strict=True)
        for index in indexes
    ]
    return np.array(texts, object).reshape(order.shape if output.ndim > 1 else -1)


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
