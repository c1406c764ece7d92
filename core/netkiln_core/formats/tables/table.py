"""A table. Its columns stay as they were stored, and only text is ever parsed."""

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
from netkiln_core.formats.tables import truth

MAX_COLUMNS = 20_000
Cells = Any  # A pyarrow array of trimmed strings, without nulls.
# In JSON and in a workbook, one column may hold both typed numbers and text. Where `number` is null, `text` counts.
MIXED = pa.struct([("text", pa.large_string()), ("number", pa.float64())])
_TRUE, _FALSE = pa.array(sorted(truth.TRUE)), pa.array(sorted(truth.FALSE))


@dataclass(frozen=True)
class Table:
    name: str
    names: list[str]
    columns: list[Any]
    """Arrow arrays."""
    has_header: bool = True
    """Without one, the names are the positions: "1", "2"..."""
    default_decimal_mark: str = "."
    """The decimal mark that goes with the file's separator."""
    is_field_used: Sequence[bool] = ()
    """For each cell of a line, whether it is in a column. Spreadsheets save empty ones at the sides."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """By row: lines that could not be read, and that only hold their place."""
    as_rows: bool = False
    """Its rows were sent as rows, so none may affect how another is read."""
    is_ordered: bool = True
    """Whether the order of its columns is the user's own."""
    absent: Mapping[str, Sequence[int]] | None = None
    """If such rows came as mappings: by column, those that do not have its key."""
    readings: Mapping[str, ColumnReading] = field(default_factory=dict)
    """By column: how its text becomes values."""
    findings: Findings = field(default_factory=Findings)
    """What reading it has come across so far."""

    def __post_init__(self) -> None:
        if len(self.names) > MAX_COLUMNS:
            raise OverLimit("TOO_MANY_COLUMNS", f"{self.name} has more than {MAX_COLUMNS:,} columns.")

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def __getitem__(self, name: str) -> Cells:
        if (found := self.cache.get((name, "cells"))) is None:
            found = self.cache[name, "cells"] = _with_booleans_unified(cells(self.column(name)), self.reading(name))
        return found

    def column(self, name: str) -> Any:
        return self.columns[self._positions[name]]

    def reading(self, name: str) -> ColumnReading:
        return self.readings.get(name) or ColumnReading()

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def cache(self) -> dict[tuple[str, str], Any]:
        """A cache, by column and by what it was read as."""
        return {}

    def check_ordered(self, wanted: str) -> None:
        """Before columns are taken by position. `wanted` names what else would do."""
        if not self.is_ordered:
            raise InvalidInput(
                "NO_SUCH_COLUMN",
                f"The keys of these rows have no one order, so they cannot be taken by position. Give {wanted}.",
            )

    def rows(self, start: int, stop: int) -> "Table":
        faults = {row - start: fault for row, fault in self.faults.items() if start <= row < stop}
        return self.with_rows([one.slice(start, stop - start) for one in self.columns], faults)

    def without(self, dropped: Array) -> "Table":
        """`dropped` has a flag for each row."""
        places = np.cumsum(~dropped) - 1
        faults = {int(places[row]): fault for row, fault in self.faults.items() if not dropped[row]}
        return self.with_rows([one.filter(~dropped) for one in self.columns], faults)

    def with_rows(self, columns: list[Any], faults: Mapping[int, str]) -> "Table":
        """Other rows of the same form, of which nothing has been found yet."""
        return replace(self, columns=columns, faults=faults, findings=Findings())

    def only(self, names: Sequence[str]) -> "Table":
        return replace(self, names=list(names), columns=list(map(self.column, names)))


def _with_booleans_unified(column: Cells, reading: ColumnReading) -> Cells:
    if not reading.true_spelling:
        return column
    lowered = pc.utf8_lower(column)
    column = pc.if_else(pc.is_in(lowered, _TRUE), reading.true_spelling, column)
    return pc.if_else(pc.is_in(lowered, _FALSE), reading.false_spelling, column)


def mixed(texts: Any, numbers: Any) -> Any:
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
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def cells(values: Any) -> Cells:
    """From strings, or any Arrow array."""
    array = whole(values) if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, pa.large_string())
    if is_mixed(array):
        numbers = array.field("number")
        return pc.if_else(numbers.is_valid(), cells(numbers), cells(array.field("text")))
    if pa.types.is_floating(array.type):  # Arrow would write a long whole number, such as an id, with an exponent.
        array = pc.cast(array, pa.float32()) if array.type == pa.float16() else array
        is_whole = pc.and_(pc.equal(pc.floor(array), array), pc.less(pc.abs(array), float(2**53)))
        digits = pc.cast(pc.cast(array, pa.int64(), safe=False), pa.string())
        array = pc.if_else(is_whole, digits, pc.cast(array, pa.string()))
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pc.utf8_trim_whitespace(pc.cast(array, pa.large_string())).fill_null("")
    return cells(list(map(cell_text, array.to_pylist())))


def columns_of(rows: Iterable[Sequence[str]], width: int) -> list[Any]:
    """Rows become columns a block at a time, since Python's strings take many times the room of Arrow's."""
    blocks: list[list[Any]] = [[] for _ in range(width)]
    rows = iter(rows)
    while block := list(islice(rows, max(1, 500_000 // width))):
        for pieces, column in zip(blocks, zip(*block, strict=True), strict=True):
            pieces.append(pa.array(column, pa.large_string()))
    return [whole(pa.chunked_array(pieces, pa.large_string())) for pieces in blocks]


def unique_names(names: Iterable[str]) -> list[str]:
    """A blank name becomes the column's position, and a repeated one gets it added."""
    found: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = " ".join(name.split()) or str(position)
        found[f"{name} ({position})" if name in found else name] = None
    return list(found)
