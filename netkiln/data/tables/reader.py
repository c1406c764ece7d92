"""The one table reader, for training, evaluation and prediction alike."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from io import BytesIO
from typing import Any, BinaryIO

import pyarrow as pa

from netkiln.data.archives import check_size
from netkiln.data.column_names import plain_name
from netkiln.data.tables.delimited import read_delimited
from netkiln.data.tables.grids import table_in
from netkiln.data.tables.table import MAX_COLUMNS, Table, unique_names, whole
from netkiln.data.text import cell_text
from netkiln.errors import InvalidInput

_JSON_START = re.compile(r'(?:\s*+(?://|#)[^\n]*+)*+\s*+(\[\s*+)?\{\s*["}]')


def is_json(text: str) -> bool:
    return bool(_JSON_START.match(text))


def read_text(text: str, name: str) -> Table:
    if not (start := _JSON_START.match(text)):
        return read_delimited(text, name)
    if not start[1]:
        return from_records(_strictly(_json_lines(text), name), name)
    try:
        return from_records(json.loads(text[start.start(1) :]), name)
    except (ValueError, RecursionError) as error:
        raise InvalidInput("BAD_TABLE", f"{name} is not valid JSON: {error}.") from None


def _json_lines(text: str) -> Iterator[tuple[int, Any, str]]:
    """Each line's number, its object, and what is wrong with it."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip()[:1] not in "#/":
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
    lines = list(_json_lines(text))
    faults = {row: f"The line is not one JSON object: {fault}." for row, (_, _, fault) in enumerate(lines) if fault}
    return [record for _, record, _ in lines], faults


def from_records(records: Iterable[Any], name: str, names: Sequence[str] = ()) -> Table:
    """The table has `names`, whether or not any record does."""
    columns: dict[str, list[str]] = {one: [] for one in names}
    spellings = {plain_name(one): one for one in names}
    rows = 0
    for rows, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise InvalidInput("BAD_TABLE", f"Row {rows:,} of {name} is not an object of names and values.")
        for key, value in record.items():
            if key not in columns:  # Another spelling of a known name, unless both stand in this row.
                known = spellings.setdefault(plain_name(key), key)
                key = key if known in record else known
                columns.setdefault(key, [])
            if len(column := columns[key]) != rows - 1:
                column[rows - 1 :] = [""] * (rows - 1 - len(column))
            column.append(cell_text(value))
        if len(columns) > MAX_COLUMNS:
            break
    return Table(
        name,
        unique_names(map(cell_text, columns)),
        [pa.array(one + [""] * (rows - len(one)), pa.large_string()) for one in columns.values()],
    )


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


def read_workbook(content: bytes, name: str) -> Table:
    """The largest sheet, since others tend to hold notes."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(BytesIO(content))
        sheets = [book.get_sheet_by_name(sheet, load_merged_cells=False) for sheet in book.sheet_names]
        rows = max(sheets, key=lambda sheet: sheet.height * sheet.width).iter_rows()
        return table_in(((n, list(map(cell_text, row))) for n, row in enumerate(rows, 1)), name)
    except CalamineError as error:
        raise InvalidInput("BAD_TABLE", f"{name} cannot be read as a workbook: {error}.") from None
