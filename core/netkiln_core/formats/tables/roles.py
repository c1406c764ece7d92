"""Describes a column, and infers its role: number, date, text, category, id, media or list."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netkiln.files.folders import is_media_name
from netkiln.v1.datasets_pb2 import Column
from netkiln_core.formats.column_names import is_named_as_id, is_named_as_key
from netkiln_core.formats.tables.column_values import ColumnValues
from netkiln_core.formats.tables.table import Cells, Table, is_binary, is_nested, is_stored_as_text
from netkiln_core.formats.tables.times import share_of_times_in
from netkiln_core.formats.tables.values import count_decimal_marks, is_missing, matches, not_numbers, numbers

# A column is one of numbers if this share of its cells are; the rest are then mistakes. Likewise for dates and media.
_MIN_SHARE = 0.9
_MIN_DISTINCT_SHARE_OF_IDS = 0.95
_MAX_EXAMPLES = 5
_SAMPLE_VALUES = 1000
_SAMPLE_CELLS = 5000
_NUMBER_WITH_UNIT = r"^[+-]?\d+([.,]\d+)? ?[^\d\s]{1,8}$"
_LEADING_ZERO = r"^0\d+$"
# In scripts that are written without spaces, each character counts as a word.
_WORD_BREAK = r"\s+|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"


def describe_column(table: Table, name: str) -> Column:
    summary = ColumnSummary(table, name, ColumnValues())
    summary.add(table)
    return summary.describe(len(table), table.default_decimal_mark)


class ColumnSummary:
    """Gathers one column from the blocks of a table, and then describes it."""

    def __init__(self, first_block: Table, name: str, values: ColumnValues) -> None:
        self._name = name
        self._values = values
        self._role_by_type = _role_of_lists_or_bytes(first_block.column(name))
        self._is_unnamed_first_column = _is_unnamed_first_column(first_block, name)
        self._is_stored_as_text = True
        self._null_count = 0

    def add(self, block: Table) -> None:
        stored = block.column(self._name)
        self._null_count += stored.null_count
        self._is_stored_as_text &= is_stored_as_text(stored)
        if not self._role_by_type:
            cells = block[self._name]
            self._values.add(cells.filter(~is_missing(cells)))

    def describe(self, rows: int, default_decimal_mark: str) -> Column:
        name, values = self._name, self._values
        if self._role_by_type:
            return Column(name=name, role=self._role_by_type, distinct=rows, missing=self._null_count)

        column = Column(name=name, distinct=values.count_distinct(), missing=rows - len(values))
        first_distinct = values.first_distinct(min(_SAMPLE_CELLS, column.distinct))
        column.examples.extend(text[:80] for text in first_distinct[:_MAX_EXAMPLES].to_pylist())
        if self._is_unnamed_first_column and column.distinct == rows:
            column.role = "id"  # pandas and R save their row numbers there.
        else:
            column.role = _infer_role(name, values, column.distinct)
        if not column.distinct:
            return column

        if column.role != "text":
            # Typed numbers are turned into text with a point.
            mark = _likely_decimal_mark(first_distinct, default_decimal_mark) if self._is_stored_as_text else "."
            column.whole = _has_only_whole_numbers(values, mark)
        sample = first_distinct[:_SAMPLE_VALUES]
        column.number_share = float(np.mean(~not_numbers(sample) | matches(sample, _NUMBER_WITH_UNIT)))
        column.several_labels = _multilabel_example(sample.to_pylist(), column.role)[:80]
        return column


def _has_only_whole_numbers(values: ColumnValues, decimal_mark: str) -> bool:
    """Whether it has numbers, and none of them has a fraction. It may have words too."""
    has_numbers = False
    for distinct in values.distinct_by_piece():
        parsed = numbers(distinct, decimal_mark)
        if (np.nan_to_num(parsed.values) % 1).any():
            return False
        has_numbers |= not parsed.bad.all()
    return has_numbers


def _is_unnamed_first_column(table: Table, name: str) -> bool:
    """A column without a name is called by its position, so the first is "1"."""
    are_all_numbered = "2" in table.names
    return table.has_header and name == "1" and table.names[0] == "1" and not are_all_numbered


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


def _multilabel_example(values: list[str], role: str) -> str:
    """A value such as "joy;anger", if the column seems to hold several labels in a cell. Otherwise empty."""
    for value in values:
        if re.fullmatch(r"""\[["'0-9].*,.*\]""", value):  # A list as Python or JSON writes it.
            return value
    for separator in ";|,":
        parts_by_value = {
            value: [part.strip() for part in value.split(separator)] for value in values if separator in value
        }
        part_counts = set(map(len, parts_by_value.values()))
        are_decimals = role == "number" and part_counts == {2}  # Such as 3,5.
        if len(parts_by_value) < 2 or are_decimals:
            continue
        labels = {part for parts in parts_by_value.values() for part in parts}
        single_values = set(values) - set(parts_by_value)
        also_occur_alone = len(labels & single_values) >= 0.8 * len(labels)
        recur_in_many_combinations = len(part_counts) > 1 and len(labels) < len(parts_by_value) / 2
        if also_occur_alone or recur_in_many_combinations:
            return max(parts_by_value, key=len)
    return ""


def _likely_decimal_mark(distinct: Cells, default: str) -> str:
    proofs = count_decimal_marks(distinct).proofs
    if proofs["."] == proofs[","]:
        return default
    return "." if proofs["."] > proofs[","] else ","


def _infer_role(name: str, present: ColumnValues, distinct_count: int) -> str:
    if not len(present):
        return "category"
    sample = present.sample(_SAMPLE_CELLS)
    paths = [text.partition("?")[0] for text in sample[:200].to_pylist()]  # A URL's query follows its path.
    if np.mean([is_media_name(path) for path in paths]) >= _MIN_SHARE:
        return "media"

    nearly_all_differ = distinct_count > _MIN_DISTINCT_SHARE_OF_IDS * len(present)
    if is_named_as_id(name) and nearly_all_differ and distinct_count > 1:
        return "id"
    if is_named_as_key(name):  # Such as a repeating store_id, whose size means nothing.
        return "category"
    if share_of_times_in(present, name) >= _MIN_SHARE:
        return "date"
    if 1 - not_numbers(sample).mean() >= _MIN_SHARE:
        are_codes = matches(sample, _LEADING_ZERO).any() and distinct_count < len(present) / 2  # Such as 007.
        return "category" if are_codes else "number"

    mean_words = pc.mean(pc.count_substring_regex(sample, _WORD_BREAK)).as_py() + 1
    if mean_words >= 3 and distinct_count > min(50, len(present) / 2):
        return "text"
    return "id" if nearly_all_differ and distinct_count > 20 else "category"
