"""Turns a table's mixed columns into rows of numbers: values and dates, then the codes of categories and words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow.compute as pc

from netkiln.data.labels import Matcher
from netkiln.data.tables.columns import complaints, parsed_numbers
from netkiln.data.tables.table import Cells, Table
from netkiln.data.tables.times import times
from netkiln.data.tables.values import MISSING
from netkiln.data.text import cell_text
from netkiln.tensors import Array
from netkiln.v1.models_pb2 import InputColumn

ROLES = ("number", "date", "category", "text")
MAX_CATEGORIES = 10_000
MAX_WORDS, MAX_WORDS_READ = 10_000, 64
_DAY_S = 86400
_DAY = re.compile(r"(19|20)\d\d-\d\d-\d\d")
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]|\w+")  # Scripts without spaces go by character.


def width(column: InputColumn) -> int:
    return {"date": 5, "text": column.words}.get(column.role, 1)


def learn_column(table: Table, name: str, role: str, *, every_value: bool = False) -> InputColumn:
    """Among many values, those that occur once get no code, which teaches the network what to make of a new one."""
    column = InputColumn(name=name, role=role)
    counts: Counter[str] = Counter()
    if role in ("number", "date"):
        dated = times(table[name], f"{name!r} of {table.name}") if role == "date" else None
        parsed, day_first = dated or (parsed_numbers(table, name), None)
        column.has_gaps = bool(np.isnan(parsed.values).any())
        if day_first is not None:
            column.day_first = day_first
    elif role == "category":
        found = pc.value_counts(table[name])
        for value, count in zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True):
            counts[_category(value)] += count
    elif role == "text":
        lengths = []
        for text in table[name].to_pylist():
            counts.update(words := _words(text))
            lengths.append(len(words))
        column.words = int(np.clip(np.quantile(lengths, 0.98), 1, MAX_WORDS_READ))
    ranked = sorted(counts, key=lambda value: (-counts[value], value))
    if not every_value and len(ranked) > 50:
        ranked = [value for value in ranked[: MAX_WORDS if role == "text" else MAX_CATEGORIES] if counts[value] > 1]
    column.values.extend(ranked)
    return column


class RowEncoder:
    def __init__(self, columns: Sequence[InputColumn]) -> None:
        self.columns = [(one, one.name, one.role, Matcher(one.values, loose_zeros=True)) for one in columns]
        self.width = sum(map(width, columns))

    def encode(self, table: Table) -> tuple[Array, dict[int, str]]:
        """FP64 rows with NaN for what is missing; and by row, what is wrong with it."""
        parts: list[Array] = []
        errors: dict[int, str] = {}
        for column, name, role, values in self.columns:
            if role == "number":
                parsed = parsed_numbers(table, name)
                parts.append(parsed.values)
                errors = complaints(table, name, parsed.bad, "a number") | errors
            elif role == "date":
                day_first = column.day_first if column.HasField("day_first") else None
                parsed = times(table[name], f"{name!r} of {table.name}", day_first)[0]
                parts.append(_calendar(parsed.values))
                errors = complaints(table, name, parsed.bad, "a date") | errors
            else:
                parts.append(_coded(table[name], column, values))
        return np.column_stack(parts), errors

    def encode_typed(self, columns: Mapping[str, Sequence[Any]]) -> Array | None:
        """A shortcut for a few rows in which nothing but plain dates has to be parsed. None for any others."""
        parts: list[Any] = []
        for _, name, role, values in self.columns:
            if role == "category":
                parts.append([values.position(_category(cell_text(value).strip())) + 1 for value in columns[name]])
            elif role == "number" and all(one is None or _is_finite(one) for one in columns[name]):
                parts.append(columns[name])
            elif role == "date" and (seconds := _plain_days(columns[name])) is not None:
                parts.extend(_calendar(seconds).T)
            else:
                return None
        return np.ascontiguousarray(np.array(parts, float).T)


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and not abs(value) > 1e308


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


def _coded(cells: Cells, column: InputColumn, values: Matcher) -> Array:
    distinct = pc.dictionary_encode(cells)
    texts = distinct.dictionary.to_pylist()
    codes = np.zeros((len(texts), width(column)))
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
