"""Turns a table's mixed columns into rows of numbers: values and dates, then the codes of categories and words."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow.compute as pc

from netkiln.files.text import cell_text
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import InputColumn
from netkiln_core.formats.labels import Matcher, other_spellings
from netkiln_core.formats.tables.parsing import note_rows, note_spellings, read_numbers, read_times
from netkiln_core.formats.tables.table import Cells, Table
from netkiln_core.formats.tables.values import MISSING, is_missing

ROLES = ("number", "date", "category", "text")
MAX_CATEGORIES = 10_000
MAX_WORDS, MAX_WORDS_READ = 10_000, 64
# A number is far outside the training range if it is this many of that range's widths beyond either end.
_FAR = 1
_LARGEST = sys.float_info.max
_DAY_S = 86400
_DAY = re.compile(r"(19|20)\d\d-\d\d-\d\d")
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]|\w+")  # Scripts without spaces go by character.


def width(column: InputColumn) -> int:
    return {"date": 5, "text": column.words}.get(column.role, 1)


def learn_column(table: Table, name: str, role: str, *, every_value: bool = False) -> InputColumn:
    """Among many values, those that occur once get no code, which teaches the network what to make of a new one."""
    column = InputColumn(name=name, role=role)
    counts: Counter[str] = Counter()
    if role == "number":
        values = read_numbers(table, name).values
        column.has_gaps = bool(np.isnan(values).any())
        if not np.isnan(values).all():
            column.low, column.high = np.nanmin(values), np.nanmax(values)
    elif role == "date":
        column.has_gaps = bool(np.isnan(read_times(table, name).times.local_s).any())
    elif role == "category":
        found = pc.value_counts(table[name])
        for value, count in zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True):
            counts[_category(value)] += count
        note_spellings(table, name, spellings := {} if every_value else other_spellings(counts))
        for other, usual in spellings.items():
            counts[usual] += counts.pop(other)
    elif role == "text":
        lengths = []
        for text in table[name].to_pylist():
            counts.update(words := _words(text))
            lengths.append(len(words))
        column.words = int(np.clip(np.quantile(lengths, 0.98), 1, MAX_WORDS_READ))
    if role in ("category", "text"):
        column.has_gaps = bool(is_missing(table[name]).any())
    ranked = sorted(counts, key=lambda value: (-counts[value], value))
    if not every_value and len(ranked) > 50:
        ranked = [value for value in ranked[: MAX_WORDS if role == "text" else MAX_CATEGORIES] if counts[value] > 1]
    column.values.extend(ranked)
    return column


class _Input:
    """An InputColumn as plain values, which are much quicker to reach."""

    def __init__(self, column: InputColumn) -> None:
        self.name, self.role, self.has_gaps, self.width = column.name, column.role, column.has_gaps, width(column)
        self.values = Matcher(column.values, loose_zeros=True)
        self.seen = f"{column.low:.6g} to {column.high:.6g}"
        margin = _FAR * (column.high - column.low) or _LARGEST
        self.least, self.most = max(column.low - margin, -_LARGEST), min(column.high + margin, _LARGEST)

    def is_usual(self, value: Any) -> bool:
        """For a column of numbers."""
        if value is None or value != value:
            return self.has_gaps
        return type(value) in (int, float) and bool(self.least <= value <= self.most)


class RowEncoder:
    def __init__(self, columns: Sequence[InputColumn], warns: bool = False) -> None:
        """If it `warns`, what training did not see goes into a table's findings."""
        self._inputs, self._warns = list(map(_Input, columns)), warns
        self.width = sum(map(width, columns))

    def encode(self, table: Table) -> tuple[Array, dict[int, str]]:
        """FP64 rows with NaN for what is missing; and by row, what is wrong with it."""
        parts: list[Array] = []
        errors: dict[int, str] = {}
        for column in self._inputs:
            own_errors: dict[int, str] = {}
            if column.role == "number":
                values, own_errors = read_numbers(table, column.name)
            elif column.role == "date":
                times, own_errors = read_times(table, column.name)
                values = _calendar(times.on_clock_of(table.reading(column.name).time_zone))
            else:
                values = _coded(table[column.name], column)
            if self._warns:
                _note_unseen(table, column, values, list(own_errors))
            parts.append(values)
            errors = own_errors | errors
        return np.column_stack(parts), errors

    def encode_typed(self, columns: Mapping[str, Sequence[Any]]) -> Array | None:
        """A shortcut for a few rows with nothing to warn of, and only plain dates to parse. None for any others."""
        parts: list[Any] = []
        for column in self._inputs:
            given = columns[column.name]
            if column.role == "category":
                parts.append([column.values.position(_category(cell_text(one).strip())) + 1 for one in given])
                if not all(parts[-1]):
                    return None
            elif column.role == "number" and all(map(column.is_usual, given)):
                parts.append(given)
            elif column.role == "date" and (seconds := _plain_days(given)) is not None:
                parts.extend(_calendar(seconds).T)
            else:
                return None
        return np.ascontiguousarray(np.array(parts, float).T)


def _note_unseen(table: Table, column: _Input, values: Array, bad_rows: list[int]) -> None:
    name = column.name
    if column.role == "text":
        return
    if column.role == "category":
        if not (unknown := values[:, 0] == 0).any():
            return
        missing = unknown & is_missing(table[name])
        message = f"{name!r} has a value that training did not learn, so the answer cannot depend on which it is."
        note_rows(table, name, unknown & ~missing, "UNSEEN_CATEGORY", message)
    else:
        missing = np.isnan(values if column.role == "number" else values[:, 0])
        missing[bad_rows] = False
    if not column.has_gaps:
        message = f"{name!r} is missing, which it never was in training, so the model can only guess."
        note_rows(table, name, missing, "MISSING_VALUE", message, quoted=False)
    if column.role == "number":
        message = f"A number in {name!r} is far outside what training saw, which was {column.seen}."
        note_rows(table, name, (values < column.least) | (values > column.most), "OUT_OF_RANGE", message)
    if column.role == "date" and not table.reading(name).time_zone:
        times = read_times(table, name).times
        message = (
            f"Times in {name!r} had no zone in training, so this one is read by its own clock, without its offset."
        )
        note_rows(table, name, ~np.isnan(times.offset_s) & ~times.is_unix, "TIME_ZONE_UNKNOWN", message)


def _plain_days(cells: Sequence[Any]) -> Array | None:
    """In seconds, if all are written like 2024-12-31."""
    with suppress(TypeError, ValueError):
        if all(map(_DAY.fullmatch, cells)):
            return np.array(cells, "datetime64[s]").astype(float)
    return None


def _category(text: str) -> str:
    return "" if text.lower() in MISSING else text


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(_WORD.findall(unicodedata.normalize("NFKC", text[:10_000]).casefold())))


def _coded(cells: Cells, column: _Input) -> Array:
    distinct, values = pc.dictionary_encode(cells), column.values
    texts = distinct.dictionary.to_pylist()
    codes = np.zeros((len(texts), column.width))
    if column.role == "category":
        codes[:, 0] = [values.position(_category(text)) + 1 for text in texts]
    else:
        for row, text in zip(codes, texts, strict=True):
            known = [values.exact[word] + 1 for word in _words(text) if word in values.exact][: len(row)]
            row[: len(known)] = known
    return np.asarray(codes[distinct.indices.to_numpy()])


def _calendar(seconds: Array) -> Array:
    """The moment; its day of the year, of the month and of the week; and its time of day."""
    days = np.nan_to_num(seconds // _DAY_S).astype("datetime64[D]")
    in_year, in_month = ((days - days.astype(f"datetime64[{unit}]")).astype(float) for unit in "YM")
    parts = [seconds, in_year, in_month, (seconds // _DAY_S + 3) % 7, seconds % _DAY_S]
    return np.where(np.isnan(seconds)[:, None], np.nan, np.column_stack(parts))
