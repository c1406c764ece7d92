"""A table. Its columns stay as they were stored, and are read as text unless they are plainly numbers."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from netkiln.data.text import cell_text
from netkiln.errors import OverLimit

MAX_COLUMNS = 20_000
Cells = Any  # A pyarrow array of trimmed strings, without nulls.


@dataclass(frozen=True)
class Table:
    name: str
    names: list[str]
    columns: list[Any]
    """Arrow arrays."""
    has_header: bool = True
    """Without one, the names are the positions: "1", "2"..."""
    decimal_comma: bool = False
    """Whether 1,234 is more likely just over one than over a thousand."""
    used: Sequence[bool] = ()
    """For each cell of a line, whether it is in a column. Spreadsheets save empty ones at the sides."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """By row: lines that could not be read, and that only hold their place."""

    def __post_init__(self) -> None:
        if len(self.names) > MAX_COLUMNS:
            raise OverLimit("TOO_MANY_COLUMNS", f"{self.name} has more than {MAX_COLUMNS:,} columns.")

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def __getitem__(self, name: str) -> Cells:
        if name not in self._cells:
            self._cells[name] = cells(self.column(name))
        return self._cells[name]

    def column(self, name: str) -> Any:
        return self.columns[self._positions[name]]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def _cells(self) -> dict[str, Cells]:
        return {}

    def rows(self, start: int, stop: int) -> "Table":
        faults = {row - start: fault for row, fault in self.faults.items() if start <= row < stop}
        return replace(self, columns=[one.slice(start, stop - start) for one in self.columns], faults=faults)

    def only(self, names: Sequence[str]) -> "Table":
        return replace(self, names=list(names), columns=list(map(self.column, names)))


def is_number(column: Any) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def is_binary(column: Any) -> bool:
    return "binary" in str(column.type).partition("<")[0]


def whole(array: Any) -> Any:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def cells(values: Any) -> Cells:
    """From strings, or any Arrow array."""
    array = whole(values) if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, pa.large_string())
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
