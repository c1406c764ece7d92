"""Finds the delimiter of a text file."""

import csv
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from netkiln_core.formats.column_names import match_name
from netkiln_core.formats.tables import quoting
from netkiln_core.formats.tables.csv_parser import NO_DELIMITER, CsvText
from netkiln_core.formats.tables.hints import ReadHints
from netkiln_core.formats.tables.layout import MAX_TITLE_ROWS, SAMPLE_ROWS
from netkiln_core.formats.tables.table import cells
from netkiln_core.formats.tables.values import not_numbers, numbers

DELIMITERS = "\t;,| "
"""In order of preference: of two that fit equally well, the earlier is less likely to be part of a cell."""
_SAMPLE_CHARACTERS = 1 << 20
_SAMPLE_LINES = 1000
_MIN_CONSISTENCY = 0.6
_CONSISTENCY_STEPS = 8  # Consistencies are compared in eighths, so that one odd row does not decide.


class Dialect(NamedTuple):
    delimiter: str
    """NO_DELIMITER for a file of one column."""
    start: int = 0
    """The offset of the first line after Excel's `sep=;`, if the file has that line."""


def sniff(text: str, hints: ReadHints) -> Dialect:
    declared = re.match(r'"?sep=(.)"?\n', text)
    start = declared.end() if declared else 0
    lines = text[start : start + _SAMPLE_CHARACTERS].split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    if not declared and _is_one_column(lines, hints):
        return Dialect(NO_DELIMITER)

    # Left to itself, csv.Sniffer splits sentences at their spaces, and gives up on a short table that has a title or
    # one broken row. So it chooses among the delimiters that give most rows the same number of cells.
    sample = "\n".join(lines)
    is_cut = start + len(sample) < len(text)
    consistency = {
        delimiter: _consistency(_without_open_cell(sample, delimiter) if is_cut else sample, delimiter)
        for delimiter in (declared[1] if declared else DELIMITERS)
        if delimiter in sample
    }
    candidates = [delimiter for delimiter, share in consistency.items() if share >= _MIN_CONSISTENCY]
    if not candidates:
        return Dialect(NO_DELIMITER, start)
    most_consistent = max(candidates, key=lambda delimiter: round(consistency[delimiter] * _CONSISTENCY_STEPS))
    return Dialect(_sniffer_choice(lines, candidates) or most_consistent, start)


def _sniffer_choice(lines: list[str], candidates: list[str]) -> str | None:
    """None if there is nothing to choose between, or if the sniffer cannot tell."""
    candidates = [delimiter for delimiter in candidates if delimiter != " "]  # It may choose the space in "1, 2".
    if len(candidates) < 2:
        return None
    # The sniffer sees no quotes. It would take apostrophes for them, and its search for them can take minutes.
    unquoted_lines = [re.sub(r""""[^"]*"|["']""", "x", line) for line in lines[:SAMPLE_ROWS]]
    sniffer = csv.Sniffer()
    sniffer.preferred = candidates
    try:
        return sniffer.sniff("\n".join(unquoted_lines), "".join(candidates)).delimiter
    except csv.Error:
        return None


def _is_one_column(lines: list[str], hints: ReadHints) -> bool:
    """A sniffer would take the commas in a single column of texts, or of numbers such as 2,5, for delimiters."""
    filled_lines = [line.strip() for line in lines if line.strip()][:SAMPLE_ROWS]
    if not filled_lines:
        return True
    header, *rows = filled_lines
    if match_name(header.strip('"'), hints.names):
        return True
    if not rows or re.search(r"[\t;,|]", header) or any(" " in row for row in rows):
        return False
    header_is_word = not_numbers(cells([header]))[0]
    return bool(header_is_word and not numbers(cells(rows), ",").bad.any())


def _without_open_cell(sample: str, delimiter: str) -> str:
    """A sample that is cut inside a quoted cell would seem to have a stray quote."""
    if quoting.has_standard_quotes(sample, delimiter):
        return sample
    closed = re.match(quoting.closed_quotes_pattern(delimiter), sample)
    is_near_the_cut = closed is not None and closed.end() > len(sample) / 2
    return closed[0] if closed and is_near_the_cut else sample


def _consistency(sample: str, delimiter: str) -> float:
    """The share of the first rows that have the commonest number of cells. 0 if that is one cell."""
    rows = list(islice(CsvText(sample, delimiter).raw_rows(), SAMPLE_ROWS))
    if not rows:
        return 0
    widths = [row.cell_count for row in rows]
    [(width, count)] = Counter(reversed(widths)).most_common(1)
    if width < 2:
        return 0
    if delimiter == " " and not any(re.fullmatch(r'"?[-+.\deE]+"?', word) for word in rows[-1].text.split(" ")):
        return 0  # Words without a number among them are a sentence.

    # A title does not count against a delimiter. But above only one or two rows, it may be the header of one column.
    title_rows = min(widths.index(width), MAX_TITLE_ROWS) if count > 2 else 0
    return count / (len(rows) - title_rows)
