"""The one table reader, for training, evaluation and prediction alike."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from io import BytesIO
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netkiln.errors import InvalidInput
from netkiln.files.archives import check_size
from netkiln.files.text import cell_text
from netkiln_core.formats.column_names import match_name, plain_name
from netkiln_core.formats.tables import layout
from netkiln_core.formats.tables.delimited import read_delimited
from netkiln_core.formats.tables.hints import NO_HINTS, Hints
from netkiln_core.formats.tables.table import MAX_COLUMNS, Table, cells, columns_of, mixed, unique_names, whole
from netkiln_core.formats.tables.totals import only_data_rows

_JSON_START = re.compile(r'(?:\s*+(?://|#|```)[^\n]*+)*+\s*+(\[\s*+)?\{\s*["}]')
_ABSENT = object()  # Stands for a key that a record does not have.
# The table is found among a sheet's cells as text, and meanwhile this marks its typed numbers. No sheet can hold it,
# and it counts as white space.
_TYPED = "\x1f"


def is_json(text: str) -> bool:
    return bool(_JSON_START.match(text))


def read_text(text: str, name: str, hints: Hints = NO_HINTS) -> Table:
    if hints.has_one_text_per_line(name, text):
        return from_lines(text, name, hints, is_first=True)
    if not (start := _JSON_START.match(text)):
        return only_data_rows(read_delimited(text, name, hints))
    if not start[1] and hints.tolerant:
        records, faults = json_lines(text)
        return replace(from_records(records, name), faults=faults)
    if not start[1]:
        return from_records(_strictly(_json_lines(text), name), name)
    try:
        return from_records(
            json.loads(text[start.start(1) :].rstrip().removesuffix("```")), name, as_rows=hints.as_rows
        )
    except (ValueError, RecursionError) as error:
        raise InvalidInput("BAD_TABLE", f"{name} is not valid JSON: {error}.") from None


def from_lines(text: str, name: str, hints: Hints, is_first: bool) -> Table:
    """One column, `text`, with a cell for each line. A first line that names the model's own column is left out."""
    lines = [line for line in text.split("\n") if line.strip()]
    if is_first and lines and hints.names and match_name(lines[0], [hints.text_column]):
        lines = lines[1:]
    return Table(name, ["text"], [pa.array(lines, pa.large_string())], has_header=False)


def _json_lines(text: str) -> Iterator[tuple[int, Any, str]]:
    """Each line's number, its object, and what is wrong with it."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip()[:1] not in "#/`":
            try:
                record = json.loads(line)
                yield (number, record, "") if isinstance(record, dict) else (number, {}, "it is another kind of value")
            except (ValueError, RecursionError) as error:
                yield number, {}, str(error)


def _strictly(lines: Iterable[tuple[int, Any, str]], name: str) -> Iterator[Any]:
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
    lines = list(_json_lines(text))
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


def open_parquet(file: BinaryIO, name: str) -> Any:
    from pyarrow import parquet

    try:
        return parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
    except pa.ArrowException as error:
        raise InvalidInput("BAD_TABLE", f"{name} cannot be read as Parquet: {error}") from None


def read_parquet(content: bytes, name: str, max_bytes: int) -> Table:
    file = open_parquet(BytesIO(content), name)
    check_size(8 * file.metadata.num_rows * file.metadata.num_columns, max_bytes)
    check_size(sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)), max_bytes)
    try:
        return from_arrow(file.read(use_threads=False), name)
    except (pa.ArrowException, OSError) as error:
        raise InvalidInput("BAD_TABLE", f"{name} cannot be read as Parquet: {error}") from None


def from_arrow(table: Any, name: str) -> Table:
    columns = [
        one.dictionary_decode() if pa.types.is_dictionary(one.type) else one for one in map(whole, table.columns)
    ]
    return Table(name, _names(tuple(table.schema.names)), columns)


_names = lru_cache(4)(unique_names)


def read_workbook(content: bytes, name: str, hints: Hints) -> Table:
    """The largest sheet, since others tend to hold notes."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(BytesIO(content))
        sheets = [book.get_sheet_by_name(sheet, load_merged_cells=False) for sheet in book.sheet_names]
        rows = max(sheets, key=lambda sheet: sheet.height * sheet.width).iter_rows()
        table = _table_in_sheet(rows, name, hints)
    except CalamineError as error:
        raise InvalidInput("BAD_TABLE", f"{name} cannot be read as a workbook: {error}.") from None
    return only_data_rows(replace(table, columns=list(map(_with_typed_numbers, table.columns))))


def _table_in_sheet(sheet_rows: Iterable[Sequence[Any]], name: str, hints: Hints) -> Table:
    text_rows = ([_sheet_cell(value) for value in row] for row in sheet_rows)
    rows = (row for row in text_rows if not layout.is_filler_row(row))
    sample = list(islice(rows, layout.SAMPLE_ROWS))
    if not sample:
        raise InvalidInput("BAD_TABLE", f"{name} has no rows.")
    width = len(sample[0])  # All rows of a sheet are equally wide.
    title_rows = layout.count_title_rows(sample, width)
    columns = columns_of(chain(sample[title_rows:], rows), width)
    return layout.table_from_columns(columns, name, hints, faults={})


def _sheet_cell(value: Any) -> str:
    is_fraction = type(value) is float and not value.is_integer()
    return _TYPED + cell_text(value) if is_fraction else cell_text(value)


def _with_typed_numbers(column: Any) -> Any:
    if not pc.any(is_typed := pc.starts_with(column, _TYPED)).as_py():
        return column
    reals = pc.cast(pc.if_else(is_typed, cells(column), pa.scalar(None, column.type)), pa.float64())
    return mixed(pc.if_else(is_typed, "", column), reals)
