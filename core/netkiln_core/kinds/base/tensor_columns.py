"""A table as the input of a model that takes tensors. A cell holds a whole row of a tensor, or one of its numbers."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from netkiln.errors import InvalidInput, quoted_list
from netkiln.protocol.tensors import MEMORY_DTYPES, Array
from netkiln.v1.models_pb2 import ColumnReading, TensorInfo
from netkiln_core.formats.column_names import match_name, normalised_name
from netkiln_core.formats.tables.parsing import number_rows
from netkiln_core.formats.tables.table import Table, is_binary, is_nested, is_number
from netkiln_core.kinds.base.inputs import Given

# The usual names of columns that hold an id or a label.
_NOT_INPUTS = re.compile(r"id|index|row|label|target|class|digit|y|(image|row)id|path|name|filename")


def input_columns(table: Table, inputs: Sequence[TensorInfo], kept: Sequence[str]) -> list[str]:
    """One column for each input, or for a lone input one for each of its numbers.

    The `kept` columns are only used if the input cannot be made up without them.
    """
    by_name = [name for info in inputs if (name := match_name(info.name, table.names))]
    if len(by_name) == len(inputs):
        return by_name
    row_size = math.prod(inputs[0].shape[1:])
    if len(inputs) == 1 and (names := _columns_of_lone_input(table, inputs[0], row_size, kept)):
        return names
    raise InvalidInput(
        "NO_SUCH_COLUMN",
        f"The model takes {quoted_list(info.name for info in inputs)}, as columns of those names or as "
        f"{abs(row_size):,} columns of numbers, but {table.name} has {len(table.names):,}: {quoted_list(table.names)}. "
        "Name other columns with keep, or remove them.",
    )


def _columns_of_lone_input(table: Table, info: TensorInfo, row_size: int, kept: Sequence[str]) -> list[str] | None:
    if row_size > 1 and len(table.names) == row_size:
        return table.names
    packed = [name for name in table.names if _is_packed(table, name, info)]
    if len(packed) == 1:
        return packed
    not_kept = [name for name in table.names if name not in kept]
    not_ids_or_labels = [name for name in not_kept if not _NOT_INPUTS.fullmatch(normalised_name(name))]
    wanted_count = 1 if info.datatype == "BYTES" else row_size
    return next((names for names in (table.names, not_kept, not_ids_or_labels) if len(names) == wanted_count), None)


def number_readings(names: Sequence[str], inputs: Sequence[TensorInfo]) -> dict[str, ColumnReading]:
    """For the columns that `input_columns` chose. Nothing is known of how an imported model's data wrote numbers."""
    fed = inputs if len(names) == len(inputs) else [inputs[0]] * len(names)
    return {
        name: ColumnReading(column=name, role="number")
        for name, info in zip(names, fed, strict=True)
        if info.datatype != "BYTES"
    }


def _is_packed(table: Table, name: str, info: TensorInfo) -> bool:
    """Whether each cell holds a whole row of the input: a file, a list, or a list written as JSON."""
    column = table.column(name)
    if is_number(column):
        return False
    if is_binary(column) or is_nested(column):
        return True
    if info.datatype == "BYTES":  # A text for such an input stays text, even if it starts with a bracket.
        return False
    return any(isinstance(cell, str) and cell.startswith("[") for cell in column[:1].to_pylist())


def tensors_of(table: Table, inputs: Sequence[TensorInfo], gaps: bool = False) -> tuple[Given, dict[int, str]]:
    """The tensors in the columns that `input_columns` chose, and by row what is wrong with it. Rows may be flat.

    With `gaps`, a missing value becomes NaN in a tensor of real numbers.
    """

    def numbers_for(info: TensorInfo, names: Sequence[str]) -> tuple[Array, dict[int, str]]:
        dtype = MEMORY_DTYPES[info.datatype]
        return number_rows(table, names, dtype, gaps and dtype.kind == "f")

    if len(table.names) > len(inputs):
        rows, errors = numbers_for(inputs[0], table.names)
        return [(inputs[0].name, rows)], errors
    given = []
    errors = {}
    for name, info in zip(table.names, inputs, strict=True):
        if _is_packed(table, name, info):
            rows = _unpacked(table, name, math.prod(info.shape[1:]))
        elif info.datatype == "BYTES":
            rows = np.array([text.encode() for text in table[name].to_pylist()], object)
        else:
            rows, own_errors = numbers_for(info, [name])
            errors |= own_errors
        given.append((info.name, rows))
    return given, errors


def _unpacked(table: Table, name: str, row_size: int) -> Array:
    column: Any = table.column(name)
    if pa.types.is_struct(column.type) and "bytes" in column.type.names:  # As Hugging Face stores images.
        column = column.field("bytes")
    uneven = InvalidInput("BAD_VALUES", f"{name!r} must hold a file, or lists of numbers of one shape.")
    if column.null_count:
        raise uneven
    try:
        if pa.types.is_fixed_size_binary(column.type) and column.type.byte_width == row_size:  # Raw pixels.
            _, content = column.buffers()
            pixels = np.frombuffer(content, np.uint8, count=len(column) * row_size, offset=column.offset * row_size)
            return pixels.reshape(-1, row_size)
        if is_binary(column):
            return np.array(column.to_pylist(), object)
        if is_nested(column):
            return _from_nested_lists(column)
        return np.array([json.loads(text) for text in table[name].to_pylist()], float)
    except (ValueError, TypeError, RecursionError, pa.ArrowNotImplementedError):
        raise uneven from None


def _from_nested_lists(column: Any) -> Array:
    """Raises ValueError if the lists of one level differ in length."""
    shape = [len(column)]
    while pa.types.is_nested(column.type):
        [length] = pa.compute.unique(pa.compute.list_value_length(column)).to_pylist()
        shape.append(length)
        column = column.flatten()
    return np.asarray(column.to_numpy(zero_copy_only=False).reshape(shape))
