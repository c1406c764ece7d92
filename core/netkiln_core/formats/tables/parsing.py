"""A column as numbers, times or labels, by its reading. No cell affects how another is read.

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


def note_rows(table: Table, name: str, flagged: Array, reason: str, message: str, quoted: bool = True) -> None:
    """Adds a finding about the `flagged` cells of a column, if there are any."""
    if table.faults:  # Those rows only hold a place.
        flagged = flagged & ~np.isin(np.arange(len(table)), list(table.faults))
    if flagged.any():
        example = cells(table.column(name).slice(flagged.argmax(), 1))[0].as_py() if quoted else ""
        table.findings.add(reason, message, int(flagged.sum()), example)


def note_spellings(table: Table, name: str, spellings: Mapping[str, str]) -> None:
    if spellings:
        other, usual = next(iter(spellings.items()))
        message = (
            f"Spellings in {name!r} that hardly differ count as one value, such as {other[:80]!r} and {usual[:80]!r}."
        )
        table.findings.add("SPELLINGS_MERGED", message)


def flagged_cells(table: Table, name: str, flagged: Array) -> dict[int, str]:
    """By row, cut to a length that suits a message."""
    rows = np.flatnonzero(flagged)
    texts = cells(table.column(name).take(rows)).to_pylist() if len(rows) else []
    return {row: text[:80] for row, text in zip(rows.tolist(), texts, strict=True)}


def read_numbers(table: Table, name: str) -> NumberColumn:
    if (found := table.cache.get((name, "numbers"))) is None:
        found = table.cache[name, "numbers"] = _read_numbers(table, name)
    return found


def _read_numbers(table: Table, name: str) -> NumberColumn:
    column, mark = table.column(name), table.reading(name).decimal_mark or table.default_decimal_mark
    if is_number(column):
        found = typed_numbers(column)
    elif pa.types.is_decimal(column.type):
        found = numbers(cells(column), ".")  # Arrow's own cast to float is not always the nearest one.
    elif is_mixed(column):
        is_typed = as_mask(column.field("number").is_valid())
        found = typed_numbers(column.field("number"))
        if not is_typed.all() and pc.any(pc.not_equal(column.field("text"), "")).as_py():
            found = _either(is_typed, found, _from_text(table, name, pc.if_else(is_typed, "", table[name]), mark))
    else:
        found = _from_text(table, name, table[name], mark)
    note_rows(table, name, found.infinite, "INFINITE_VALUE", f"An infinite value in {name!r} counts as missing.")
    errors = {
        row: f"{text!r} in {name!r} is not a number" for row, text in flagged_cells(table, name, found.bad).items()
    }
    fits_other = ~not_numbers(table[name].filter(found.bad)) if errors else ()
    for row, fits in zip(errors, fits_other, strict=True):
        errors[row] += f" with {mark!r} as its decimal mark, which the column has." if fits else "."
    return NumberColumn(found.values, errors)


def _from_text(table: Table, name: str, text: Cells, mark: str) -> Numbers:
    """A row that was sent as a row may prove the other mark for itself. In a file, that takes all the cells."""
    found = numbers(text, mark)
    if not (table.as_rows and found.bad.any()):
        return found
    otherwise = numbers(text, other_decimal_mark(mark))
    switched = found.bad & ~otherwise.bad
    message = f"A number in {name!r} has {other_decimal_mark(mark)!r} as its decimal mark, where {mark!r} is expected."
    note_rows(table, name, switched, "OTHER_DECIMAL_MARK", message)
    return _either(switched, otherwise, found)


def _either(takes_first: Array, first: Numbers, second: Numbers) -> Numbers:
    return Numbers(*(np.where(takes_first, one, other) for one, other in zip(first, second, strict=True)))


def read_times(table: Table, name: str) -> TimeColumn:
    if (found := table.cache.get((name, "times"))) is None:
        found = table.cache[name, "times"] = _read_times(table, name)
    return found


def _read_times(table: Table, name: str) -> TimeColumn:
    column, order = table.column(name), table.reading(name).date_order
    is_typed = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    found = typed_times(column) if is_typed else times(table[name], order)

    def fault(text: str) -> str:
        if not order and is_ambiguous(text):
            return "could have the day or the month first. Write dates as 2024-01-31."
        if order and looks_like_time(text) and not times(cells([text]), "").bad[0]:
            first = "day" if order == DAY_FIRST else "month"
            return f"does not have the {first} first, as the column's dates do. Write dates as 2024-01-31."
        return "is not a date."

    bad = flagged_cells(table, name, found.bad)
    faults = {text: fault(text) for text in set(bad.values())}
    return TimeColumn(found, {row: f"{text!r} in {name!r} {faults[text]}" for row, text in bad.items()})


def number_column(table: Table, name: str) -> Array:
    """NaN where a value is missing. A bad cell fails the whole table."""
    values, errors = read_numbers(table, name)
    refuse_bad_rows(table.name, errors)
    return values


def number_rows(
    table: Table, names: Sequence[str], dtype: Any = np.float32, gaps: bool = False
) -> tuple[Array, Errors]:
    """For a tensor. Unless it may have `gaps`, a missing value is an error. A bad row is filled like a good one."""
    columns = list(map(table.column, names))
    if len({one.type for one in columns}) == 1 and is_number(columns[0]) and not any(one.null_count for one in columns):
        # With a stride that is a power of two, turning it round would miss the cache at every step.
        turned = np.empty((len(columns), len(table) + 72), columns[0].to_numpy().dtype)[:, : len(table)]
        rows = np.ascontiguousarray(np.stack([one.to_numpy() for one in columns], out=turned).T)
        if rows.dtype.kind != "f" or np.isfinite(rows).all():
            return rows, {}
    values = np.empty((len(names), len(table)), np.float32 if dtype == np.float32 else float)
    errors: Errors = {}
    for name, target in zip(names, values, strict=True):
        with np.errstate(over="ignore"):
            target[:], own_errors = read_numbers(table, name)
        unusable = flagged_cells(table, name, np.isinf(target) if gaps else ~np.isfinite(target))
        errors = {row: f"{text!r} in {name!r} is not a number." for row, text in unusable.items()} | own_errors | errors
        if gaps:
            missing = np.isnan(target)
            missing[list(own_errors)] = False
            message = f"A missing value in {name!r} reaches the model as NaN, which not every model copes with."
            note_rows(table, name, missing, "MISSING_VALUE", message, quoted=False)
    good = next((row for row in range(len(table)) if row not in errors), None)
    values[:, list(errors)] = 0 if good is None else values[:, good, None]
    return values.T, errors


def label_column(column: Cells, name: str) -> tuple[Labels, Array]:
    """The labels, and which rows have one. Words such as None are labels, unless the others are numbers."""
    if not_numbers(pc.unique(column)).any():
        absent = as_mask(pc.equal(column, ""))
    else:
        absent = is_missing(column) | numbers(column, ".").infinite
    coded = pc.dictionary_encode(column.filter(~absent))
    distinct = Labels.of(np.array(coded.dictionary.to_pylist(), object), repr(name))
    return Labels(distinct.classes, distinct.codes[coded.indices.to_numpy()]), ~absent
