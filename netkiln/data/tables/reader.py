"""The one table reader, for training, evaluation and prediction alike."""

import json
import re
from collections.abc import Iterable, Mapping
from io import BytesIO
from typing import Any

import pyarrow as pa

from netkiln.data.archives import check_size
from netkiln.data.column_names import plain_name
from netkiln.data.tables.delimited import read_delimited
from netkiln.data.tables.grids import table_in
from netkiln.data.tables.table import MAX_COLUMNS, Table, cells, stored, unique_names
from netkiln.data.text import cell_text
from netkiln.errors import InvalidInput


def read_text(text: str, name: str) -> Table:
    if not (start := re.match(r'(?:\s*+(?://|#)[^\n]*+)*+\s*+(\[\s*+)?\{\s*["}]', text)):
        return read_delimited(text, name)
    try:
        if start[1]:
            return from_records(json.loads(text[start.start(1) :]), name)
        return from_records(
            (_record(line, n, name) for n, line in enumerate(text.split("\n"), 1) if line.lstrip()[:1] not in "#/"),
            name,
        )
    except (ValueError, RecursionError) as error:
        raise InvalidInput("BAD_TABLE", f"{name} is not valid JSON: {error}.") from None


def _record(line: str, number: int, name: str) -> Any:
    try:
        return json.loads(line)
    except ValueError as error:
        raise InvalidInput("BAD_TABLE", f"Line {number:,} of {name} is not one JSON object: {error}.") from None


def from_records(records: Iterable[Any], name: str) -> Table:
    columns: dict[str, list[str]] = {}
    spellings: dict[str, str] = {}
    rows = 0
    for rows, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise InvalidInput("BAD_TABLE", f"Row {rows:,} of {name} is not an object of names and values.")
        for key, value in record.items():
            if key not in columns:  # Another spelling of a known name, unless both stand in this row.
                known = spellings.setdefault(plain_name(key), key)
                key = key if known in record else known
            column = columns.setdefault(key, [])
            column += [""] * (rows - 1 - len(column))
            column[rows - 1 :] = [cell_text(value)]
        if len(columns) > MAX_COLUMNS:
            break
    return Table(
        name, unique_names(map(cell_text, columns)), [cells(one + [""] * (rows - len(one))) for one in columns.values()]
    )


def read_parquet(content: bytes, name: str, max_bytes: int) -> Table:
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(BytesIO(content))
        check_size(8 * file.metadata.num_rows * file.metadata.num_columns, max_bytes)
        check_size(sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)), max_bytes)
        table = file.read(use_threads=False)
        return from_arrow(table, name)
    except pa.ArrowException as error:
        raise InvalidInput("BAD_TABLE", f"{name} cannot be read as Parquet: {error}") from None


def from_arrow(table: Any, name: str) -> Table:
    columns = [
        cells(list(map(cell_text, one.to_pylist()))) if pa.types.is_nested(one.type) else stored(one)
        for one in table.columns
    ]
    return Table(name, unique_names(table.column_names), columns)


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
