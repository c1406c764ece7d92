"""Numbers and missing values, in their usual spellings."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netkiln.data.tables.table import Cells
from netkiln.tensors import Array

MISSING = frozenset(
    ["", "?", "-", "--", ".", "—", "na", "n/a", "n.a.", "#n/a", "nan", "nat", "<na>", "null", "none", "\\n"]
)
_MISSING = pa.array(sorted(MISSING))
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
# By whether the comma is the decimal mark. Thousands may be parted by the other mark, a space or an apostrophe.
_GROUPED = {
    False: r"^[+-]?([1-9]\d{0,2}([, ']\d{3})+(\.\d*)?|(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)$",
    True: r"^[+-]?([1-9]\d{0,2}([. ']\d{3})+(,\d*)?|(\d+,?\d*|,\d+)([eE][+-]?\d+)?)$",
}


class Parsed(NamedTuple):
    values: Array
    """Float64, with NaN where the cell is missing or bad."""
    bad: Array
    """True where a cell is neither missing nor of this type."""


def flags(array: Any) -> Array:
    return np.asarray(array.to_numpy(zero_copy_only=False), bool)


def is_missing(cells: Cells) -> Array:
    return flags(pc.is_in(pc.utf8_lower(cells), _MISSING))


def typed_numbers(array: Any) -> Parsed:
    values = np.array(array.to_numpy(zero_copy_only=False), float)
    values[bad := np.isinf(values)] = np.nan
    return Parsed(values, bad)


def numbers(cells: Cells, decimal_comma: bool = False) -> Parsed:
    """The decimal mark is the one that fits more of the column. `decimal_comma` settles a tie, such as 1,234."""
    if not decimal_comma:
        with suppress(pa.ArrowInvalid):  # Most columns are plain, and this is many times quicker.
            return typed_numbers(pc.cast(cells, pa.float64()))
    missing = is_missing(cells)
    fits = flags(pc.match_substring_regex(cells, _PLAIN))
    if decimal_comma or not (fits | missing).all():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
        cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^([^-]+)-$", r"-\1\2")  # Accountants' negatives.
        cells = pc.replace_substring_regex(cells, r"^([+-]?)[$€£¥] ?| ?[%$€£¥]$", r"\1")
        fitting = {comma: flags(pc.match_substring_regex(cells, pattern)) for comma, pattern in _GROUPED.items()}
        comma = max(fitting, key=lambda comma: (fitting[comma].sum(), comma == decimal_comma))
        cells = pc.replace_substring(pc.replace_substring_regex(cells, "[. ']" if comma else "[, ']", ""), ",", ".")
        fits = fitting[comma]
    values = np.array(pc.cast(pc.if_else(pa.array(fits), cells, "nan"), pa.float64()))
    values[np.isinf(values)] = np.nan
    return Parsed(values, np.isnan(values) & ~missing)
