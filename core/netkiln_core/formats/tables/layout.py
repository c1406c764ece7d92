"""Finds the table among the cells of a text file or a sheet: its title, its header, and its blank rows and columns."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pyarrow.compute as pc

from netkiln.protocol.tensors import Array
from netkiln_core.formats.column_names import match_names
from netkiln_core.formats.tables.date_formats import looks_like_time
from netkiln_core.formats.tables.hints import ReadHints
from netkiln_core.formats.tables.table import Cells, Table, cells, unique_names
from netkiln_core.formats.tables.values import is_missing, matches, not_numbers

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 30
# Whether the first row is a header is judged by this much of the table.
_HEADER_SAMPLE_ROWS = 1000
_HEADER_SAMPLE_COLUMNS = 50
_DECORATION = r"[-=]{2,}|```\w*"  # A line drawn with dashes, or Markdown's fence around code.
_FILLER_CELL = re.compile(rf"\s*(({_DECORATION})\s*)?")


def is_filler_row(row: Iterable[str]) -> bool:
    """Whether all its cells are blank or decoration."""
    return all(map(_FILLER_CELL.fullmatch, row))


def filler_rows(columns: Sequence[Any]) -> Array:
    """`is_filler_row` for every row of Arrow columns."""
    pattern = rf"^[\s\pZ]*(({_DECORATION})[\s\pZ]*)?$"
    is_filler = matches(columns[0], pattern)
    for column in columns[1:]:
        if not is_filler.any():
            break
        is_filler[is_filler] = matches(column.filter(is_filler), pattern)
    return is_filler


def has_text(column: Any) -> bool:
    return bool(pc.any(pc.not_equal(cells(column), "")).as_py())


def commonest_width(widths: Sequence[int]) -> int:
    """In a tie the later row wins, since titles come first."""
    [(width, _)] = Counter(reversed(widths)).most_common(1)
    return width


def count_title_rows(rows: Sequence[Sequence[str]], width: int) -> int:
    """How many of a file's first rows are a title or comments above a table that is `width` cells wide."""
    median_filled = sorted(map(_count_filled, rows))[len(rows) // 2]
    for count, row in enumerate(rows[:MAX_TITLE_ROWS]):
        if _could_be_title(row, width, median_filled):
            continue
        # A row of the table's own width may be data with gaps. It is only a title if a header follows.
        could_lose_data = any(len(title) == width for title in rows[:count])
        return 0 if could_lose_data and not looks_like_names(row) else count
    return 0


def _could_be_title(row: Sequence[str], width: int, median_filled: int) -> bool:
    if len(row) < width - 1 or _count_filled(row[width:]):
        return True
    filled = _count_filled(row)
    if filled >= median_filled:
        return False
    is_comment = row[0].lstrip().startswith("#")
    max_title_cells = 1 if median_filled < 4 else 2
    return is_comment or filled <= max_title_cells


def table_from_columns(
    columns: list[Any], name: str, hints: ReadHints, faults: Mapping[int, str], has_short_header: bool = False
) -> Table:
    """`columns` start below any title, so their first row is either the header or data.

    With `has_short_header`, the last cell of the first row was not in the file.
    """
    first_row = [column[0].as_py() for column in columns]
    rows_below = [cells(column[1:_HEADER_SAMPLE_ROWS]) for column in columns[:_HEADER_SAMPLE_COLUMNS]]
    has_header = _is_header(first_row, rows_below, hints)
    if has_header:
        names = [cell.strip() for cell in first_row]
        columns = [column[1:] for column in columns]
        faults = {row - 1: fault for row, fault in faults.items()}
        if has_short_header and has_text(columns[-1]):
            names = ["", *names[:-1]]  # R's write.table omits the header of the row-name column.
    else:
        names = [""] * len(columns)

    is_used = [bool(column_name) or has_text(column) for column_name, column in zip(names, columns, strict=True)]
    names = unique_names(compress(names, is_used))
    return Table(name, names, list(compress(columns, is_used)), has_header, is_field_used=is_used, faults=faults)


def looks_like_names(row: Sequence[str]) -> bool:
    filled = [cell for cell in row[:_HEADER_SAMPLE_COLUMNS] if cell.strip()]
    return bool(np.all(not_numbers(cells(filled)))) and not any(map(looks_like_time, filled))


def _is_header(first_row: Sequence[str], rows_below: Sequence[Cells], hints: ReadHints) -> bool:
    """Compares each cell of the first row with the column below it, for as many columns as `rows_below` has."""
    if hints.names:
        matched = match_names([cell.strip() for cell in first_row], hints.names)
        if sum(map(bool, matched)) > len(first_row) / 2:
            return True

    resembles_data = False
    for cell, column in zip(first_row, rows_below, strict=False):
        present = column.filter(~is_missing(column))
        if not len(present) or is_missing(cells([cell]))[0]:
            continue
        holds_numbers_or_dates = not_numbers(present).mean() < 0.1 or looks_like_time(present[0].as_py())
        if holds_numbers_or_dates:
            if looks_like_names([cell]):
                return True
            resembles_data = True
        elif cell.strip() in present.to_pylist() or _is_sentence(cell, present[0].as_py()):
            resembles_data = True

    if _is_numbered_by_pandas(first_row):
        return True
    # Among words alone a header cannot be told from a row, so a file is taken to be like the training file.
    return not resembles_data and looks_like_names(first_row) and not hints.headerless


def _is_numbered_by_pandas(row: Sequence[str]) -> bool:
    """pandas names columns 0, 1, 2... when it has no names for them."""
    names = [cell.strip() for cell in row if cell]
    return len(row) > 3 and names == [str(position) for position in range(_count_filled(row))]


def _is_sentence(cell: str, cell_below: str) -> bool:
    word_count = len(cell.split())
    is_about_as_long_as_below = word_count >= 3 and word_count > len(cell_below.split()) / 4
    return word_count > 8 or is_about_as_long_as_below or cell.rstrip().endswith(("!", "."))


def _count_filled(row: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, row)))
