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
from netkiln_core.formats.labels import SpellingMatcher, variant_spellings
from netkiln_core.formats.tables.parsing import read_numbers, read_times, warn_of_rows, warn_of_spellings
from netkiln_core.formats.tables.table import Cells, Table
from netkiln_core.formats.tables.values import MISSING, is_missing

ROLES = ("number", "date", "category", "text")
MAX_CATEGORIES = 10_000
MAX_WORDS = 10_000
MAX_WORDS_READ = 64
# A column with up to this many different values gives each a code, even one that occurs only once.
_FEW_VALUES = 50
_DATE_WIDTH = 5
# A number is far outside the training range if it lies this many of that range's widths beyond either end.
_FAR_WIDTHS = 1
_LARGEST = sys.float_info.max
_DAY_S = 86400
_ISO_DAY = re.compile(r"(19|20)\d\d-\d\d-\d\d")
# Thai, Japanese and Chinese are written without spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]|\w+")


def width(column: InputColumn) -> int:
    """How many numbers of an encoded row the column takes."""
    return {"date": _DATE_WIDTH, "text": column.words}.get(column.role, 1)


def learn_column(table: Table, name: str, role: str, *, every_value: bool = False) -> InputColumn:
    """What training keeps of a column.

    Among many values, those that occur once get no code, which teaches the network what to make of a new value.
    With `every_value`, as for ids, each gets a code and no two are taken as spellings of one.
    """
    column = InputColumn(name=name, role=role)
    if role == "number":
        values = read_numbers(table, name).values
        column.has_gaps = bool(np.isnan(values).any())
        if not np.isnan(values).all():
            column.low, column.high = np.nanmin(values), np.nanmax(values)
        return column
    if role == "date":
        column.has_gaps = bool(np.isnan(read_times(table, name).times.local_s).any())
        return column

    column.has_gaps = bool(is_missing(table[name]).any())
    if role == "category":
        counts = _count_categories(table, name, merges_spellings=not every_value)
        most_values = MAX_CATEGORIES
    else:
        counts, column.words = _count_words(table[name])
        most_values = MAX_WORDS
    ranked = sorted(counts, key=lambda value: (-counts[value], value))
    if not every_value and len(ranked) > _FEW_VALUES:
        ranked = [value for value in ranked[:most_values] if counts[value] > 1]
    column.values.extend(ranked)
    return column


def _count_categories(table: Table, name: str, merges_spellings: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    found = pc.value_counts(table[name])
    for value, count in zip(found.field("values").to_pylist(), found.field("counts").to_pylist(), strict=True):
        counts[_category(value)] += count
    if merges_spellings:
        spellings = variant_spellings(counts)
        warn_of_spellings(table, name, spellings)
        for other, usual in spellings.items():
            counts[usual] += counts.pop(other)
    return counts


def _count_words(cells: Cells) -> tuple[Counter[str], int]:
    """How many texts have each word, and how many words to read of a text so that nearly all are read whole."""
    counts: Counter[str] = Counter()
    lengths = []
    for text in cells.to_pylist():
        words = _distinct_words(text)
        counts.update(words)
        lengths.append(len(words))
    return counts, int(np.clip(np.quantile(lengths, 0.98), 1, MAX_WORDS_READ))


class _Input:
    """An InputColumn as plain values, which are much quicker to reach than a message's fields."""

    def __init__(self, column: InputColumn) -> None:
        self.name = column.name
        self.role = column.role
        self.has_gaps = column.has_gaps
        self.width = width(column)
        self.values = SpellingMatcher(column.values, loose_zeros=True)
        self.training_range = f"{column.low:.6g} to {column.high:.6g}"
        margin = _FAR_WIDTHS * (column.high - column.low) or _LARGEST  # A range that is not known has no width.
        self.least_usual = max(column.low - margin, -_LARGEST)
        self.most_usual = min(column.high + margin, _LARGEST)

    def is_usual_number(self, value: Any) -> bool:
        if value is None or value != value:  # Only NaN differs from itself.
            return self.has_gaps
        return type(value) in (int, float) and bool(self.least_usual <= value <= self.most_usual)

    def category_code(self, text: str) -> int:
        """0 for a value that training did not learn."""
        return self.values.position(_category(text)) + 1


class RowEncoder:
    def __init__(self, columns: Sequence[InputColumn], warns: bool = False) -> None:
        """If it `warns`, what training did not see goes into a table's findings."""
        self._inputs = [_Input(column) for column in columns]
        self._warns = warns
        self.width = sum(map(width, columns))

    def encode(self, table: Table) -> tuple[Array, dict[int, str]]:
        """FP64 rows with NaN for what is missing; and by row, the first thing that is wrong with it."""
        parts: list[Array] = []
        errors: dict[int, str] = {}
        for column in self._inputs:
            own_errors: dict[int, str] = {}
            if column.role == "number":
                values, own_errors = read_numbers(table, column.name)
            elif column.role == "date":
                times, own_errors = read_times(table, column.name)
                values = _date_features(times.local_times_in(table.reading(column.name).time_zone))
            else:
                values = _codes(table[column.name], column)
            if self._warns:
                _note_unseen(table, column, values, list(own_errors))
            parts.append(values)
            errors = own_errors | errors
        return np.column_stack(parts), errors

    def encode_typed(self, columns: Mapping[str, Sequence[Any]]) -> Array | None:
        """A shortcut for a few rows of Python values. It gives None if any needs parsing, or would get a warning."""
        parts: list[Any] = []
        for column in self._inputs:
            values = columns[column.name]
            if column.role == "category":
                codes = [column.category_code(cell_text(value).strip()) for value in values]
                if not all(codes):
                    return None
                parts.append(codes)
            elif column.role == "number" and all(map(column.is_usual_number, values)):
                parts.append(values)
            elif column.role == "date" and (seconds := _iso_days(values)) is not None:
                parts.extend(_date_features(seconds).T)
            else:
                return None
        return np.ascontiguousarray(np.array(parts, float).T)


def _note_unseen(table: Table, column: _Input, values: Array, bad_rows: list[int]) -> None:
    """Adds to the table's findings whatever training did not see in this column."""
    name = column.name
    if column.role == "text":
        return
    if column.role == "category":
        unknown = values[:, 0] == 0
        if not unknown.any():
            return
        missing = unknown & is_missing(table[name])
        message = f"{name!r} has a value that training did not learn, so the answer cannot depend on which it is."
        warn_of_rows(table, name, unknown & ~missing, "UNSEEN_CATEGORY", message)
    else:
        missing = np.isnan(values if column.role == "number" else values[:, 0])
        missing[bad_rows] = False
    if not column.has_gaps:
        message = f"{name!r} is missing, which it never was in training, so the model can only guess."
        warn_of_rows(table, name, missing, "MISSING_VALUE", message, quoted=False)
    if column.role == "number":
        message = f"A number in {name!r} is far outside what training saw, which was {column.training_range}."
        warn_of_rows(table, name, (values < column.least_usual) | (values > column.most_usual), "OUT_OF_RANGE", message)
    if column.role == "date" and not table.reading(name).time_zone:
        times = read_times(table, name).times
        message = (
            f"Times in {name!r} had no zone in training, so this one is read by its own clock, without its offset."
        )
        warn_of_rows(table, name, ~np.isnan(times.offset_s) & ~times.is_unix, "TIME_ZONE_UNKNOWN", message)


def _iso_days(cells: Sequence[Any]) -> Array | None:
    """In seconds, if all are written like 2024-12-31."""
    with suppress(TypeError, ValueError):
        if all(map(_ISO_DAY.fullmatch, cells)):
            return np.array(cells, "datetime64[s]").astype(float)
    return None


def _category(text: str) -> str:
    """Every spelling of a missing value is the one category ""."""
    return "" if text.lower() in MISSING else text


def _distinct_words(text: str) -> list[str]:
    return list(dict.fromkeys(_WORD.findall(unicodedata.normalize("NFKC", text[:10_000]).casefold())))


def _codes(cells: Cells, column: _Input) -> Array:
    """For a category its code, and for a text the codes of its first known words. Each different cell is coded once."""
    distinct = pc.dictionary_encode(cells)
    texts = distinct.dictionary.to_pylist()
    codes = np.zeros((len(texts), column.width))
    if column.role == "category":
        codes[:, 0] = [column.category_code(text) for text in texts]
    else:
        positions = column.values.exact
        for row, text in zip(codes, texts, strict=True):
            known = [positions[word] + 1 for word in _distinct_words(text) if word in positions][: column.width]
            row[: len(known)] = known
    return np.asarray(codes[distinct.indices.to_numpy()])


def _date_features(seconds: Array) -> Array:
    """The moment; its day of the year, of the month and of the week; and its time of day."""
    days = np.nan_to_num(seconds // _DAY_S).astype("datetime64[D]")
    day_of_year = (days - days.astype("datetime64[Y]")).astype(float)
    day_of_month = (days - days.astype("datetime64[M]")).astype(float)
    day_of_week = (seconds // _DAY_S + 3) % 7  # Monday is 0, and 1 January 1970 was a Thursday.
    features = np.column_stack([seconds, day_of_year, day_of_month, day_of_week, seconds % _DAY_S])
    return np.where(np.isnan(seconds)[:, None], np.nan, features)
