"""A table of text cells. Numbers that came typed stay so until their text is asked for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from netkiln.errors import InvalidInput, OverLimit

MAX_COLUMNS = 20_000
Cells = Any  # A pyarrow array of trimmed strings, without nulls.


@dataclass(frozen=True)
class Table:
    name: str
    names: list[str]
    columns: list[Any]
    has_header: bool = True
    """Without one, the names are the positions: "1", "2"..."""
    decimal_comma: bool = False
    """Whether 1,234 is more likely just over one than over a thousand."""

    def __post_init__(self) -> None:
        if len(self.names) > MAX_COLUMNS:
            raise OverLimit("TOO_MANY_COLUMNS", f"{self.name} has more than {MAX_COLUMNS:,} columns.")

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def __getitem__(self, name: str) -> Cells:
        return cells(column) if is_typed(column := self.column(name)) else column

    def column(self, name: str) -> Any:
        return self.columns[self._positions[name]]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def take(self, rows: Any) -> "Table":
        """`rows` is a slice, or an array of flags."""
        return replace(
            self, columns=[one[rows] if isinstance(rows, slice) else one.filter(rows) for one in self.columns]
        )


def is_typed(column: Any) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def stored(array: Any) -> Any:
    """An Arrow array, as a table holds it."""
    if not is_typed(array):
        return cells(array)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def cells(values: Any) -> Cells:
    """From strings or anything that Arrow can write as one."""
    array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, pa.large_string())
    if pa.types.is_floating(array.type):  # Arrow would write a long whole number, such as an id, with an exponent.
        array = pc.cast(array, pa.float32()) if array.type == pa.float16() else array
        whole = pc.and_(pc.equal(pc.floor(array), array), pc.less(pc.abs(array), float(2**53)))
        digits = pc.cast(pc.cast(array, pa.int64(), safe=False), pa.string())
        array = pc.if_else(whole, digits, pc.cast(array, pa.string()))
    array = pc.utf8_trim_whitespace(pc.cast(array, pa.large_string())).fill_null("")
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def columns_of(rows: Iterable[Sequence[str]], width: int) -> list[Cells]:
    """Rows become columns a block at a time, since Python's strings take many times the room of Arrow's."""
    blocks: list[list[Any]] = [[] for _ in range(width)]
    rows = iter(rows)
    while block := list(islice(rows, max(1, 500_000 // width))):
        for pieces, column in zip(blocks, zip(*block, strict=True), strict=True):
            pieces.append(pa.array(column, pa.large_string()))
    return [cells(pa.chunked_array(pieces, pa.large_string())) for pieces in blocks]


def unique_names(names: Iterable[str]) -> list[str]:
    """A blank name becomes the column's position, and a repeated one gets it added."""
    found: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = " ".join(name.split()) or str(position)
        found[f"{name} ({position})" if name in found else name] = None
    return list(found)


def ragged(name: str, line: int, found: int, width: int) -> InvalidInput:
    return InvalidInput(
        "BAD_TABLE",
        f"Line {line:,} of {name} has {found} cells, but the table has {width} columns. Quote cells that hold the "
        "separator, and remove lines that are not rows.",
    )
