"""Numbers and missing values, in their usual spellings."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netkiln.protocol.tensors import Array
from netkiln_core.formats.tables.table import Cells

MISSING = frozenset(
    [
        *["", "?", "-", "--", ".", "—", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "none", "\\n"],
        *["#n/a", "#div/0!", "#value!", "#num!", "#ref!"],  # What a spreadsheet shows where a formula failed.
    ]
)
DECIMAL_MARKS = (".", ",")
_MISSING = pa.array(sorted(MISSING))
_INFINITE = r"^[+-]?(?i:inf|infinity|∞)$"
# By decimal mark. Thousands may be separated by the other mark, a space or an apostrophe. India also writes 12,34,567.
_NUMBER = {
    ".": r"^[+-]?([1-9]\d{0,2}((,\d\d)+,\d{3}|([, ']\d{3})+)(\.\d*)?|(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)$",
    ",": r"^[+-]?([1-9]\d{0,2}([. ']\d{3})+(,\d*)?|(\d+,?\d*|,\d+)([eE][+-]?\d+)?)$",
}
_THOUSANDS_SEPARATOR = {".": "[, ']", ",": "[. ']"}


class Numbers(NamedTuple):
    values: Array
    """Float64, with NaN where the cell is missing, infinite or bad."""
    bad: Array
    """True where a cell is neither missing nor a number."""
    infinite: Array


class DecimalMarkCounts(NamedTuple):
    """What a column's cells say of its decimal mark."""

    proofs: dict[str, int]
    """By mark: how many distinct cells are numbers only with that decimal mark, as 2.5 is."""
    unclear: set[str]
    """The marks that occur in cells which are numbers with either decimal mark, as 3.125 is."""


def other_decimal_mark(mark: str) -> str:
    return "," if mark == "." else "."


def as_mask(array: Any) -> Array:
    """Arrow's booleans as numpy's."""
    return np.asarray(array.to_numpy(zero_copy_only=False), bool)


def matches(cells: Cells, pattern: str) -> Array:
    return as_mask(pc.match_substring_regex(cells, pattern))


def is_missing(cells: Cells) -> Array:
    return as_mask(pc.is_in(pc.utf8_lower(cells), _MISSING))


def typed_numbers(array: Any) -> Numbers:
    """From an Arrow array of integers or floats."""
    values = np.array(array.to_numpy(zero_copy_only=False), float)
    infinite = np.isinf(values)
    values[infinite] = np.nan
    return Numbers(values, np.zeros(len(values), bool), infinite)


def numbers(cells: Cells, mark: str) -> Numbers:
    """Each cell is read by itself, with `mark` as the decimal mark."""
    if mark == "." and (plain := _plain_numbers(cells)):
        return plain
    stripped = _without_symbols(cells)
    is_number = matches(stripped, _NUMBER[mark])
    is_infinite = matches(stripped, _INFINITE)
    ungrouped = pc.replace_substring_regex(stripped, _THOUSANDS_SEPARATOR[mark], "")
    with_point = pc.replace_substring(ungrouped, ",", ".")
    parsed = typed_numbers(pc.cast(pc.if_else(pa.array(is_number), with_point, "nan"), pa.float64()))
    is_bad = ~(is_number | is_infinite | is_missing(cells))
    return Numbers(parsed.values, is_bad, parsed.infinite | is_infinite)


def not_numbers(cells: Cells) -> Array:
    """True where a cell is neither missing nor a number with either decimal mark."""
    bad = numbers(cells, ".").bad
    return bad & numbers(cells, ",").bad if bad.any() else bad


def count_decimal_marks(cells: Cells) -> DecimalMarkCounts:
    marked = pc.unique(cells.filter(matches(cells, "[.,]")))
    if not len(marked):
        return DecimalMarkCounts(dict.fromkeys(DECIMAL_MARKS, 0), set())
    marked = _without_symbols(marked)
    fits_point = matches(marked, _NUMBER["."])
    fits_comma = matches(marked, _NUMBER[","])
    proofs = {".": int((fits_point & ~fits_comma).sum()), ",": int((fits_comma & ~fits_point).sum())}
    ambiguous = marked.filter(fits_point & fits_comma)
    unclear = {mark for mark in DECIMAL_MARKS if pc.any(pc.match_substring(ambiguous, mark)).as_py()}
    return DecimalMarkCounts(proofs, unclear)


def starts_with_proof(cells: Cells, mark: str) -> bool:
    """Whether one of the first cells plainly has `mark` as its decimal mark. It is a very quick check."""
    not_three_decimals = rf"-?[0-9]+[{mark}]([0-9][0-9]?|[0-9]{{4,}})"  # Three digits could be thousands.
    return any(re.fullmatch(not_three_decimals, text) for text in cells[:20].to_pylist())


def _plain_numbers(cells: Cells) -> Numbers | None:
    """A fast path for the usual column, which Arrow's own cast can read. None for any other."""
    with suppress(pa.ArrowInvalid):
        return typed_numbers(pc.cast(cells, pa.float64()))
    with suppress(pa.ArrowInvalid):
        return typed_numbers(pc.cast(pc.if_else(pa.array(is_missing(cells)), "nan", cells), pa.float64()))
    return None


def _without_symbols(cells: Cells) -> Cells:
    """Without currency and percent signs, and with a plain minus."""
    cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^([^-]+)-$", r"-\1\2")  # (3) and 3- are negative.
    return pc.replace_substring_regex(cells, r"^([+-]?)[$€£¥] ?| ?[%$€£¥]$", r"\1")
