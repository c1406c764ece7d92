"""Checks an ONNX file, and works out its manifest."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto

from netkiln.errors import InvalidInput, OverLimit, TimedOut
from netkiln.protocol.tensors import MEMORY_DTYPES
from netkiln.protocol.version_files import GRAPH_FILE, SERVED_FILE
from netkiln.v1.models_pb2 import Manifest, TensorInfo
from netkiln_core.kinds.base.tensor_pipeline import made_up_tensors
from netkiln_core.kinds.imported.kind import IMPORTED
from netkiln_core.runtime.graph_cost import cost_varies
from netkiln_core.runtime.sessions import Session
from netkiln_core.runtime.stopping import time_limit
from netkiln_core.system.settings import Settings
from netkiln_service.importing.independence import why_rows_depend

# The datatypes whose names in the Open Inference Protocol differ from ONNX's.
_PROTOCOL_DATATYPES = {"FLOAT16": "FP16", "BFLOAT16": "BF16", "FLOAT": "FP32", "DOUBLE": "FP64", "STRING": "BYTES"}


def parse_self_contained(content: bytes) -> onnx.ModelProto:
    """Parses an ONNX file. Refuses one with external data, which would be read from other files on the server."""
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        raise InvalidInput("BAD_MODEL", "The file is not an ONNX model, or it is damaged or cut short.") from None
    if not model.graph.output:
        raise InvalidInput("BAD_MODEL", "The file is not an ONNX model, or its graph has no outputs.")
    for tensor in _all_tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL or tensor.external_data:
            raise InvalidInput(
                "EXTERNAL_DATA",
                f"The tensor {tensor.name!r} has external data, which would be read from the server's disk. Save the "
                "model as one file: onnx.save(onnx.load('model.onnx'), 'whole.onnx').",
            )
    return model


def inspect(
    model: onnx.ModelProto, content: bytes, settings: Settings | None = None
) -> tuple[Manifest, dict[str, bytes]]:
    """The manifest and files of a version for `model`, which was parsed from `content`. This modifies `model`.

    The files are `content` itself, and an adapted graph to serve if the original has BF16 inputs or outputs.
    """
    settings = settings or Settings()
    graph = model.graph
    inputs = _inputs_without_weights(graph)
    if not inputs:
        raise InvalidInput("BAD_MODEL", "The model has no inputs.")
    manifest = Manifest(inputs=map(_tensor_info, inputs), outputs=map(_tensor_info, graph.output))
    IMPORTED.mark(manifest)
    manifest.parameters = sum(math.prod(tensor.dims) for tensor in graph.initializer)
    files = {GRAPH_FILE: content}
    if _cast_bf16_at_boundary(graph, inputs):
        files[SERVED_FILE] = model.SerializeToString()
    served = files.get(SERVED_FILE, content)
    _try_out(served, manifest, settings)
    with time_limit(settings.max_run_s):
        manifest.unbatched_because = why_rows_depend(model, manifest)
    manifest.cost_varies = cost_varies(served)
    return manifest, files


def _try_out(graph: bytes, manifest: Manifest, settings: Settings) -> None:
    """Loads the graph and runs it on one made-up row, under the limits that serving sets."""
    session = Session(graph, run_bytes=settings.run_budget_bytes)
    try:
        with suppress(InvalidInput), time_limit(settings.max_run_s):  # A good model may refuse made-up inputs.
            session.run(made_up_tensors(manifest.inputs, rows=1))
    except TimedOut:
        raise InvalidInput(
            "RUN_TOO_LONG",
            f"The model was still running after {settings.max_run_s:g} s on one row of ones. Check that its loops "
            "end, or raise NETKILN_MAX_RUN_S.",
        ) from None
    except OverLimit:
        raise InvalidInput(
            "OUT_OF_MEMORY",
            f"The model needs more than {settings.run_budget_bytes:,} bytes to run on one row of ones. Check the sizes "
            "of its tensors, or raise NETKILN_RUN_MEMORY_BYTES.",
        ) from None


def _inputs_without_weights(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Older exporters list the weights among a graph's inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(sparse.values.name for sparse in graph.sparse_initializer)
    return [value for value in graph.input if value.name not in weights]


def _all_tensors(message: Message) -> Iterator[TensorProto]:
    """Every tensor at any depth, including those in attributes, subgraphs, functions and sparse tensors."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            children = [value] if isinstance(value, Message) else value
            for child in children:
                yield from _all_tensors(child)


def _tensor_info(value: onnx.ValueInfoProto) -> TensorInfo:
    tensor = value.type.tensor_type
    is_known_type = tensor.elem_type in TensorProto.DataType.values()
    onnx_datatype = TensorProto.DataType.Name(tensor.elem_type) if is_known_type else "?"
    datatype = _PROTOCOL_DATATYPES.get(onnx_datatype, onnx_datatype)
    if datatype not in MEMORY_DTYPES:
        raise _unsupported_type(value, onnx_datatype)
    shape = [axis.dim_value if axis.dim_value > 0 else -1 for axis in tensor.shape.dim]
    return TensorInfo(name=value.name, datatype=datatype, shape=shape, any_shape=not tensor.HasField("shape"))


def _unsupported_type(value: onnx.ValueInfoProto, onnx_datatype: str) -> InvalidInput:
    container = str(value.type.WhichOneof("value")).removesuffix("_type")  # Such as "tensor", "sequence" or "map".
    description = f"{onnx_datatype} tensor" if container == "tensor" else container
    hint = " With skl2onnx, export with options={'zipmap': False}." if container == "sequence" else ""
    return InvalidInput(
        "BAD_MODEL",
        f"{value.name!r} is a {description}, which the protocols cannot carry. "
        f"Inputs and outputs must be tensors of {', '.join(MEMORY_DTYPES)}.{hint}",
    )


def _cast_bf16_at_boundary(graph: onnx.GraphProto, inputs: list[onnx.ValueInfoProto]) -> bool:
    """Makes BF16 inputs and outputs FP32 by adding casts, since NumPy has no BF16. Returns whether there were any."""
    boundary = [*inputs, *graph.output]
    bf16_values = [value for value in boundary if value.type.tensor_type.elem_type == TensorProto.BFLOAT16]
    inner_names = {value.name: f"{value.name}/bf16" for value in bf16_values}
    _rename_values(graph, inner_names)
    for value in bf16_values:
        value.type.tensor_type.elem_type = TensorProto.FLOAT
    input_names = {value.name for value in inputs}
    for name, inner_name in inner_names.items():
        if name in input_names:
            graph.node.insert(0, onnx.helper.make_node("Cast", [name], [inner_name], to=TensorProto.BFLOAT16))
        else:
            graph.node.append(onnx.helper.make_node("Cast", [inner_name], [name], to=TensorProto.FLOAT))
    return bool(bf16_values)


def _rename_values(graph: Any, new_names: dict[str, str]) -> None:
    """Renames values where nodes use them, in subgraphs too. The graph's own inputs and outputs keep their names."""
    for node in graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]
        node.output[:] = [new_names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            _rename_values(attribute.g, new_names)
    for value in graph.value_info:
        value.name = new_names.get(value.name, value.name)
