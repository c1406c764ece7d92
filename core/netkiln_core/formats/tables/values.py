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
# By decimal mark. Thousands may be parted by the other mark, a space or an apostrophe; in India, in twos.
_NUMBER = {
    ".": r"^[+-]?([1-9]\d{0,2}((,\d\d)+,\d{3}|([, ']\d{3})+)(\.\d*)?|(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)$",
    ",": r"^[+-]?([1-9]\d{0,2}([. ']\d{3})+(,\d*)?|(\d+,?\d*|,\d+)([eE][+-]?\d+)?)$",
}
_GROUPING = {".": "[, ']", ",": "[. ']"}


class Numbers(NamedTuple):
    values: Array
    """Float64, with NaN where the cell is missing, infinite or bad."""
    bad: Array
    """True where a cell is neither missing nor a number."""
    infinite: Array


class DecimalMarkCounts(NamedTuple):
    """What a column's cells say of its decimal mark."""

    proofs: dict[str, int]
    """By mark: the cells that are numbers only with it, as 2.5 is."""
    unclear: set[str]
    """The marks in cells that are numbers either way, as 3.125 is."""


def other_decimal_mark(mark: str) -> str:
    return "," if mark == "." else "."


def as_mask(array: Any) -> Array:
    return np.asarray(array.to_numpy(zero_copy_only=False), bool)


def matches(cells: Cells, pattern: str) -> Array:
    return as_mask(pc.match_substring_regex(cells, pattern))


def is_missing(cells: Cells) -> Array:
    return as_mask(pc.is_in(pc.utf8_lower(cells), _MISSING))


def typed_numbers(array: Any) -> Numbers:
    values = np.array(array.to_numpy(zero_copy_only=False), float)
    values[infinite := np.isinf(values)] = np.nan
    return Numbers(values, np.zeros(len(values), bool), infinite)


def numbers(cells: Cells, mark: str) -> Numbers:
    """Each cell is read by itself, with `mark` as the decimal mark."""
    if mark == "." and (plain := _plain_numbers(cells)):
        return plain
    bare = _without_symbols(cells)
    fits, infinite = matches(bare, _NUMBER[mark]), matches(bare, _INFINITE)
    digits = pc.replace_substring(pc.replace_substring_regex(bare, _GROUPING[mark], ""), ",", ".")
    found = typed_numbers(pc.cast(pc.if_else(pa.array(fits), digits, "nan"), pa.float64()))
    return Numbers(found.values, ~(fits | infinite | is_missing(cells)), found.infinite | infinite)


def not_numbers(cells: Cells) -> Array:
    """True where a cell is neither missing nor a number with either decimal mark."""
    bad = numbers(cells, ".").bad
    return bad & numbers(cells, ",").bad if bad.any() else bad


def count_decimal_marks(cells: Cells) -> DecimalMarkCounts:
    if not len(marked := pc.unique(cells.filter(matches(cells, "[.,]")))):
        return DecimalMarkCounts(dict.fromkeys(DECIMAL_MARKS, 0), set())
    marked = _without_symbols(marked)
    with_point, with_comma = (matches(marked, _NUMBER[mark]) for mark in DECIMAL_MARKS)
    either = marked.filter(with_point & with_comma)
    proofs = {".": int((with_point & ~with_comma).sum()), ",": int((with_comma & ~with_point).sum())}
    return DecimalMarkCounts(
        proofs, {mark for mark in DECIMAL_MARKS if pc.any(pc.match_substring(either, mark)).as_py()}
    )


def starts_with_proof(cells: Cells, mark: str) -> bool:
    """Whether one of the first cells plainly has `mark` as its decimal mark. It is a very quick check."""
    return any(re.fullmatch(rf"-?[0-9]+[{mark}]([0-9][0-9]?|[0-9]{{4,}})", text) for text in cells[:20].to_pylist())


def _plain_numbers(cells: Cells) -> Numbers | None:
    """Most columns are plain, and this is many times quicker."""
    with suppress(pa.ArrowInvalid):
        return typed_numbers(pc.cast(cells, pa.float64()))
    with suppress(pa.ArrowInvalid):
        return typed_numbers(pc.cast(pc.if_else(pa.array(is_missing(cells)), "nan", cells), pa.float64()))
    return None


def _without_symbols(cells: Cells) -> Cells:
    """Without currency and percent signs, and with a plain minus."""
    cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^([^-]+)-$", r"-\1\2")  # Accountants' negatives.
    return pc.replace_substring_regex(cells, r"^([+-]?)[$€£¥] ?| ?[%$€£¥]$", r"\1")
