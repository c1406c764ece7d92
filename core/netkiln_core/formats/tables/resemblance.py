"""Tells data from writing, so that a damaged table is never taken for a text to imitate."""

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
    return bool(uneven_separator(text)) or 2 * _count_numbers(words) > len(words)


def uneven_separator(text: str) -> str:
    """One that parts nearly every line into cells, though perhaps not equally many. Empty if there is none."""
    lines = list(islice(filter(None, map(str.strip, text[: 1 << 20].split("\n"))), _SAMPLE_LINES))
    for separator in "\t;,|":
        rows = [[cell.strip() for cell in line.split(separator) if cell.strip()] for line in lines]
        parted = [row for row in rows if len(row) > 1]
        if len(parted) < max(3, 0.8 * len(rows)):
            continue
        # Sentences have commas too, but neither as many in each, nor with a number alone between them.
        [(_, commonest)] = Counter(map(len, parted)).most_common(1)
        with_numbers = sum(_count_numbers(row) > 0 for row in parted)
        if separator == "\t" or commonest >= 0.9 * len(rows) or 2 * with_numbers > len(rows):
            return separator
    return ""


def _count_numbers(cells: list[str]) -> int:
    return sum(len(cell) < 40 and bool(_NUMBER.fullmatch(cell)) for cell in cells)
