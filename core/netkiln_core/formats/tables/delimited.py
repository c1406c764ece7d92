"""CSV, TSV and their kin. The separator is the one that cuts the first lines most evenly."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import compress, islice
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from netkiln.errors import InvalidInput
from netkiln_core.formats.column_names import match_name
from netkiln_core.formats.tables.hints import Hints
from netkiln_core.formats.tables.layout import SAMPLE_ROWS, Line, rows_like, table_in
from netkiln_core.formats.tables.table import Table, cells, whole
from netkiln_core.formats.tables.values import not_numbers, numbers

SEPARATORS = "\t;,| "  # Of two that cut equally evenly, the earlier is the less likely to be part of a cell.
_HEAD_LINES = 1000
csv.field_size_limit(sys.maxsize)


def separator_of(text: str, hints: Hints) -> tuple[str, int]:
    """Also where the text starts, past any hint that Excel left."""
    declared = re.match(r'"?sep=(.)"?\n', text)
    start = declared.end() if declared else 0
    sample = text[start : start + (1 << 20)]
    if not declared and _is_one_column(sample, hints):
        return "\0", start
    scores = {separator: _evenness(sample, separator) for separator in (declared[1] if declared else SEPARATORS)}
    separator = max(scores, key=lambda one: round(scores[one] * 8))
    return separator if scores[separator] >= 0.6 else "\0", start  # The last makes one column.


def _is_one_column(sample: str, hints: Hints) -> bool:
    """The commas in a lone column of texts or of numbers such as 2,5 would otherwise pass for separators."""
    header, *lines = [line.strip() for line in islice(filter(str.strip, _physical(sample)), SAMPLE_ROWS)] or [""]
    if match_name(header.strip('"'), hints.names):
        return True
    is_lone_name = not re.search(r"[\t;,|]", header) and not_numbers(cells([header]))[0]
    return bool(is_lone_name and lines and not numbers(cells(lines), ",").bad.any() and " " not in "".join(lines))


def read_delimited(text: str, name: str, hints: Hints) -> Table:
    separator, start = separator_of(text, hints)

    def read(text: str) -> Table:
        with _as_table_error(name):
            return table_in(_lines(text, separator), name, hints, "," if separator == ";" else ".")

    # Once the first rows have settled the form, Arrow reads the rest many times faster, if it is regular.
    cut = next(islice(re.finditer("\n", text), _HEAD_LINES, None), None)
    if cut and _quotes_are_sound(first := text[start : cut.end()], separator):
        head = read(first)
        if len(head) and (rest := _regular(text[cut.end() :], separator, head)) is not None:
            return head.with_rows(list(map(pa.concat_arrays, zip(head.columns, rest, strict=True))), head.faults)
    return read(text[start:])


def read_more(text: str, separator: str, head: Table) -> Table:
    """Later rows of the file that began with `head`."""
    if (columns := _regular(text, separator, head)) is not None:
        return head.with_rows(columns, {})
    with _as_table_error(head.name):
        return rows_like(head, _lines(text, separator))


@contextmanager
def _as_table_error(name: str) -> Iterator[None]:
    try:
        yield
    except csv.Error as error:
        raise InvalidInput("BAD_TABLE", f"{name} cannot be read as a table: {error}.") from None


def plainly_quoted(separator: str) -> str:
    """A pattern for lines whose every quote either encloses a whole cell or follows a letter, as in 5"."""
    edge, inside = rf"\n{re.escape(separator)}", r'[^"\n]*+' if separator == "\t" else '[^"]*+'
    return rf'[^"]*+(?:(?:(?<![^{edge}])"{inside}(?:""{inside})*+"(?![^\r{edge}])|(?<=[^ {edge}])")[^"]*+)*+'


def _regular(text: str, separator: str, head: Table) -> list[Any] | None:
    """The columns, unless the text has anything that Arrow would read otherwise than `_lines` does."""
    if separator in " \0" or not separator.isascii() or text.startswith("\ufeff"):
        return None
    if '"' in text and not re.fullmatch(plainly_quoted(separator), text):
        return None
    names = list(map(str, range(len(head.used))))
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(content := text.encode()),
            arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=min(len(content) + 1, 64 << 20)),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = list(map(whole, table.columns))
    if separator != "\t" and (f"{separator} " in text or "\n " in text or text.startswith(" ")):
        if '" ' in text:
            return None
        columns = [pc.utf8_ltrim(column, " ") for column in columns]
    ruled = pa.array(np.arange(len(table)))  # Rows that are blank or drawn with dashes, so far.
    for column in columns:
        ruled = (
            ruled.filter(pc.match_substring_regex(column.take(ruled), r"^\s*([-=]{2,}\s*)?$")) if len(ruled) else ruled
        )
    unused = [column for column, used in zip(columns, head.used, strict=True) if not used]
    if len(ruled) or any(pc.any(pc.not_equal(column, "")).as_py() for column in unused):
        return None
    return list(compress(columns, head.used))


def _evenness(text: str, separator: str) -> float:
    try:
        sample = [row for _, row in islice(_lines(text[: 1 << 20], separator), SAMPLE_ROWS) if any(map(str.strip, row))]
    except csv.Error:
        return 0
    [(width, count)] = Counter(map(len, reversed(sample))).most_common(1) or [(0, 0)]
    if width < 2:
        return 0
    # A title does not count against a separator, but the line just above the even rows may be a one-column header.
    title = next(n for n, row in enumerate(sample) if len(row) == width)
    wordy = separator == " " and not any(re.fullmatch(r"[-+.\deE]+", cell) for cell in sample[-1])
    return 0 if wordy else count / (len(sample) - min(title, 30) * (count > 2))


def _physical(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _lines(text: str, separator: str) -> Iterator[Line]:
    lines: Iterable[str] = _physical(text)
    if separator == " ":
        lines = (line.strip(" \t\n").replace("\t", " ") + "\n" for line in lines)
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if _quotes_are_sound(text, separator) else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=separator != "\t")
    for row in reader:
        if quoting == csv.QUOTE_NONE:
            row = _rejoined(row, separator)
        yield reader.line_num, row


def _quotes_are_sound(text: str, separator: str) -> bool:
    """Whether each cell that starts with a quote ends with one. A stray quote would swallow the rows after it."""
    if '"' not in text:
        return True
    mark = re.escape(separator)
    quoted = re.finditer(rf'(?:^|(?<=[\n{mark}])) *"[^"]*+(?:""[^"]*+)*+(" *(?=[\n{mark}]|$))?', text)
    # In a file of tabs, a quoted cell across lines that each hold a tab is rather two stray quotes.
    return all(cell[1] and not (separator == "\t" and "\t" in cell[0] and "\n" in cell[0]) for cell in quoted)


def _rejoined(pieces: list[str], separator: str) -> list[str]:
    """In a file with stray quotes, honours those that pair up within the line."""
    line = separator.join(pieces)
    if '"' in line and _quotes_are_sound(line, separator):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=separator != "\t"))
    return pieces
