"""Decides whether requests to an imported model may be merged: only if no row can affect another.

Comparing outputs on trial data cannot show that; a maximum across rows may matter only for an outlier. So the graph
is run at three batch sizes just to see every tensor's shape, and each node must then be of a kind that is known to
keep rows apart along the axis where they lie. Anything unknown counts as mixing them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from netkiln.errors import NetkilnError
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.pipeline import Features
from netkiln_core.runtime.sessions import Session
from netkiln_service.importing import operators

BATCH_SIZES = (1, 2, 5)
# Tried in turn for the other free axes. The odd ones come first, since they are the least likely to fit by chance.
OTHER_SIZES = (13, 67, 64, 224)


class RowsMayMix(Exception):
    pass


def why_rows_depend(model: onnx.ModelProto, manifest: Manifest) -> str:
    """Empty if they do not. This adds outputs to `model`."""
    for info in manifest.inputs:
        if info.shape[:1] != [-1]:
            return f"the first axis of {info.name!r} is not free"
    for node in model.graph.node:
        if not operators.is_known(node):
            return f"{node.op_type} may mix rows"
    try:
        _check(model, manifest, _trace(model, manifest))
    except RowsMayMix as cause:
        return str(cause)
    return ""


def _trace(model: onnx.ModelProto, manifest: Manifest) -> list[dict[str, Array]]:
    """Every value in the graph, for each batch size."""
    graph = model.graph
    inner = {name for node in graph.node for name in node.output if name} - {value.name for value in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(inner))
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for other in OTHER_SIZES:
        try:
            session = Session(model.SerializeToString())
            trials = [Features(manifest).examples(rows, other) for rows in BATCH_SIZES]
            names = [value.name for value in graph.output]
            return [{**weights, **trial, **dict(zip(names, session.run(trial), strict=True))} for trial in trials]
        except NetkilnError:
            continue
    raise RowsMayMix("it did not run at several batch sizes")


def _check(model: onnx.ModelProto, manifest: Manifest, runs: Sequence[Mapping[str, Array]]) -> None:
    # A value holds rows (along the axis given here), or follows from the batch size, or is fixed.
    axes = {info.name: 0 for info in manifest.inputs}
    sizes: set[str] = set()
    computed: set[str] = set()  # From the batch size, by arithmetic: such as n // 50, which three runs do not show.
    last = runs[-1]
    for node in model.graph.node:
        kind, outputs = node.op_type, [name for name in node.output if name]
        operands = [name for n, name in enumerate(node.input) if n != operators.SHAPE_OPERAND.get(kind)]
        has_rows, has_size = any(name in axes for name in node.input), any(name in sizes for name in node.input)
        spreads = kind in ("Expand", "ConstantOfShape") and has_size and _varies(runs, outputs[0])
        if kind == "Shape" or not (has_rows or spreads):
            if computed.intersection(node.input) or (has_size and kind not in operators.REARRANGING):
                computed.update(outputs)
            sizes.update(name for name in outputs if name in computed or _varies(runs, name))
            continue
        if sizes.intersection(operands):
            raise RowsMayMix(f"{kind} uses the batch size")
        axes.update({name: _row_axis(runs, name, kind) for name in outputs})
        if not _keeps_rows_apart(node, axes, last):
            raise RowsMayMix(f"{kind} works across rows")
    for info in manifest.outputs:
        if axes.get(info.name) != 0:
            raise RowsMayMix(f"the first axis of {info.name!r} does not count rows")


def _varies(runs: Sequence[Mapping[str, Array]], name: str) -> bool:
    return not all(np.array_equal(run[name], runs[0][name]) for run in runs)


def _row_axis(runs: Sequence[Mapping[str, Array]], name: str, kind: str) -> int:
    """Exactly one axis must equal the batch size, and the others must not change."""
    shapes = [run[name].shape for run in runs]
    if len(set(map(len, shapes))) == 1:
        changing = {axis: sizes for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1}
        if list(changing.values()) == [BATCH_SIZES]:
            return int(next(iter(changing)))
    raise RowsMayMix(f"{kind} works across rows")


def _keeps_rows_apart(node: onnx.NodeProto, axes: Mapping[str, int], values: Mapping[str, Array]) -> bool:
    """The node's outputs are already known to have one row for each input row."""
    kind, (first, *rest) = node.op_type, node.input
    options: dict[str, Any] = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
    if kind in operators.PROVEN_BY_SHAPE:
        return True
    if kind in operators.RECURRENT:
        return axes.get(first) == 1 - options.get("layout", 0) and not any(name in axes for name in rest[:3])
    if first not in axes:
        return kind in ("Gather", "Expand", "ConstantOfShape") and (kind == "Gather" or node.input[-1] not in axes)
    if any(name in axes for name in rest):
        return False
    axis, shape, result = axes[first], values[first].shape, node.output[0]
    options.update(
        {name: values[given] for name, given in zip(operators.OPERAND_NAMES.get(kind, ()), rest, strict=False) if given}
    )
    if kind in operators.RESHAPING:
        return math.prod(shape[:axis]) == math.prod(values[result].shape[: axes[result]])
    if kind in operators.MAX_OUTPUTS_OF_BATCH_FIRST:
        return (
            axis == 0
            and not options.get("training_mode")
            and len([name for name in node.output if name]) <= operators.MAX_OUTPUTS_OF_BATCH_FIRST[kind]
        )
    if kind in operators.DEFAULT_AXIS:
        return all(axis < start % len(shape) for start in np.ravel(options.get("axis", operators.DEFAULT_AXIS[kind])))
    if kind == "Slice":
        return axis not in np.ravel(options.get("axes", range(len(options["starts"])))) % len(shape)
    if kind == "Pad":
        return "axes" not in options and not np.ravel(options["pads"])[axis :: len(shape)].any()
    return kind in operators.FIRST_OPERAND_ONLY and not np.any(options.get("training_mode", 0))
