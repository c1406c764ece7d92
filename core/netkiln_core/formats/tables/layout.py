"""Finds the table in rows of cells: past any title, with or without a header, and without blank rows and columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice

import pyarrow as pa
import pyarrow.compute as pc

from netkiln.errors import InvalidInput
from netkiln_core.formats.column_names import match_names
from netkiln_core.formats.tables.hints import Hints
from netkiln_core.formats.tables.table import Cells, Table, cells, columns_of, unique_names
from netkiln_core.formats.tables.times import looks_like_time
from netkiln_core.formats.tables.values import is_missing, not_numbers

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 30
Line = tuple[int, Sequence[str]]  # Its number in the file, and its cells.


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, row)))


def _is_rule(row: Sequence[str]) -> bool:
    """Blank, a line drawn with dashes, or Markdown's fence around code."""
    return (not row or row[0].strip()[:2] in ("", "--", "==", "``")) and all(
        re.fullmatch(r"\s*(([-=]{2,}|```\w*)\s*)?", cell) for cell in row
    )


def table_in(lines: Iterable[Line], name: str, hints: Hints, usual_mark: str = ".") -> Table:
    lines = (line for line in lines if not _is_rule(line[1]))
    head = list(islice(lines, SAMPLE_ROWS))
    if not head:
        raise InvalidInput("BAD_TABLE", f"{name} has no rows.")
    width = Counter(len(row) for _, row in reversed(head)).most_common(1)[0][0]
    head = head[_title_rows([row for _, row in head], width) :]
    faults: dict[int, str] = {}
    rows = _even(chain(head, lines), width, name, faults if hints.tolerant else None)
    first = next(rows, [""] * width)
    columns = columns_of(rows, width)
    has_header = _is_header(first, [cells(column[:5000]) for column in columns], hints)
    if has_header and not first[-1] and len(head[0][1]) < width and _has_text(columns[-1]):
        first = ["", *first[:-1]]  # No, it is as R writes it: the column of row names has no name.
    if not has_header:
        columns = [
            pa.concat_arrays([pa.array([cell], column.type), column])
            for cell, column in zip(first, columns, strict=True)
        ]
    names = [cell.strip() if has_header else "" for cell in first]
    used = [bool(name) or _has_text(column) for name, column in zip(names, columns, strict=True)]
    faults = {row - has_header: fault for row, fault in faults.items()}
    names, columns = unique_names(compress(names, used)), list(compress(columns, used))
    return Table(name, names, columns, has_header, usual_mark, used, faults)


def rows_like(head: Table, lines: Iterable[Line]) -> Table:
    """Later lines of the file that began with `head`."""
    faults: dict[int, str] = {}
    rows = _even((line for line in lines if not _is_rule(line[1])), len(head.used), head.name, faults, first=False)
    columns = columns_of(rows, len(head.used))
    if any(_has_text(column) for column, used in zip(columns, head.used, strict=True) if not used):
        raise InvalidInput(
            "BAD_TABLE", f"{head.name} has a column with no name and no values at first. Give it a name."
        )
    return head.with_rows(list(compress(columns, head.used)), faults)


def _has_text(column: Cells) -> bool:
    return bool(pc.any(pc.not_equal(cells(column), "")).as_py())


def _title_rows(rows: Sequence[Sequence[str]], width: int) -> int:
    """Rows above the header. They are only taken for a title if a header follows, so that no row of data is lost."""
    usual = sorted(map(_filled, rows))[len(rows) // 2]
    for count, row in enumerate(rows[:MAX_TITLE_ROWS]):
        comment = row[0].lstrip().startswith("#") and _filled(row) < usual
        sparse = _filled(row) < usual and _filled(row) <= (1 if usual < 4 else 2)
        if not (comment or sparse or len(row) < width - 1 or _filled(row[width:])):
            skipped = rows[:count]
            if all(len(row) != width for row in skipped) or _looks_like_names(row):
                return count
            break
    return 0


def _even(
    lines: Iterable[Line], width: int, name: str, faults: dict[int, str] | None, first: bool = True
) -> Iterator[Sequence[str]]:
    rows = (line for line in lines if not (len(line[1]) < width and line[1][0].startswith("#")))  # Without comments.
    for index, (number, row) in enumerate(rows):
        if len(row) == width:
            yield row
        elif len(row) > width and not _filled(row[width:]):
            yield row[:width]
        elif first and not index and len(row) == width - 1 and _looks_like_names(row):
            yield [*row, ""]  # A header above rows that end with a separator.
        elif faults is not None:
            faults[index] = f"The line has {len(row)} cells, but the table has {width} columns."
            yield [*row, *[""] * width][:width]
        else:
            raise InvalidInput(
                "BAD_TABLE",
                f"Line {number:,} of {name} has {len(row)} cells, but the table has {width} columns. Quote cells that "
                "hold the separator, and remove lines that are not rows.",
            )


def _is_value(cell: str) -> bool:
    return not not_numbers(cells([cell]))[0] or looks_like_time(cell)


def _looks_like_names(row: Sequence[str]) -> bool:
    return not any(_is_value(cell) for cell in row[:50] if cell.strip())


def _is_sentence(cell: str, below: Cells) -> bool:
    words = len(cell.split())
    like_those_below = words >= 3 and 4 * words > len(below[0].as_py().split())
    return words > 8 or like_those_below or cell.rstrip().endswith(("!", "."))


def _is_header(first: Sequence[str], columns: Sequence[Cells], hints: Hints) -> bool:
    """Each column votes: a word above numbers or dates is a name, and a value like those below it is not."""
    if hints.names and 2 * sum(map(bool, match_names(list(map(str.strip, first)), hints.names))) > len(first):
        return True
    votes = 0
    for cell, column in islice(zip(first, columns, strict=True), 50):
        below = column.filter(~is_missing(column))
        if not len(below) or is_missing(cells([cell]))[0]:
            continue
        if not_numbers(below).mean() < 0.1 or looks_like_time(below[0].as_py()):
            if not _is_value(cell):
                return True
            votes -= 1
        elif cell.strip() in below.to_pylist() or _is_sentence(cell, below):
            votes -= 1
    # pandas names columns 0, 1, 2... when it has no names for them.
    counting = len(first) > 3 and [cell.strip() for cell in first if cell] == list(map(str, range(_filled(first))))
    # Among words alone a header cannot be told from a row, so a file is taken to be like the training file.
    return counting or (votes == 0 and _looks_like_names(first) and not hints.headerless)
