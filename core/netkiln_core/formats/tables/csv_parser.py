"""Splits delimited text into columns of strings, with Arrow's CSV parser."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from netkiln.errors import InvalidInput
from netkiln_core.formats.tables import quoting
from netkiln_core.formats.tables.layout import is_filler_row
from netkiln_core.formats.tables.limits import JOB_LIMIT, TableLimit
from netkiln_core.formats.tables.quoting import QUOTED_CELL
from netkiln_core.formats.tables.table import MAX_COLUMNS, whole

NO_DELIMITER = "\x1f"
"""For a file of one column. Arrow needs some delimiter, and text does not hold this control character."""
_MAX_ARROW_BLOCK_BYTES = 64 << 20  # Arrow fails on a row that is longer than its block.


class RawRow(NamedTuple):
    """A row that has not been split into cells."""

    text: str
    cell_count: int
    start: int
    """Its offset in the whole text."""


class ParsedRows(NamedTuple):
    columns: list[Any]
    faults: dict[int, str]
    """By row: why it did not fit, and was padded or cut."""


class CsvText:
    """Delimited text, made ready for Arrow. `name` is the file's, for errors."""

    def __init__(self, text: str, delimiter: str, name: str = "", limit: TableLimit = JOB_LIMIT) -> None:
        self._name = name
        self._limit = limit
        self._original_delimiter = delimiter
        if not delimiter.isascii():  # Arrow's delimiter is one byte.
            text = text.replace(delimiter, NO_DELIMITER)
            delimiter = NO_DELIMITER
        if delimiter == " ":
            text = quoting.with_single_spaces(text)
        self._written_cells = text.count(delimiter) + text.count("\n")  # Too many if quoted cells hold these.
        limit.check_cells(name, self._written_cells)

        # Trimming whole columns is much faster than rewriting the text, but would also trim inside quotes.
        self._trims_columns = quoting.has_padding(text, delimiter)
        if not quoting.has_standard_quotes(text, delimiter) or (self._trims_columns and '" ' in text):
            text = quoting.standardise(text, delimiter)
            self._trims_columns = False

        self._text = text
        self._delimiter = delimiter
        self._escaped_delimiter = re.escape(delimiter)
        self._cell_pattern = rf"(?:{QUOTED_CELL})?+[^\n{self._escaped_delimiter}]*+"

    def raw_rows(self) -> Iterator[RawRow]:
        """The rows that hold something, as they are needed. Arrow only reads rows whose width is known beforehand."""
        quoted_cell = re.compile(rf"(?<![^{self._escaped_delimiter}]){QUOTED_CELL}")
        line_without_quotes = r'[^"\n]++(?!")'
        any_row = rf"(?=[^\n]){self._cell_pattern}(?:{self._escaped_delimiter}{self._cell_pattern})*+"
        for match in re.finditer(f"{line_without_quotes}|{any_row}", self._text):
            row = match[0]
            if not self._is_filler(row):
                unquoted = quoted_cell.sub("", row) if '"' in row else row
                yield RawRow(row, unquoted.count(self._delimiter) + 1, match.start())

    def split(self, rows: Sequence[RawRow]) -> list[list[str]]:
        """The cells of a few rows, which may differ in width."""
        width = min(max(row.cell_count for row in rows), MAX_COLUMNS + 1)
        columns = self._read("\n".join(self._resized(row.text, row.cell_count, width) for row in rows), width)
        padded_rows = zip(*(column.to_pylist() for column in columns), strict=True)
        return [list(cells[: row.cell_count]) for row, cells in zip(rows, padded_rows, strict=True)]

    def parse(self, width: int, *, start: int = 0, tolerant: bool) -> ParsedRows:
        """All rows from the offset `start`. One of another width is an error, or a fault if `tolerant`.

        Comments are left out, and so are blank cells beyond the last column.
        """
        resized: dict[int, str] = {}  # By position among the rows that are kept.
        faults: dict[int, str] = {}
        dropped_count = 0
        padding_cells = 0
        refused: Any = None

        def on_other_width(row: Any) -> str:
            nonlocal dropped_count, padding_cells, refused
            is_short = row.actual_columns < width
            if self._is_filler(row.text) or (is_short and is_comment(row.text)):
                dropped_count += 1
                return "skip"
            padding_cells += max(0, width - row.actual_columns)
            if self._written_cells + padding_cells > self._limit.cells:
                return "error"
            position = row.number - 1 - dropped_count
            resized[position] = self._resized(row.text, row.actual_columns, width)
            if is_short or not self._is_blank(row.text[len(resized[position]) :]):
                if not tolerant:
                    refused = row
                    return "error"
                faults[position] = f"The line has {row.actual_columns} cells, but the table has {width} columns."
            return "skip"

        try:
            columns = self._read(self._text[start:], width, on_other_width)
        except InvalidInput:
            self._limit.check_cells(self._name, self._written_cells + padding_cells)
            if refused is None:
                raise
            raise InvalidInput(
                "BAD_TABLE",
                f"Line {self._line_number(refused.text, start):,} of {self._name} has {refused.actual_columns} cells, "
                f"but the table has {width} columns. Quote cells that hold the separator, and remove lines that are "
                "not rows.",
            ) from None
        if resized:
            columns = _with_rows_inserted(columns, self._read("\n".join(resized.values()), width), list(resized))
        return ParsedRows(columns, faults)

    def _read(self, text: str, width: int, on_other_width: Any = None) -> list[Any]:
        content = text.encode() or b"\n"  # Arrow refuses an empty file.
        names = [str(position) for position in range(width)]
        block_bytes = min(len(content) + 1, _MAX_ARROW_BLOCK_BYTES)
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(content),
                arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=block_bytes),
                arrow_csv.ParseOptions(
                    delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=on_other_width
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )
        except pa.ArrowInvalid as error:
            raise InvalidInput("BAD_TABLE", f"{self._name} cannot be read as a table: {error}.") from None
        columns = [whole(column) for column in table.columns]
        if self._trims_columns:
            columns = [pc.utf8_ltrim(column, " ") for column in columns]
        if self._delimiter != self._original_delimiter:
            columns = [pc.replace_substring(column, self._delimiter, self._original_delimiter) for column in columns]
        return columns

    def _resized(self, row: str, cell_count: int, width: int) -> str:
        """The row, padded with empty cells or cut to `width` cells."""
        if cell_count <= width:
            return row + self._delimiter * (width - cell_count)
        first_cells = re.match(
            rf"{self._cell_pattern}(?:{self._escaped_delimiter}{self._cell_pattern}){{{width - 1}}}", row
        )
        assert first_cells
        return first_cells[0] or '""'  # Arrow would skip an empty line.

    def _is_blank(self, cells: str) -> bool:
        return not any(_unquoted(cell).strip() for cell in cells.split(self._delimiter))

    def _is_filler(self, row: str) -> bool:
        return is_filler_row(map(_unquoted, row.split(self._delimiter)))

    def _line_number(self, row: str, start: int) -> int:
        """Arrow numbers rows, which differs from the line's number after a blank line or a cell of several lines."""
        offset = f"\n{self._text[start:]}\n".find(f"\n{row}\n")
        return self._text.count("\n", 0, start + offset) + 1


def is_comment(row: str) -> bool:
    return row.lstrip(" ").startswith(("#", '"#'))


def _unquoted(cell: str) -> str:
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1] if is_quoted else cell


def _with_rows_inserted(columns: list[Any], inserted: list[Any], positions: list[int]) -> list[Any]:
    """`positions` are those that the inserted rows have in the result."""
    is_inserted = np.zeros(len(columns[0]) + len(positions), bool)
    is_inserted[positions] = True
    position_by_row = np.concatenate([np.flatnonzero(~is_inserted), positions])
    order = np.argsort(position_by_row, kind="stable")
    return [pa.concat_arrays(parts).take(order) for parts in zip(columns, inserted, strict=True)]
