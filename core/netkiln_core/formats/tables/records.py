"""Tables from records of names and values, as JSON holds them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from netkiln.errors import InvalidInput, OverLimit
from netkiln.files.text import cell_text
from netkiln_core.formats.column_names import normalised_name
from netkiln_core.formats.tables.limits import JOB_LIMIT, MAX_NESTING, TableLimit
from netkiln_core.formats.tables.table import MAX_COLUMNS, Table, check_column_count, mixed, unique_names

_ABSENT = object()  # Stands for a key that a record does not have.

_LINES_AT_ONCE = 2000  # No other thread runs during a call to json.loads, and a server's event loop is one.


class JsonLines(NamedTuple):
    records: list[Any]
    """A line that cannot be read has an empty record, so that the rows after it keep their numbers."""
    faults: dict[int, str]
    """By row: why its line cannot be read."""


class _JsonLine(NamedTuple):
    number: int
    record: dict[str, Any]
    problem: str = ""


def read_json_lines(text: str) -> JsonLines:
    with suppress(ValueError, RecursionError):  # Valid lines are read three times as fast when joined into one array.
        texts = [line for line in text.split("\n") if line.strip()]
        records = []
        for start in range(0, len(texts), _LINES_AT_ONCE):
            joined = ",".join(texts[start : start + _LINES_AT_ONCE])
            records += json.loads(f"[{joined}]")
        if len(records) == len(texts) and set(map(type, records)) == {dict}:
            return JsonLines(records, {})
    lines = list(_parse_each_line(text))
    faults = {
        row: f"The line is not one JSON object: {line.problem}." for row, line in enumerate(lines) if line.problem
    }
    return JsonLines([line.record for line in lines], faults)


def read_json_lines_strictly(text: str, name: str) -> Iterator[dict[str, Any]]:
    """A line that cannot be read fails the whole file."""
    for line in _parse_each_line(text):
        if line.problem:
            raise InvalidInput("BAD_TABLE", f"Line {line.number:,} of {name} is not one JSON object: {line.problem}.")
        yield line.record


def _parse_each_line(text: str) -> Iterator[_JsonLine]:
    """Passes over blank lines, comments and Markdown fences."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip()[:1] in ("", "#", "/", "`"):
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            yield _JsonLine(number, {}, str(error))
            continue
        if isinstance(value, dict):
            yield _JsonLine(number, value)
        else:
            yield _JsonLine(number, {}, "it is another kind of value")


def from_records(
    records: Iterable[Any], name: str, names: Sequence[str] = (), as_rows: bool = False, limit: TableLimit = JOB_LIMIT
) -> Table:
    """The table has a column for each of `names`, whether or not any record has that key."""
    records = list(records)
    limit.check_rows(name, len(records))
    for row, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InvalidInput("BAD_TABLE", f"Row {row:,} of {name} is not an object of names and values.")

    key_orders = set(map(tuple, records))
    have_same_keys = len(key_orders) == 1 and (not names or key_orders == {tuple(names)})
    if have_same_keys and len(records[0]) <= MAX_COLUMNS:
        values_by_key = {key: [record[key] for record in records] for key in records[0]}
    else:
        values_by_key = _gather_differing_keys(records, name, names, limit)

    column_names = unique_names(map(cell_text, values_by_key))
    columns = []
    absent: dict[str, list[int]] = {}
    for column_name, gathered in zip(column_names, values_by_key.values(), strict=True):
        values = gathered + [_ABSENT] * (len(records) - len(gathered))
        types = set(map(type, values))
        if list in types or dict in types:
            _check_nesting(values, column_name, name)
        if type(_ABSENT) in types:
            if as_rows:
                absent[column_name] = [row for row, value in enumerate(values) if value is _ABSENT]
            values = [None if value is _ABSENT else value for value in values]
        columns.append(_as_column(values, types))
    if not as_rows:
        return Table(name, column_names, columns)
    return Table(name, column_names, columns, is_ordered=len(key_orders) < 2, absent=absent)


def _gather_differing_keys(
    records: Sequence[dict[str, Any]], file_name: str, names: Sequence[str], limit: TableLimit
) -> dict[str, list[Any]]:
    """The values by key. Each list ends at the last record that has its key."""
    values_by_key: dict[str, list[Any]] = {name: [] for name in names}
    first_spellings = {normalised_name(name): name for name in names}

    def check_size() -> None:
        check_column_count(file_name, len(values_by_key))
        limit.check_objects(file_name, len(records) * len(values_by_key), "cells, as each row gets one for every key")

    check_size()
    for row, record in enumerate(records):
        for key, value in record.items():
            if key not in values_by_key:
                # Two spellings of a name are one column, unless this record has both.
                first_spelling = first_spellings.setdefault(normalised_name(key), key)
                if first_spelling not in record:
                    key = first_spelling
                values_by_key.setdefault(key, [])
                check_size()
            values = values_by_key[key]
            if len(values) != row:
                # Pads for the records that lacked the key, or drops what a third spelling in this record gave.
                values[row:] = [_ABSENT] * (row - len(values))
            values.append(value)
    return values_by_key


def _check_nesting(values: list[Any], column_name: str, name: str) -> None:
    for _ in range(MAX_NESTING + 1):
        containers = [
            value.values() if type(value) is dict else value for value in values if type(value) in (list, dict)
        ]
        if not containers:
            return
        values = list(chain.from_iterable(containers))
    raise OverLimit(
        "DATA_TOO_LARGE",
        f"{column_name[:80]!r} in {name} has lists or objects more than {MAX_NESTING} levels deep. Flatten them.",
    )


def _as_column(values: list[Any], types: set[type]) -> Any:
    """Floats keep their type, so that no decimal mark applies to them. Any other value reads the same as text."""
    if float not in types:
        return pa.array(list(map(cell_text, values)), pa.large_string())
    if types == {float}:
        texts = [""] * len(values)
        floats = np.array(values)
    else:
        texts = ["" if type(value) is float else cell_text(value) for value in values]
        floats = np.array([value if type(value) is float else np.nan for value in values])
    return mixed(pa.array(texts, pa.large_string()), pa.array(floats, mask=np.isnan(floats)))
