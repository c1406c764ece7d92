"""Tables from records of names and values, as JSON holds them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from netkiln.errors import InvalidInput
from netkiln.files.text import cell_text
from netkiln_core.formats.column_names import plain_name
from netkiln_core.formats.tables.table import MAX_COLUMNS, Table, mixed, unique_names

_ABSENT = object()  # Stands for a key that a record does not have.


def numbered_json_lines(text: str) -> Iterator[tuple[int, Any, str]]:
    """Each line's number, its object, and what is wrong with it."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip()[:1] not in "#/`":
            try:
                record = json.loads(line)
                yield (number, record, "") if isinstance(record, dict) else (number, {}, "it is another kind of value")
            except (ValueError, RecursionError) as error:
                yield number, {}, str(error)


def strictly(lines: Iterable[tuple[int, Any, str]], name: str) -> Iterator[Any]:
    for number, record, fault in lines:
        if fault:
            raise InvalidInput("BAD_TABLE", f"Line {number:,} of {name} is not one JSON object: {fault}.")
        yield record


def json_lines(text: str) -> tuple[list[Any], dict[int, str]]:
    """The records, and by row the faults of those that only hold a place."""
    with suppress(ValueError, RecursionError):  # As one array, sound lines are read in a third of the time.
        texts = [line for line in text.split("\n") if line.strip()]
        records = json.loads(f"[{','.join(texts)}]")
        if len(records) == len(texts) and set(map(type, records)) == {dict}:
            return records, {}
    lines = list(numbered_json_lines(text))
    faults = {row: f"The line is not one JSON object: {fault}." for row, (_, _, fault) in enumerate(lines) if fault}
    return [record for _, record, _ in lines], faults


def from_records(records: Iterable[Any], name: str, names: Sequence[str] = (), as_rows: bool = False) -> Table:
    """The table has `names`, whether or not any record does."""
    records = list(records)
    for row, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InvalidInput("BAD_TABLE", f"Row {row:,} of {name} is not an object of names and values.")
    rows, key_orders = len(records), set(map(tuple, records))
    if len(key_orders) == 1 and (not names or key_orders == {tuple(names)}) and len(records[0]) <= MAX_COLUMNS:
        columns = {key: [record[key] for record in records] for key in records[0]}
    else:
        columns = _by_key(records, names)
    found, arrays, absent = unique_names(map(cell_text, columns)), [], {}
    for column_name, column in zip(found, columns.values(), strict=True):
        values = column + [_ABSENT] * (rows - len(column))
        kinds = set(map(type, values))
        if type(_ABSENT) in kinds:
            if as_rows:
                absent[column_name] = [row for row, value in enumerate(values) if value is _ABSENT]
            values = [None if value is _ABSENT else value for value in values]
        arrays.append(_from_values(values, kinds))
    return Table(name, found, arrays, is_ordered=len(key_orders) < 2 or not as_rows, absent=absent if as_rows else None)


def _by_key(records: Sequence[dict[str, Any]], names: Sequence[str]) -> dict[str, list[Any]]:
    """For records whose keys differ. A column ends with the last record that has its key."""
    columns: dict[str, list[Any]] = {one: [] for one in names}
    spellings = {plain_name(one): one for one in names}
    for row, record in enumerate(records):
        for key, value in record.items():
            if key not in columns:  # Another spelling of a known name, unless both stand in this row.
                known = spellings.setdefault(plain_name(key), key)
                key = key if known in record else known
                columns.setdefault(key, [])
            if len(column := columns[key]) != row:
                column[row:] = [_ABSENT] * (row - len(column))
            column.append(value)
        if len(columns) > MAX_COLUMNS:
            break
    return columns


def _from_values(values: list[Any], kinds: set[type]) -> Any:
    """Real numbers keep their type. Anything else means the same as text, whatever the column's conventions."""
    if float not in kinds:
        return pa.array(list(map(cell_text, values)), pa.large_string())
    if kinds == {float}:
        texts, reals = [""] * len(values), np.array(values)
    else:
        texts = ["" if type(value) is float else cell_text(value) for value in values]
        reals = np.array([value if type(value) is float else np.nan for value in values])
    return mixed(pa.array(texts, pa.large_string()), pa.array(reals, mask=np.isnan(reals)))
