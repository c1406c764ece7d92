"""A table of Arrow columns. Each keeps the type that its file gave it, and only text is ever parsed."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netkiln.errors import InvalidInput, OverLimit
from netkiln.files.text import cell_text
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import ColumnReading
from netkiln_core.formats.findings import Findings
from netkiln_core.formats.tables import booleans

MAX_COLUMNS = 20_000
_BLOCK_CELLS = 500_000
Cells = Any  # A pyarrow array of trimmed strings, without nulls.
# In JSON and in a workbook, one column may hold both typed numbers and text. Where `number` is null, `text` counts.
MIXED = pa.struct([("text", pa.large_string()), ("number", pa.float64())])
_TRUE = pa.array(sorted(booleans.TRUE))
_FALSE = pa.array(sorted(booleans.FALSE))


@dataclass(frozen=True)
class Table:
    name: str
    """The file's name, for messages."""
    names: list[str]
    """The columns' names."""
    columns: list[Any]
    """Arrow arrays."""
    has_header: bool = True
    """Without one, the names are the positions: "1", "2"..."""
    default_decimal_mark: str = "."
    """For a column that shows none of its own. It is a comma where the delimiter is a semicolon."""
    is_field_used: Sequence[bool] = ()
    """For each field of a line, whether it became a column. Spreadsheets save empty fields at the sides."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """By row: why its line could not be read. Such a row is a placeholder, so that later rows keep their numbers."""
    as_rows: bool = False
    """Whether the rows were sent separately and not as a file, so that none may affect how another is read."""
    is_ordered: bool = True
    """Whether the columns are in an order that the user gave. Records whose keys differ in order give none."""
    absent: Mapping[str, Sequence[int]] | None = None
    """By column: the rows that lack its key. None unless the rows were sent separately, as mappings."""
    readings: Mapping[str, ColumnReading] = field(default_factory=dict)
    """By column: how its text becomes values."""
    findings: Findings = field(default_factory=Findings)
    """What the user should be warned of. It grows as columns are read."""

    def __post_init__(self) -> None:
        check_column_count(self.name, len(self.names))

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def __getitem__(self, name: str) -> Cells:
        """The column as trimmed text, whatever its type."""
        key = (name, "cells")
        if key not in self.cache:
            self.cache[key] = _with_booleans_unified(cells(self.column(name)), self.reading(name))
        return self.cache[key]

    def column(self, name: str) -> Any:
        """The column as it was stored."""
        return self.columns[self._positions[name]]

    def reading(self, name: str) -> ColumnReading:
        return self.readings.get(name) or ColumnReading()

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def cache(self) -> dict[tuple[str, str], Any]:
        """Parsed columns, by name and by what they were read as: "cells", "numbers" or "times"."""
        return {}

    def check_ordered(self, wanted: str) -> None:
        """Refuses a table whose columns cannot be taken by position. `wanted` is what the user may give instead."""
        if not self.is_ordered:
            raise InvalidInput(
                "NO_SUCH_COLUMN",
                f"The keys of these rows have no one order, so they cannot be taken by position. Give {wanted}.",
            )

    def rows(self, start: int, stop: int) -> "Table":
        faults = {row - start: fault for row, fault in self.faults.items() if start <= row < stop}
        return self.with_rows([column.slice(start, stop - start) for column in self.columns], faults)

    def without(self, dropped: Array) -> "Table":
        """Without the rows at which the mask `dropped` is true."""
        new_positions = np.cumsum(~dropped) - 1
        faults = {int(new_positions[row]): fault for row, fault in self.faults.items() if not dropped[row]}
        return self.with_rows([column.filter(~dropped) for column in self.columns], faults)

    def with_rows(self, columns: list[Any], faults: Mapping[int, str]) -> "Table":
        """A table with the same names and readings but other rows, and no findings yet."""
        return replace(self, columns=columns, faults=faults, findings=Findings())

    def only(self, names: Sequence[str]) -> "Table":
        return replace(self, names=list(names), columns=list(map(self.column, names)))


def check_column_count(name: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise OverLimit("TOO_MANY_COLUMNS", f"{name} has more than {MAX_COLUMNS:,} columns.")


def _with_booleans_unified(column: Cells, reading: ColumnReading) -> Cells:
    """Replaces every spelling of true and of false by the one that training chose for the column."""
    if not reading.true_spelling:
        return column
    lowered = pc.utf8_lower(column)
    column = pc.if_else(pc.is_in(lowered, _TRUE), reading.true_spelling, column)
    return pc.if_else(pc.is_in(lowered, _FALSE), reading.false_spelling, column)


def mixed(texts: Any, numbers: Any) -> Any:
    """A column of the type MIXED."""
    return pa.StructArray.from_arrays([texts, numbers], fields=list(MIXED))


def is_mixed(column: Any) -> bool:
    return bool(column.type == MIXED)


def is_nested(column: Any) -> bool:
    return bool(pa.types.is_nested(column.type)) and not is_mixed(column)


def text_part(column: Any) -> Cells | None:
    """The cells that were written as text, with blanks for typed ones. None if the column has no text."""
    if is_mixed(column):
        return cells(column.field("text"))
    return cells(column) if is_stored_as_text(column) else None


def is_stored_as_text(column: Any) -> bool:
    is_string = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return bool(is_string or pa.types.is_string_view(column.type) or is_binary(column))


def is_number(column: Any) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def is_binary(column: Any) -> bool:
    return "binary" in str(column.type).partition("<")[0]


def whole(array: Any) -> Any:
    """One contiguous array, from one that may be chunked."""
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def cells(values: Any) -> Cells:
    """Trimmed text without nulls, from a list of strings or from an Arrow array of any type."""
    array = whole(values) if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, pa.large_string())
    if is_mixed(array):
        numbers = array.field("number")
        return pc.if_else(numbers.is_valid(), cells(numbers), cells(array.field("text")))
    if pa.types.is_floating(array.type):  # Arrow would write a long whole number, such as an id, with an exponent.
        if array.type == pa.float16():
            array = pc.cast(array, pa.float32())
        is_whole = pc.and_(pc.equal(pc.floor(array), array), pc.less(pc.abs(array), float(2**53)))
        digits = pc.cast(pc.cast(array, pa.int64(), safe=False), pa.string())
        array = pc.if_else(is_whole, digits, pc.cast(array, pa.string()))
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pc.utf8_trim_whitespace(pc.cast(array, pa.large_string())).fill_null("")
    return cells(list(map(cell_text, array.to_pylist())))  # Arrow casts neither lists nor invalid UTF-8 to text.


def columns_of(rows: Iterable[Sequence[str]], width: int) -> list[Any]:
    """Rows become columns a block at a time, since Python's strings take many times the memory of Arrow's."""
    blocks: list[list[Any]] = [[] for _ in range(width)]
    rows = iter(rows)
    block_rows = max(1, _BLOCK_CELLS // width)
    while block := list(islice(rows, block_rows)):
        for pieces, column in zip(blocks, zip(*block, strict=True), strict=True):
            pieces.append(pa.array(column, pa.large_string()))
    return [whole(pa.chunked_array(pieces, pa.large_string())) for pieces in blocks]


def unique_names(names: Iterable[str]) -> list[str]:
    """A blank name becomes the column's position, and a repeated one gets it added."""
    found: dict[str, None] = {}  # An ordered set.
    for position, name in enumerate(names, 1):
        name = " ".join(name.split()) or str(position)
        if name in found:
            name = f"{name} ({position})"
        found[name] = None
    return list(found)
