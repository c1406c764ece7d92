"""Leaves out the rows of a sheet or a delimited file that are not data: totals, and repeats of the header."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow.compute as pc

from netkiln.protocol.tensors import Array
from netkiln_core.formats.tables.table import Table, cells
from netkiln_core.formats.tables.times import share_of_times
from netkiln_core.formats.tables.values import DECIMAL_MARKS, as_mask, is_missing, matches, not_numbers, numbers

_LABEL = (
    r"(?i)^\s*((grand |sub-?)?total(s|e|es)?|sum|summe|gesamt(summe)?|totaal|suma|итого|всего|合计|合計|average|mean)"
    r"( \(.*\))?:?\s*$"
)
MAX_TRAILING_TOTALS = 3  # Such as a total and then an average.
_LABEL_COLUMNS, _PROFILE_ROWS = 3, 200
# A row of sums without a label must add up so many values, since 1, 2, 3 and then 6 may well be data.
_MIN_SUMMED_VALUES = 5

EarlierBlocks = Callable[[], Iterable[Table] | None]
"""Gives the file's rows before a block, or None if rows of data follow that block."""


def only_data_rows(table: Table, head: Table | None = None, earlier: EarlierBlocks = lambda: ()) -> Table:
    """`table` is a whole file, or one block of the file that starts with `head`."""
    if not len(table):
        return table
    labelled, repeats_header = has_total_label(table), _repeats_header(table)
    totals = np.zeros(len(table), bool)
    if labelled.any():
        totals[labelled] = _cannot_be_data(table.without(~labelled), table if head is None else head)

    # The last rows may also be data that happens to be called Total. Only their numbers can tell.
    first_last = len(table)
    while first_last > max(0, len(table) - MAX_TRAILING_TOTALS) and labelled[first_last - 1]:
        first_last -= 1
    has_enough_rows = head is not None or len(table) > _MIN_SUMMED_VALUES
    if first_last == len(table) and has_enough_rows and _could_be_sums(table):
        first_last -= 1
    doubtful = [row for row in range(first_last, len(table)) if not totals[row]]
    if doubtful and (before := earlier()) is not None:
        above = table.without(totals | repeats_header | (np.arange(len(table)) >= first_last))
        sums = _Sums(len(table.names))
        for block in before:
            sums.add(block)
        sums.add(above)
        totals[doubtful] = [sums.are_in(table.rows(row, row + 1), bool(labelled[row])) for row in doubtful]
        if labelled[-1] and not totals[-1] and labelled.sum() == 1:
            table.findings.add(
                "TOTALS_ROW",
                f"The last row of {table.name} is labelled like a total, but does not add up, so it was read as data.",
            )

    if not (totals | repeats_header).any():
        return table
    kept = table.without(totals | repeats_header)
    if totals.any():
        kept.findings.add("TOTALS_ROW", f"A row of totals in {table.name} is left out.", int(totals.sum()))
    if repeats_header.any():
        message = f"A repeat of the header in {table.name} is left out."
        kept.findings.add("REPEATED_HEADER", message, int(repeats_header.sum()))
    return kept


def _repeats_header(table: Table) -> Array:
    repeats = np.full(len(table), table.has_header and len(table.names) > 1)
    for name in table.names:
        if not repeats.any():
            break
        repeats &= as_mask(pc.equal(table[name], name))
    return repeats


def has_total_label(table: Table) -> Array:
    """The rows whose first cell with anything in it is a word such as Total."""
    labelled, blank_so_far = np.zeros(len(table), bool), np.full(len(table), len(table.names) > 1)
    for name in table.names[:_LABEL_COLUMNS]:
        if not blank_so_far.any():
            break
        labelled |= blank_so_far & matches(table[name], _LABEL)
        blank_so_far &= as_mask(pc.equal(table[name], ""))
    return labelled


def _cannot_be_data(labelled: Table, head: Table) -> Array:
    """Besides its label, such a row has only numbers; and it lacks a date or a text that rows of data have."""
    usual = head.rows(0, _PROFILE_ROWS)
    usual = usual.without(has_total_label(usual))
    has_number, has_words, lacks_something = np.zeros((3, len(labelled)), bool)
    for name in labelled.names if len(usual) else ():
        blank, is_label = is_missing(labelled[name]), matches(labelled[name], _LABEL)
        is_word = not_numbers(labelled[name])
        has_number |= ~blank & ~is_word
        has_words |= is_word & ~is_label
        if (present := ~is_missing(usual[name])).mean() < 0.9:
            continue
        holds_numbers = not_numbers(usual[name])[present].mean() < 0.1
        if holds_numbers or share_of_times(usual[name], name) >= 0.9:
            lacks_something |= is_label
        if not holds_numbers:
            lacks_something |= blank
    return np.asarray(has_number & ~has_words & lacks_something)


def _could_be_sums(table: Table) -> bool:
    """A quick look at the last rows, which rules out nearly every table before all of it is added up."""
    exceeds_those_above = False
    for column in table.columns:
        tail = cells(column[-_MIN_SUMMED_VALUES - 1 :])
        if not tail[-1].as_py():
            continue
        by_mark = [numbers(tail, mark).values for mark in DECIMAL_MARKS]
        if all(np.isnan(values[-1]) for values in by_mark):
            return False
        if not any((values < 0).any() for values in by_mark):
            if not any(values[-1] >= np.nansum(values[:-1]) * (1 - 1e-6) for values in by_mark):
                return False
            exceeds_those_above |= any(values[-1] > 0 for values in by_mark)
    return exceeds_those_above


class _Sums:
    """Of each column under each decimal mark, since which is right has not been decided yet."""

    def __init__(self, width: int) -> None:
        self._sums, self._counts, self._nonzero = np.zeros((3, len(DECIMAL_MARKS), width))

    def add(self, block: Table) -> None:
        values = _under_each_mark(block)
        self._sums += np.nansum(values, axis=2)
        self._counts += (~np.isnan(values)).sum(axis=2)
        self._nonzero += (np.abs(values) > 0).sum(axis=2)

    def are_in(self, row: Table, labelled: bool) -> bool:
        values = _under_each_mark(row)[..., 0]
        is_sum = np.isclose(values, self._sums, rtol=1e-6, atol=0.005)
        if labelled:
            is_mean = np.isclose(values, self._sums / self._counts.clip(1), rtol=1e-3)
            is_about_sum = is_sum | np.isclose(values, self._sums, rtol=1e-3)
            is_average = any(matches(row[name], "(?i)average|mean")[0] for name in row.names[:_LABEL_COLUMNS])
            return bool(((is_mean if is_average else is_about_sum) & (self._nonzero >= 2)).any())
        filled = ~np.isnan(values).all(axis=0)
        return bool(is_sum[:, filled].any(axis=0).all() and (is_sum & (self._nonzero >= _MIN_SUMMED_VALUES)).any())


def _under_each_mark(table: Table) -> Array:
    """[marks, columns, rows]"""
    return np.array([[numbers(table[name], mark).values for name in table.names] for mark in DECIMAL_MARKS])
