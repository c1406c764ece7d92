"""Parses a column as numbers, times or labels, by its `ColumnReading`. No cell affects how another is read.

One rule holds for every format: an empty cell, a null, NaN and infinity are all missing, and become NaN.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netkiln.errors import refuse_bad_rows
from netkiln.protocol.tensors import Array
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.tables.date_formats import DAY_FIRST, is_ambiguous, looks_like_time
from netkiln_core.formats.tables.table import Cells, Table, cells, is_mixed, is_number
from netkiln_core.formats.tables.times import Times, times, typed_times
from netkiln_core.formats.tables.values import (
    Numbers,
    as_mask,
    is_missing,
    not_numbers,
    numbers,
    other_decimal_mark,
    typed_numbers,
)

Errors = dict[int, str]  # By row.


class NumberColumn(NamedTuple):
    values: Array
    errors: Errors


class TimeColumn(NamedTuple):
    times: Times
    errors: Errors


def warn_of_rows(table: Table, name: str, flagged: Array, reason: str, message: str, quoted: bool = True) -> None:
    """Adds a finding about the cells in the mask `flagged`, if there are any. With `quoted`, it shows the first."""
    if table.faults:  # Rows with faults are placeholders, and already have an error.
        flagged = flagged & ~np.isin(np.arange(len(table)), list(table.faults))
    if flagged.any():
        example = cells(table.column(name).slice(flagged.argmax(), 1))[0].as_py() if quoted else ""
        table.findings.add(reason, message, int(flagged.sum()), example)


def warn_of_spellings(table: Table, name: str, spellings: Mapping[str, str]) -> None:
    """`spellings` maps each variant of a value to the spelling that it is merged into."""
    if spellings:
        other, usual = next(iter(spellings.items()))
        message = (
            f"Spellings in {name!r} that hardly differ count as one value, such as {other[:80]!r} and {usual[:80]!r}."
        )
        table.findings.add("SPELLINGS_MERGED", message)


def flagged_cells(table: Table, name: str, flagged: Array) -> dict[int, str]:
    """By row: the text of each cell in the mask `flagged`, cut to a length that suits a message."""
    rows = np.flatnonzero(flagged)
    texts = cells(table.column(name).take(rows)).to_pylist() if len(rows) else []
    return {row: text[:80] for row, text in zip(rows.tolist(), texts, strict=True)}


def read_numbers(table: Table, name: str) -> NumberColumn:
    key = (name, "numbers")
    if key not in table.cache:
        table.cache[key] = _read_numbers(table, name)
    column: NumberColumn = table.cache[key]
    return column


def _read_numbers(table: Table, name: str) -> NumberColumn:
    mark = table.reading(name).decimal_mark or table.default_decimal_mark
    parsed = _parse_numbers(table, name, mark)
    warn_of_rows(table, name, parsed.infinite, "INFINITE_VALUE", f"An infinite value in {name!r} counts as missing.")
    bad_cells = flagged_cells(table, name, parsed.bad)
    if not bad_cells:
        return NumberColumn(parsed.values, {})

    errors = {}
    fits_other_mark = ~not_numbers(table[name].filter(parsed.bad))
    for (row, text), fits in zip(bad_cells.items(), fits_other_mark, strict=True):
        detail = f" with {mark!r} as its decimal mark, which the column has" if fits else ""
        errors[row] = f"{text!r} in {name!r} is not a number{detail}."
    return NumberColumn(parsed.values, errors)


def _parse_numbers(table: Table, name: str, mark: str) -> Numbers:
    column = table.column(name)
    if is_number(column):
        return typed_numbers(column)
    if pa.types.is_decimal(column.type):
        return numbers(cells(column), ".")  # Arrow's own cast does not always give the nearest float.
    if not is_mixed(column):
        return _numbers_from_text(table, name, table[name], mark)

    is_typed = as_mask(column.field("number").is_valid())
    typed = typed_numbers(column.field("number"))
    if is_typed.all() or not pc.any(pc.not_equal(column.field("text"), "")).as_py():
        return typed
    from_text = _numbers_from_text(table, name, pc.if_else(is_typed, "", table[name]), mark)
    return _where(is_typed, typed, from_text)


def _numbers_from_text(table: Table, name: str, text: Cells, mark: str) -> Numbers:
    """In rows that were sent separately, a cell that only fits the other decimal mark is read with that mark.

    In a file it is an error, since `readings.Evidence` has already chosen the mark for the whole file.
    """
    parsed = numbers(text, mark)
    if not table.as_rows or not parsed.bad.any():
        return parsed
    other_mark = other_decimal_mark(mark)
    with_other_mark = numbers(text, other_mark)
    needs_other_mark = parsed.bad & ~with_other_mark.bad
    message = f"A number in {name!r} has {other_mark!r} as its decimal mark, where {mark!r} is expected."
    warn_of_rows(table, name, needs_other_mark, "OTHER_DECIMAL_MARK", message)
    return _where(needs_other_mark, with_other_mark, parsed)


def _where(condition: Array, if_true: Numbers, if_false: Numbers) -> Numbers:
    return Numbers(
        values=np.where(condition, if_true.values, if_false.values),
        bad=np.where(condition, if_true.bad, if_false.bad),
        infinite=np.where(condition, if_true.infinite, if_false.infinite),
    )


def read_times(table: Table, name: str) -> TimeColumn:
    key = (name, "times")
    if key not in table.cache:
        table.cache[key] = _read_times(table, name)
    column: TimeColumn = table.cache[key]
    return column


def _read_times(table: Table, name: str) -> TimeColumn:
    column = table.column(name)
    order = table.reading(name).date_order
    is_typed = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    parsed = typed_times(column) if is_typed else times(table[name], order)
    bad_cells = flagged_cells(table, name, parsed.bad)
    reasons = {text: _why_not_a_date(text, order) for text in set(bad_cells.values())}
    return TimeColumn(parsed, {row: f"{text!r} in {name!r} {reasons[text]}" for row, text in bad_cells.items()})


def _why_not_a_date(text: str, order: str) -> str:
    if not order and is_ambiguous(text):
        return "could have the day or the month first. Write dates as 2024-01-31."
    if order and looks_like_time(text) and not times(cells([text]), "").bad[0]:
        first = "day" if order == DAY_FIRST else "month"
        return f"does not have the {first} first, as the column's dates do. Write dates as 2024-01-31."
    return "is not a date."


def number_column(table: Table, name: str) -> Array:
    """NaN where a value is missing. A bad cell fails the whole table."""
    values, errors = read_numbers(table, name)
    refuse_bad_rows(table.name, errors)
    return values


def number_rows(
    table: Table, names: Sequence[str], dtype: Any = np.float32, gaps: bool = False
) -> tuple[Array, Errors]:
    """The columns as a [rows, columns] tensor. A missing value is NaN if `gaps` are allowed, and else its row's error.

    A row with an error gets the values of a good row, so that the whole tensor is safe to run a model on.
    """
    stacked = _stack_typed_columns([table.column(name) for name in names])
    if stacked is not None:
        return stacked, {}

    values = np.empty((len(names), len(table)), np.float32 if dtype == np.float32 else float)
    errors: Errors = {}
    for name, column_values in zip(names, values, strict=True):
        parsed = read_numbers(table, name)
        with np.errstate(over="ignore"):  # What float32 cannot hold becomes infinite, and is refused below.
            column_values[:] = parsed.values
        is_unusable = np.isinf(column_values) if gaps else ~np.isfinite(column_values)
        unusable = flagged_cells(table, name, is_unusable)
        column_errors = {row: f"{text!r} in {name!r} is not a number." for row, text in unusable.items()}
        column_errors.update(parsed.errors)
        errors = column_errors | errors  # A row keeps the error of its first bad column.
        if gaps:
            missing = np.isnan(column_values)
            missing[list(parsed.errors)] = False
            message = f"A missing value in {name!r} reaches the model as NaN, which not every model copes with."
            warn_of_rows(table, name, missing, "MISSING_VALUE", message, quoted=False)
    good_row = next((row for row in range(len(table)) if row not in errors), None)
    values[:, list(errors)] = 0 if good_row is None else values[:, good_row, None]
    return values.T, errors


def _stack_typed_columns(columns: Sequence[Any]) -> Array | None:
    """A fast path for columns of one numeric type whose values are all finite. None for any others."""
    have_one_type = len({column.type for column in columns}) == 1
    if not have_one_type or not is_number(columns[0]) or any(column.null_count for column in columns):
        return None
    arrays = [column.to_numpy() for column in columns]
    row_count = len(arrays[0])
    # The padding keeps the stride off a power of two, at which transposing would miss the cache at every step.
    padded = np.empty((len(arrays), row_count + 72), arrays[0].dtype)
    rows = np.ascontiguousarray(np.stack(arrays, out=padded[:, :row_count]).T)
    return rows if rows.dtype.kind != "f" or np.isfinite(rows).all() else None


def label_column(column: Cells, name: str) -> tuple[Labels, Array]:
    """The labels, and a mask of the rows that have one. A word such as None is a label, except among numbers."""
    if not_numbers(pc.unique(column)).any():
        is_absent = as_mask(pc.equal(column, ""))
    else:
        is_absent = is_missing(column) | numbers(column, ".").infinite
    encoded = pc.dictionary_encode(column.filter(~is_absent))
    distinct = Labels.of(np.array(encoded.dictionary.to_pylist(), object), repr(name))
    return Labels(distinct.classes, distinct.codes[encoded.indices.to_numpy()]), ~is_absent
