"""Leaves out the rows of a sheet or a delimited file that are not data: totals, and repeats of the header."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow.compute as pc

from netkiln.protocol.tensors import Array
from netkiln_core.formats.tables.table import Table, cells
from netkiln_core.formats.tables.times import share_of_times
from netkiln_core.formats.tables.values import DECIMAL_MARKS, as_mask, is_missing, matches, not_numbers, numbers

_TOTAL_LABEL = (
    r"(?i)^\s*((grand |sub-?)?total(s|e|es)?|sum|summe|gesamt(summe)?|totaal|suma|итого|всего|合计|合計|average|mean)"
    r"( \(.*\))?:?\s*$"
)
MAX_TRAILING_TOTALS = 3  # A table may end with several, such as a total and then an average.
_LABEL_COLUMNS = 3  # A label such as Total is looked for in so many columns from the left.
_SAMPLE_ROWS = 200
# A row of sums without a label must add up at least so many values, since 1, 2, 3 and then 6 may well be data.
_MIN_SUMMED_VALUES = 5

EarlierBlocks = Callable[[], Iterable[Table] | None]
"""Gives the blocks before the current one. It gives None if rows of data follow, since sums only come at the end."""


def only_data_rows(table: Table, first_block: Table | None = None, earlier_blocks: EarlierBlocks = lambda: ()) -> Table:
    """`table` is a whole file, or one block of the file that starts with `first_block`."""
    if not len(table):
        return table
    has_label = has_total_label(table)
    repeats_header = _repeats_header(table)
    is_total = np.zeros(len(table), bool)
    if has_label.any():
        is_total[has_label] = _cannot_be_data(table.without(~has_label), table if first_block is None else first_block)

    # The last rows may be totals even if they look like data. Only adding up the rows above them can tell.
    trailing_start = _start_of_trailing_totals(table, has_label, is_whole_file=first_block is None)
    undecided_rows = [row for row in range(trailing_start, len(table)) if not is_total[row]]
    blocks_above = earlier_blocks() if undecided_rows else None
    if blocks_above is not None:
        sums = _ColumnSums(len(table.names))
        for block in blocks_above:
            sums.add(block)
        is_trailing = np.arange(len(table)) >= trailing_start
        sums.add(table.without(is_total | repeats_header | is_trailing))
        for row in undecided_rows:
            one_row = table.rows(row, row + 1)
            is_total[row] = sums.match_labelled(one_row) if has_label[row] else sums.match_unlabelled(one_row)
        if has_label[-1] and not is_total[-1] and has_label.sum() == 1:
            table.findings.add(
                "TOTALS_ROW",
                f"The last row of {table.name} is labelled like a total, but does not add up, so it was read as data.",
            )

    if not (is_total | repeats_header).any():
        return table
    kept = table.without(is_total | repeats_header)
    if is_total.any():
        kept.findings.add("TOTALS_ROW", f"A row of totals in {table.name} is left out.", int(is_total.sum()))
    if repeats_header.any():
        message = f"A repeat of the header in {table.name} is left out."
        kept.findings.add("REPEATED_HEADER", message, int(repeats_header.sum()))
    return kept


def has_total_label(table: Table) -> Array:
    """A mask of the rows whose first cell with anything in it is a word such as Total."""
    has_label = np.zeros(len(table), bool)
    if len(table.names) < 2:
        return has_label
    is_blank_so_far = np.ones(len(table), bool)
    for name in table.names[:_LABEL_COLUMNS]:
        if not is_blank_so_far.any():
            break
        has_label |= is_blank_so_far & matches(table[name], _TOTAL_LABEL)
        is_blank_so_far &= as_mask(pc.equal(table[name], ""))
    return has_label


def _repeats_header(table: Table) -> Array:
    if not table.has_header or len(table.names) < 2:
        return np.zeros(len(table), bool)
    repeats = np.ones(len(table), bool)
    for name in table.names:
        if not repeats.any():
            break
        repeats &= as_mask(pc.equal(table[name], name))
    return repeats


def _cannot_be_data(labelled: Table, first_block: Table) -> Array:
    """A mask of the `labelled` rows that are surely totals.

    Besides its label, such a row holds only numbers. It also differs from the file's usual rows: its label stands in a
    column of numbers or dates, or it leaves a column of text or dates blank.
    """
    sample = first_block.rows(0, _SAMPLE_ROWS)
    sample = sample.without(has_total_label(sample))
    if not len(sample):
        return np.zeros(len(labelled), bool)

    has_number = np.zeros(len(labelled), bool)
    has_other_words = np.zeros(len(labelled), bool)
    differs_from_data = np.zeros(len(labelled), bool)
    for name in labelled.names:
        is_blank = is_missing(labelled[name])
        is_label = matches(labelled[name], _TOTAL_LABEL)
        is_word = not_numbers(labelled[name])
        has_number |= ~is_blank & ~is_word
        has_other_words |= is_word & ~is_label

        is_present = ~is_missing(sample[name])
        if is_present.mean() < 0.9:  # A column with many gaps says nothing about what a row of data must have.
            continue
        holds_numbers = not_numbers(sample[name])[is_present].mean() < 0.1
        if holds_numbers or share_of_times(sample[name], name) >= 0.9:
            differs_from_data |= is_label
        if not holds_numbers:
            differs_from_data |= is_blank
    return np.asarray(has_number & ~has_other_words & differs_from_data)


def _start_of_trailing_totals(table: Table, has_label: Array, is_whole_file: bool) -> int:
    """The first of the last rows that may be totals. It is the table's length if none may be."""
    start = len(table)
    earliest = max(0, len(table) - MAX_TRAILING_TOTALS)
    while start > earliest and has_label[start - 1]:
        start -= 1
    has_enough_rows = not is_whole_file or len(table) > _MIN_SUMMED_VALUES
    if start == len(table) and has_enough_rows and _last_row_could_be_sums(table):
        return start - 1
    return start


def _last_row_could_be_sums(table: Table) -> bool:
    """A sum is at least that of the few rows above it. This rules out nearly every table without adding it all up."""
    has_positive_sum = False
    for column in table.columns:
        tail = cells(column[-_MIN_SUMMED_VALUES - 1 :])
        if not tail[-1].as_py():
            continue
        by_mark = [numbers(tail, mark).values for mark in DECIMAL_MARKS]
        if all(np.isnan(values[-1]) for values in by_mark):
            return False
        if any((values < 0).any() for values in by_mark):
            continue  # With negative values, a sum may be of any size.
        if not any(values[-1] >= np.nansum(values[:-1]) * (1 - 1e-6) for values in by_mark):
            return False
        has_positive_sum |= any(values[-1] > 0 for values in by_mark)
    return has_positive_sum


class _ColumnSums:
    """The decimal mark has not been decided yet, so each column is added up with both. Arrays are [marks, columns]."""

    def __init__(self, column_count: int) -> None:
        shape = (len(DECIMAL_MARKS), column_count)
        self._sums = np.zeros(shape)
        self._counts = np.zeros(shape)
        self._nonzero_counts = np.zeros(shape)

    def add(self, block: Table) -> None:
        values = _numbers_by_mark(block)
        self._sums += np.nansum(values, axis=2)
        self._counts += (~np.isnan(values)).sum(axis=2)
        self._nonzero_counts += (np.abs(values) > 0).sum(axis=2)

    def match_labelled(self, row: Table) -> bool:
        """Whether any number in the row is about its column's sum, or its mean if the label says so."""
        values = _numbers_by_mark(row)[..., 0]
        is_average = any(matches(row[name], "(?i)average|mean")[0] for name in row.names[:_LABEL_COLUMNS])
        if is_average:
            is_match = np.isclose(values, self._sums / self._counts.clip(1), rtol=1e-3)
        else:
            is_match = self._equal_sums(values) | np.isclose(values, self._sums, rtol=1e-3)
        return bool((is_match & (self._nonzero_counts >= 2)).any())

    def match_unlabelled(self, row: Table) -> bool:
        """Whether every number in the row is its column's sum."""
        values = _numbers_by_mark(row)[..., 0]
        is_sum = self._equal_sums(values)
        has_number = ~np.isnan(values).all(axis=0)
        all_are_sums = is_sum[:, has_number].any(axis=0).all()
        one_sums_many_values = (is_sum & (self._nonzero_counts >= _MIN_SUMMED_VALUES)).any()
        return bool(all_are_sums and one_sums_many_values)

    def _equal_sums(self, values: Array) -> Array:
        return np.isclose(values, self._sums, rtol=1e-6, atol=0.005)  # A sum may be rounded to two decimals.


def _numbers_by_mark(table: Table) -> Array:
    """The table's numbers with each decimal mark, as [marks, columns, rows]."""
    return np.array([[numbers(table[name], mark).values for name in table.names] for mark in DECIMAL_MARKS])
