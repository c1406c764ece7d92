"""Tells data from prose, so that a damaged table is never trained on as plain text."""

import re
from collections import Counter
from itertools import islice

from netkiln_core.formats.tables.reader import is_json

_DATA_NAME = re.compile(r"(?i)\.(csv|tsv|tab|json|jsonl|ndjson|arff|dat|data|xml|xls)(\.(gz|bz2|xz|zip))?$")
_NUMBER = re.compile(r"""["'\[(]*[-+]?\d[\d.,:/-]*([eE][-+]?\d+)?["'\])]*""")
_SAMPLE_LINES = 200


def resembles_table(text: str, name: str) -> bool:
    if _DATA_NAME.search(name) or is_json(text):
        return True
    words = re.split(r"[\s;,|]+", text[: 1 << 16].strip())
    is_mostly_numbers = _count_numbers(words) > len(words) / 2
    return is_mostly_numbers or bool(uneven_separator(text))


def uneven_separator(text: str) -> str:
    """A delimiter that splits nearly every line, though perhaps into differing numbers of cells. Empty if none does."""
    lines = list(islice(filter(None, map(str.strip, text[: 1 << 20].split("\n"))), _SAMPLE_LINES))
    for separator in "\t;,|":
        rows = [[cell.strip() for cell in line.split(separator) if cell.strip()] for line in lines]
        split_rows = [row for row in rows if len(row) > 1]
        if len(split_rows) < max(3, 0.8 * len(rows)):
            continue
        # Sentences have commas too, but their number varies, and there is seldom just a number between two of them.
        [(_, rows_of_commonest_width)] = Counter(map(len, split_rows)).most_common(1)
        have_one_width = rows_of_commonest_width >= 0.9 * len(rows)
        rows_with_numbers = [row for row in split_rows if _count_numbers(row)]
        if separator == "\t" or have_one_width or len(rows_with_numbers) > len(rows) / 2:
            return separator
    return ""


def _count_numbers(cells: list[str]) -> int:
    return sum(len(cell) < 40 and bool(_NUMBER.fullmatch(cell)) for cell in cells)
