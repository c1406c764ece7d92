"""Checks an ONNX file, and works out its manifest."""

import math
from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto

from netkiln.errors import InvalidInput
from netkiln.protocol.tensors import HELD_AS
from netkiln.protocol.version_files import GRAPH_FILE, SERVED_FILE
from netkiln.v1.models_pb2 import Manifest, TensorInfo
from netkiln_core.kinds.imported.kind import IMPORTED
from netkiln_core.runtime.sessions import Session
from netkiln_service.importing.independence import why_rows_depend

_RENAMED = {"FLOAT16": "FP16", "BFLOAT16": "BF16", "FLOAT": "FP32", "DOUBLE": "FP64", "STRING": "BYTES"}


def load_whole(content: bytes) -> onnx.ModelProto:
    """Refuses a graph that would read other files."""
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        raise InvalidInput("BAD_MODEL", "The file is not an ONNX model, or it is damaged or cut short.") from None
    if not model.graph.output:
        raise InvalidInput("BAD_MODEL", "The file is not an ONNX model, or its graph has no outputs.")
    for tensor in _tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL or tensor.external_data:
            raise InvalidInput(
                "EXTERNAL_DATA",
                f"The tensor {tensor.name!r} has external data, which would be read from the server's disk. Save the "
                "model as one file: onnx.save(onnx.load('model.onnx'), 'whole.onnx').",
            )
    return model


def inspect(model: onnx.ModelProto, content: bytes) -> tuple[Manifest, dict[str, bytes]]:
    """The version's manifest and files: `content`, and the graph to serve if that must differ from it."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer} | {one.values.name for one in graph.sparse_initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if not inputs:
        raise InvalidInput("BAD_MODEL", "The model has no inputs.")
    manifest = Manifest(inputs=map(_info, inputs), outputs=map(_info, graph.output))
    IMPORTED.mark(manifest)
    manifest.parameters = sum(math.prod(tensor.dims) for tensor in graph.initializer)
    served = model.SerializeToString() if _widen_bf16(graph, inputs) else None
    Session(served or content)
    manifest.unbatched_because = why_rows_depend(model, manifest)
    # A loop can run for any time, and a whole number can be the size of a tensor.
    takes_counts = any(info.datatype in ("INT32", "INT64") for info in manifest.inputs)
    loops = model.functions or any(node.op_type in ("If", "Loop", "NonMaxSuppression") for node in graph.node)
    manifest.cost_varies = bool(manifest.unbatched_because and (takes_counts or loops))
    return manifest, {GRAPH_FILE: content, **({SERVED_FILE: served} if served else {})}


def _tensors(message: Message) -> Iterator[TensorProto]:
    """Wherever they are: in attributes, subgraphs, functions and sparse tensors too."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors(inner)


def _info(value: onnx.ValueInfoProto) -> TensorInfo:
    tensor = value.type.tensor_type
    name = TensorProto.DataType.Name(tensor.elem_type) if tensor.elem_type in TensorProto.DataType.values() else "?"
    if (datatype := _RENAMED.get(name, name)) not in HELD_AS:
        kind = str(value.type.WhichOneof("value")).removesuffix("_type")
        hint = " With skl2onnx, export with options={'zipmap': False}." if kind == "sequence" else ""
        raise InvalidInput(
            "BAD_MODEL",
            f"{value.name!r} is a {name + ' ' if kind == 'tensor' else ''}{kind}, which the protocols cannot carry. "
            f"Inputs and outputs must be tensors of {', '.join(HELD_AS)}.{hint}",
        )
    shape = [axis.dim_value if axis.dim_value > 0 else -1 for axis in tensor.shape.dim]
    return TensorInfo(name=value.name, datatype=datatype, shape=shape, any_shape=not tensor.HasField("shape"))


def _widen_bf16(graph: onnx.GraphProto, inputs: list[onnx.ValueInfoProto]) -> bool:
    """NumPy has no BF16, so the served graph takes and gives FP32 there, and casts. Says whether it changed."""
    ends = [value for value in [*inputs, *graph.output] if value.type.tensor_type.elem_type == TensorProto.BFLOAT16]
    inner = {value.name: f"{value.name}/bf16" for value in ends}
    _rename(graph, inner)
    for value in ends:
        value.type.tensor_type.elem_type = TensorProto.FLOAT
    for name, renamed in inner.items():
        if any(value.name == name for value in inputs):
            graph.node.insert(0, onnx.helper.make_node("Cast", [name], [renamed], to=TensorProto.BFLOAT16))
        else:
            graph.node.append(onnx.helper.make_node("Cast", [renamed], [name], to=TensorProto.FLOAT))
    return bool(ends)


def _rename(graph: Any, names: dict[str, str]) -> None:
    for node in graph.node:
        for listed in (node.input, node.output):
            listed[:] = [names.get(name, name) for name in listed]
        for attribute in node.attribute:
            _rename(attribute.g, names)
    for value in graph.value_info:
        value.name = names.get(value.name, value.name)
