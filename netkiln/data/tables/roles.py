"""What kind of thing each column holds."""

import re

import numpy as np
import pyarrow.compute as pc

from netkiln.data.tables.table import Cells, Table, is_binary, is_mixed, is_nested, text_part
from netkiln.data.tables.times import share_of_times
from netkiln.data.tables.values import count_marks, is_missing, not_numbers, numbers
from netkiln.v1.datasets_pb2 import Column

_KEY_NAME = r"(?i:(^|[ _.-])id$)|[a-z]I[dD]$"
_ID_NAME = re.compile(rf"(?i:^(no|nr|index|idx|row|uuid|unnamed: 0|__index_level_0__)$)|{_KEY_NAME}")
# A few cells that are not numbers make mistakes in a column of numbers, not a column of something else.
_MOSTLY = 0.9
MAX_LISTED = 5


def describe_column(table: Table, name: str) -> Column:
    if is_nested(stored := table.column(name)) or is_binary(stored):
        return Column(name=name, role="id", distinct=len(stored), missing=stored.null_count)
    cells = table[name]
    present = cells.filter(~is_missing(cells))
    distinct = pc.unique(present)
    column = Column(name=name, distinct=len(distinct), missing=len(cells) - len(present))
    column.examples.extend(text[:80] for text in distinct[:MAX_LISTED].to_pylist())
    column.role = _role(name, present, len(distinct))
    # pandas and R save their row numbers in a first column without a name.
    if table.has_header and name == "1" == table.names[0] and len(distinct) == len(cells) and "2" not in table.names:
        column.role = "id"
    if column.role != "text" and len(distinct):
        parsed = numbers(distinct, _likely_mark(table, name, distinct))
        column.whole = not parsed.bad.all() and bool((np.nan_to_num(parsed.values) % 1 == 0).all())
    return column


def _likely_mark(table: Table, name: str, distinct: Cells) -> str:
    if is_mixed(table.column(name)) or text_part(table.column(name)[:0]) is None:  # Typed numbers show with a point.
        return "."
    proofs = count_marks(distinct[:5000]).proofs
    return max(proofs, key=lambda mark: (proofs[mark], mark == table.usual_mark))


def _role(name: str, present: Cells, distinct: int) -> str:
    if not len(present):
        return "category"
    if _ID_NAME.search(name) and distinct > max(1, 0.95 * len(present)):
        return "id"
    if re.search(_KEY_NAME, name):  # Such as store_id, whose size means nothing.
        return "category"
    if share_of_times(present, name) >= _MOSTLY:
        return "date"
    sample = present[:: max(1, len(present) // 5000)]
    if 1 - not_numbers(sample).mean() >= _MOSTLY:
        codes = pc.any(pc.match_substring_regex(sample, r"^0\d+$")).as_py() and distinct < len(present) / 2
        return "category" if codes else "number"  # Such as 007.
    words = pc.mean(pc.count_substring_regex(sample, r"\s+|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")).as_py() + 1
    if words >= 3 and distinct > min(50, len(present) / 2):
        return "text"
    return "id" if distinct > max(20, 0.95 * len(present)) else "category"
