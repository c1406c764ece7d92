"""CSV, TSV and their kin. The separator is the one that cuts the first lines most evenly."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

from netkiln.data.tables.grids import SAMPLE_ROWS, Line, table_in
from netkiln.data.tables.table import Table
from netkiln.errors import InvalidInput

SEPARATORS = "\t;,| "  # Of two that cut equally evenly, the earlier is the less likely to be part of a cell.
csv.field_size_limit(sys.maxsize)


def read_delimited(text: str, name: str) -> Table:
    declared = re.match(r'"?sep=(.)"?\n', text)  # Excel's hint.
    text = text[declared.end() :] if declared else text
    scores = {separator: _evenness(text, separator) for separator in (declared[1] if declared else SEPARATORS)}
    separator = max(scores, key=lambda one: round(scores[one] * 8))
    if scores[separator] < 0.6:
        separator = "\0"  # One column.
    try:
        return table_in(_lines(text, separator), name, decimal_comma=separator == ";")
    except csv.Error as error:
        raise InvalidInput("BAD_TABLE", f"{name} cannot be read as a table: {error}.") from None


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
