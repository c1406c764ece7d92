"""A table as the input of a model that takes tensors: a column of lists or files for each, or a column a number."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from netkiln.errors import InvalidInput, listing
from netkiln.protocol.tensors import HELD_AS, Array
from netkiln.v1.models_pb2 import ColumnReading, TensorInfo
from netkiln_core.formats.column_names import match_name, plain_name
from netkiln_core.formats.tables.parsing import number_rows
from netkiln_core.formats.tables.table import Table, is_binary, is_nested, is_number
from netkiln_core.kinds.base.pipeline import Given

_NOT_INPUTS = re.compile(r"id|index|row|label|target|class|digit|y|(image|row)id|path|name|filename")


def input_columns(table: Table, inputs: Sequence[TensorInfo], spared: Sequence[str]) -> list[str]:
    """`spared` columns are only used if the input cannot be made up without them."""
    named = [match_name(info.name, table.names) for info in inputs]
    if all(named):
        return list(map(str, named))
    size = math.prod(inputs[0].shape[1:])
    if len(inputs) == 1 and len(table.names) == size > 1:
        return table.names
    likely = [name for name in table.names if name not in spared and not _NOT_INPUTS.fullmatch(plain_name(name))]
    packed = [name for name in table.names if _is_packed(table, name)]
    if len(inputs) == 1:
        for names in (packed, table.names, [name for name in table.names if name not in spared], likely):
            if len(names) == (1 if names is packed or inputs[0].datatype == "BYTES" else size):
                return names
    raise InvalidInput(
        "NO_SUCH_COLUMN",
        f"The model takes {listing(info.name for info in inputs)}, as columns of those names or as {abs(size):,} "
        f"columns of numbers, but {table.name} has {len(table.names):,}: {listing(table.names)}. Name other columns "
        "with keep, or remove them.",
    )


def number_readings(names: Sequence[str], inputs: Sequence[TensorInfo]) -> dict[str, ColumnReading]:
    """For the columns that `input_columns` chose. Nothing is known of how an imported model's data wrote numbers."""
    fed = inputs if len(names) == len(inputs) else [inputs[0]] * len(names)
    return {
        name: ColumnReading(column=name, role="number")
        for name, info in zip(names, fed, strict=True)
        if info.datatype != "BYTES"
    }


def _is_packed(table: Table, name: str) -> bool:
    column = table.column(name)
    if is_number(column):
        return False
    return is_binary(column) or is_nested(column) or str(column[:1].to_pylist()).startswith("['[")


def tensors_of(table: Table, inputs: Sequence[TensorInfo], gaps: bool = False) -> tuple[Given, dict[int, str]]:
    """From the columns that `input_columns` chose. Faults that are not listed by row are raised.

    With `gaps`, a missing value becomes NaN in a tensor of real numbers.
    """

    def numbers_for(info: TensorInfo, names: Sequence[str]) -> tuple[Array, dict[int, str]]:
        dtype = HELD_AS[info.datatype]
        return number_rows(table, names, dtype, gaps and dtype.kind == "f")

    if len(table.names) > len(inputs):
        rows, errors = numbers_for(inputs[0], table.names)
        return [(inputs[0].name, _shaped(rows, inputs[0]))], errors
    given, errors = [], {}
    for name, info in zip(table.names, inputs, strict=True):
        if info.datatype == "BYTES" and not _is_packed(table, name):
            rows = np.array([text.encode() for text in table[name].to_pylist()], object)
        elif _is_packed(table, name):
            rows = _unpacked(table, name, math.prod(info.shape[1:]))
        else:
            rows, found = numbers_for(info, [name])
            errors |= found
        given.append((info.name, _shaped(rows, info)))
    return given, errors


def _shaped(rows: Array, info: TensorInfo) -> Array:
    """Flat images are left to the image model, which knows their order."""
    shape = [len(rows), *info.shape[1:]]
    is_image = len(shape) == 4 and info.name == "image"
    return rows.reshape(shape) if rows.size == math.prod(shape) and rows.ndim <= 2 and not is_image else rows


def _unpacked(table: Table, name: str, size: int) -> Array:
    column: Any = table.column(name)
    if pa.types.is_struct(column.type) and "bytes" in column.type.names:  # As Hugging Face stores images.
        column = column.field("bytes")
    try:
        if column.null_count:
            raise ValueError
        if pa.types.is_fixed_size_binary(column.type) and column.type.byte_width == size:  # Raw pixels.
            return np.frombuffer(column.buffers()[1], np.uint8, len(column) * size, column.offset * size).reshape(
                -1, size
            )
        if is_binary(column):
            return np.array(column.to_pylist(), object)
        if not is_nested(column):
            return np.array([json.loads(text) for text in table[name].to_pylist()], float)
        shape = [len(column)]
        while pa.types.is_nested(column.type):
            [length] = pa.compute.unique(pa.compute.list_value_length(column)).to_pylist()
            column, shape = column.flatten(), [*shape, length]
        return np.asarray(column.to_numpy(zero_copy_only=False).reshape(shape))
    except (ValueError, TypeError, RecursionError, pa.ArrowNotImplementedError):
        raise InvalidInput("BAD_VALUES", f"{name!r} must hold a file, or lists of numbers of one shape.") from None
