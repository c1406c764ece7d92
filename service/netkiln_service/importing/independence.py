"""Decides whether requests to an imported model may be batched together, which needs that no row affects another.

Comparing outputs on trial data cannot prove that: a maximum across rows, say, may matter only for an outlier. So the
graph is run at three batch sizes just to find each tensor's batch axis. Every node must then be an operator that is
known not to mix values along that axis. Anything unknown counts as mixing rows.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from netkiln.errors import NetkilnError
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.tensor_pipeline import made_up_tensors
from netkiln_core.runtime.sessions import Session
from netkiln_service.importing import operators

BATCH_SIZES = (1, 2, 5)
# Sizes for the other dynamic axes, tried in turn until the graph runs. The primes come first, since they are the least
# likely to equal another axis by chance.
OTHER_SIZES = (13, 67, 64, 224)

Run = Mapping[str, Array]
"""Every value in the graph, by name, from a run at one batch size."""


class RowsMayMix(Exception):
    """Its text is the reason, as the user sees it."""


def why_rows_depend(model: onnx.ModelProto, manifest: Manifest) -> str:
    """Why one row may affect another, or empty if none can. This adds outputs to `model`."""
    for info in manifest.inputs:
        if info.shape[:1] != [-1]:
            return f"the first axis of {info.name!r} is not free"
    for node in model.graph.node:
        if not operators.is_known(node):
            return f"{node.op_type} may mix rows"
    try:
        tracker = _BatchAxisTracker(manifest, _run_at_each_batch_size(model, manifest))
        for node in model.graph.node:
            tracker.visit(node)
    except RowsMayMix as cause:
        return str(cause)
    for info in manifest.outputs:
        if tracker.batch_axes.get(info.name) != 0:
            return f"the first axis of {info.name!r} does not count rows"
    return ""


def _run_at_each_batch_size(model: onnx.ModelProto, manifest: Manifest) -> list[Run]:
    graph = model.graph
    # onnxruntime returns only a graph's outputs, so every intermediate value is made one.
    node_outputs = {name for node in graph.node for name in _output_names(node)}
    intermediates = node_outputs - {value.name for value in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(intermediates))
    output_names = [value.name for value in graph.output]
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for other_size in OTHER_SIZES:
        try:
            session = Session(model.SerializeToString())
            runs: list[Run] = []
            for batch_size in BATCH_SIZES:
                inputs = made_up_tensors(manifest.inputs, batch_size, other_size)
                outputs = dict(zip(output_names, session.run(inputs), strict=True))
                runs.append({**weights, **inputs, **outputs})
            return runs
        except NetkilnError:
            continue
    raise RowsMayMix("it did not run at several batch sizes")


def _output_names(node: onnx.NodeProto) -> list[str]:
    """An optional output that is not wanted has an empty name."""
    return [name for name in node.output if name]


class _BatchAxisTracker:
    """Follows the batch through the nodes, in topological order, and raises RowsMayMix at one that may mix rows.

    Each value either has a batch axis, or depends on the batch size as a shape does, or is constant.
    """

    def __init__(self, manifest: Manifest, runs: Sequence[Run]) -> None:
        self.batch_axes = {info.name: 0 for info in manifest.inputs}
        self._runs = runs
        self._size_dependent: set[str] = set()
        # Results of arithmetic on the batch size n. They count as dependent on it even if they are the same in every
        # run, as n // 50 is.
        self._computed_from_size: set[str] = set()

    def visit(self, node: onnx.NodeProto) -> None:
        outputs = _output_names(node)
        reads_rows = any(name in self.batch_axes for name in node.input)
        reads_size = any(name in self._size_dependent for name in node.input)
        # For example, a recurrent network's initial state: zeros with one row for each row of the batch.
        creates_rows = node.op_type in ("Expand", "ConstantOfShape") and reads_size and self._varies(outputs[0])
        if node.op_type != "Shape" and (reads_rows or creates_rows):
            self._visit_node_with_rows(node, outputs)
        else:
            self._visit_node_without_rows(node, outputs, reads_size)

    def _visit_node_without_rows(self, node: onnx.NodeProto, outputs: Sequence[str], reads_size: bool) -> None:
        does_arithmetic_on_size = reads_size and node.op_type not in operators.REARRANGING
        if does_arithmetic_on_size or self._computed_from_size.intersection(node.input):
            self._computed_from_size.update(outputs)
        for name in outputs:
            if name in self._computed_from_size or self._varies(name):
                self._size_dependent.add(name)

    def _visit_node_with_rows(self, node: onnx.NodeProto, outputs: Sequence[str]) -> None:
        shape_operand = operators.SHAPE_OPERAND.get(node.op_type)
        data_operands = [name for index, name in enumerate(node.input) if index != shape_operand]
        if self._size_dependent.intersection(data_operands):
            raise RowsMayMix(f"{node.op_type} uses the batch size")
        for name in outputs:
            axis = self._find_batch_axis(name)
            if axis is None:
                raise RowsMayMix(f"{node.op_type} works across rows")
            self.batch_axes[name] = axis
        if not _keeps_rows_apart(node, self.batch_axes, self._runs[-1]):
            raise RowsMayMix(f"{node.op_type} works across rows")

    def _varies(self, name: str) -> bool:
        """Whether a value differs between the runs."""
        return not all(np.array_equal(run[name], self._runs[0][name]) for run in self._runs)

    def _find_batch_axis(self, name: str) -> int | None:
        """The axis whose length is the batch size in every run, provided that no other axis changes."""
        shapes = [run[name].shape for run in self._runs]
        if any(len(shape) != len(shapes[0]) for shape in shapes):
            return None
        lengths_by_axis = list(zip(*shapes, strict=True))
        changing_axes = [axis for axis, lengths in enumerate(lengths_by_axis) if len(set(lengths)) > 1]
        if len(changing_axes) == 1 and lengths_by_axis[changing_axes[0]] == BATCH_SIZES:
            return changing_axes[0]
        return None


def _keeps_rows_apart(node: onnx.NodeProto, batch_axes: Mapping[str, int], values: Run) -> bool:
    """Whether each output row depends only on the same input row. The outputs are known to have a batch axis."""
    operator = node.op_type
    first, *others = node.input
    if operator in operators.PROVEN_BY_SHAPE:
        return True
    if operator in operators.RECURRENT:
        # Its input is (time, batch, features) in layout 0, and (batch, time, features) in layout 1.
        expected_axis = 1 - _attributes(node).get("layout", 0)
        weights_and_bias = others[:3]
        return bool(batch_axes.get(first) == expected_axis) and not any(name in batch_axes for name in weights_and_bias)
    if first not in batch_axes:
        if operator == "Gather":  # An embedding: each row's indexes select from a constant table.
            return True
        shape_has_rows = node.input[-1] in batch_axes
        return operator in ("Expand", "ConstantOfShape") and not shape_has_rows
    if any(name in batch_axes for name in others):
        return False
    return _keeps_rows_of_first_operand_apart(node, batch_axes, values)


def _keeps_rows_of_first_operand_apart(node: onnx.NodeProto, batch_axes: Mapping[str, int], values: Run) -> bool:
    """The same question, for a node of which only the first operand has a batch axis."""
    operator = node.op_type
    batch_axis = batch_axes[node.input[0]]
    shape = values[node.input[0]].shape
    rank = len(shape)
    options = _options(node, values)
    if operator in operators.RESHAPING:
        # Rows stay whole if the axes before the batch axis hold as many elements afterwards as before.
        output = node.output[0]
        return math.prod(shape[:batch_axis]) == math.prod(values[output].shape[: batch_axes[output]])
    if operator in operators.MAX_OUTPUTS_OF_BATCH_FIRST:
        has_only_per_row_outputs = len(_output_names(node)) <= operators.MAX_OUTPUTS_OF_BATCH_FIRST[operator]
        return batch_axis == 0 and not options.get("training_mode") and has_only_per_row_outputs
    if operator in operators.DEFAULT_AXIS:
        working_axes = np.ravel(options.get("axis", operators.DEFAULT_AXIS[operator]))
        return all(batch_axis < axis % rank for axis in working_axes)
    if operator == "Slice":
        default_axes = range(len(options["starts"]))
        sliced_axes = np.ravel(options.get("axes", default_axes)) % rank
        return batch_axis not in sliced_axes
    if operator == "Pad":
        if "axes" in options:
            return False
        # `pads` has the amount before each axis, and then the amount after each.
        batch_axis_pads = np.ravel(options["pads"])[batch_axis::rank]
        return not batch_axis_pads.any()
    return operator in operators.FIRST_OPERAND_ONLY and not np.any(options.get("training_mode", 0))


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def _options(node: onnx.NodeProto, values: Run) -> dict[str, Any]:
    """A node's settings by name, whether its opset gives them as attributes or as operands."""
    options = _attributes(node)
    option_names = operators.OPERAND_NAMES.get(node.op_type, ())
    for option, operand in zip(option_names, node.input[1:], strict=False):
        if operand:  # An optional operand that is left out has an empty name.
            options[option] = values[operand]
    return options
