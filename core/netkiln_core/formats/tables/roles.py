"""What kind of thing each column holds."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netkiln.files.folders import is_media_name
from netkiln.v1.datasets_pb2 import Column
from netkiln_core.formats.column_names import is_named_as_id, is_named_as_key
from netkiln_core.formats.tables.table import Cells, Table, is_binary, is_nested, is_stored_as_text
from netkiln_core.formats.tables.times import share_of_times
from netkiln_core.formats.tables.values import count_decimal_marks, is_missing, matches, not_numbers, numbers

# A few cells that are not numbers make mistakes in a column of numbers, not a column of something else.
_MIN_SHARE = 0.9
_MAX_EXAMPLES = 5
_SAMPLE_VALUES = 1000
_WITH_UNIT = r"^[+-]?\d+([.,]\d+)? ?[^\d\s]{1,8}$"


def describe_column(table: Table, name: str) -> Column:
    if role := _role_of_lists_or_bytes(stored := table.column(name)):
        return Column(name=name, role=role, distinct=len(stored), missing=stored.null_count)
    cells = table[name]
    present = cells.filter(~is_missing(cells))
    distinct = pc.unique(present)
    column = Column(name=name, distinct=len(distinct), missing=len(cells) - len(present))
    column.examples.extend(text[:80] for text in distinct[:_MAX_EXAMPLES].to_pylist())
    column.role = _role(name, present, len(distinct))
    # pandas and R save their row numbers in a first column without a name.
    if table.has_header and name == "1" == table.names[0] and len(distinct) == len(cells) and "2" not in table.names:
        column.role = "id"
    if column.role != "text" and len(distinct):
        parsed = numbers(distinct, _likely_mark(table, name, distinct))
        column.whole = not parsed.bad.all() and bool((np.nan_to_num(parsed.values) % 1 == 0).all())
    if len(sample := distinct[:_SAMPLE_VALUES]):
        column.number_share = float(np.mean(~not_numbers(sample) | matches(sample, _WITH_UNIT)))
        column.several_labels = _several_labels(sample.to_pylist(), column.role)[:80]
    return column


def _role_of_lists_or_bytes(stored: Any) -> str:
    """For a column of lists or of bytes. Empty for any other, and for bytes that are text."""
    if is_nested(stored):
        return "media" if pa.types.is_struct(stored.type) and "bytes" in stored.type.names else "list"
    try:
        if is_binary(stored):
            stored[:_SAMPLE_VALUES].cast(pa.large_string())
    except pa.ArrowInvalid:
        return "media"
    return ""


def _several_labels(values: list[str], role: str) -> str:
    """A value such as "joy;anger", if such values are made of labels that also occur alone or with others."""
    if lists := [value for value in values if re.fullmatch(r"""\[["'0-9].*,.*\]""", value)]:
        return lists[0]
    for separator in ";|,":
        joined = {value: [part.strip() for part in value.split(separator)] for value in values if separator in value}
        lengths = set(map(len, joined.values()))
        if len(joined) < 2 or (role == "number" and lengths == {2}):  # 3,5 is a number.
            continue
        alone, parts = set(values) - set(joined), {part for own in joined.values() for part in own}
        if len(parts & alone) >= 0.8 * len(parts) or (len(lengths) > 1 and 2 * len(parts) < len(joined)):
            return max(joined, key=len)
    return ""


def _likely_mark(table: Table, name: str, distinct: Cells) -> str:
    if not is_stored_as_text(table.column(name)):  # Typed numbers show with a point.
        return "."
    proofs = count_decimal_marks(distinct[:5000]).proofs
    return max(proofs, key=lambda mark: (proofs[mark], mark == table.default_decimal_mark))


def _role(name: str, present: Cells, distinct: int) -> str:
    if not len(present):
        return "category"
    sample = present[:: max(1, len(present) // 5000)]
    if np.mean([is_media_name(text.partition("?")[0]) for text in sample[:200].to_pylist()]) >= _MIN_SHARE:
        return "media"
    if is_named_as_id(name) and distinct > max(1, 0.95 * len(present)):
        return "id"
    if is_named_as_key(name):  # Such as store_id, whose size means nothing.
        return "category"
    if share_of_times(present, name) >= _MIN_SHARE:
        return "date"
    if 1 - not_numbers(sample).mean() >= _MIN_SHARE:
        codes = pc.any(pc.match_substring_regex(sample, r"^0\d+$")).as_py() and distinct < len(present) / 2
        return "category" if codes else "number"  # Such as 007.
    words = pc.mean(pc.count_substring_regex(sample, r"\s+|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")).as_py() + 1
    if words >= 3 and distinct > min(50, len(present) / 2):
        return "text"
    return "id" if distinct > max(20, 0.95 * len(present)) else "category"
