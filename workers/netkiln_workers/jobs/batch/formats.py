"""The output's three formats. A shard's file is a run of encoded blocks, so that joining shards does little work."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any, BinaryIO

import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from netkiln.files.text import cell_text
from netkiln_core.formats.tables.table import cells, whole
from netkiln_core.kinds.base.answers import OutputColumns

# How a cell starts that a spreadsheet would run, and the plain numbers that start so too but are harmless.
_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001
_NUMBER = r"^\s*[+-]?(\d[\d.,]*|\.\d+)([eE][+-]?\d+)?%?\s*$"
_ROW_GROUP_BYTES = 32 << 20


def encode(columns: OutputColumns, format: str) -> bytes:
    """A block's length, and then its JSON lines or Arrow stream. A column is an array, or a list of JSON values."""
    if format == "jsonl":
        content = _json_lines(columns)
    else:
        table = pa.table({name: _as_arrow(column) for name, column in columns.items()})
        content = _arrow_stream(_flat(table) if format == "csv" else table)
    return len(content).to_bytes(8, "little") + content


def _arrow_stream(table: Any) -> bytes:
    sink = BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def blocks_in(file: BinaryIO) -> Iterator[bytes]:
    while size := file.read(8):
        yield file.read(int.from_bytes(size, "little"))


def join(blocks: Callable[[], Iterable[bytes]], format: str, target: BinaryIO) -> None:
    """It goes through the `blocks` twice, since no one block need show every column's type."""
    if format == "jsonl":
        for block in blocks():
            target.write(block)
        return
    schema = _common_schema(pa.ipc.open_stream(block).schema for block in blocks())
    tables = (_conformed(pa.ipc.open_stream(block).read_all(), schema) for block in blocks())
    sink = pa.PythonFile(_Unclosed(target), "w")
    if format == "csv":
        with csv.CSVWriter(sink, schema) as writer:
            for table in tables:
                writer.write_table(table)
        return
    texts = [field.name for field in schema if pa.types.is_string(field.type)]
    with parquet.ParquetWriter(sink, schema, use_dictionary=texts) as writer:
        group: list[Any] = []
        for table in tables:
            group.append(table)
            if sum(one.nbytes for one in group) > _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group = []
        if group:
            writer.write_table(pa.concat_tables(group))


class _Unclosed:
    """Arrow's writers close their file, but the caller still has to commit this one."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self.write = file.write

    def close(self) -> None:
        pass


def _as_json_text(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _json_lines(columns: OutputColumns) -> bytes:
    def values(column: Any) -> Any:
        if isinstance(column, list):  # orjson cannot write every number that JSON can hold.
            return [one if isinstance(one, str) else orjson.Fragment(json.dumps(one)) for one in column]
        if pa.types.is_temporal(column.type) and not column.null_count:
            return cells(column).to_pylist()
        return column.to_pylist()

    rows = (dict(zip(columns, row, strict=True)) for row in zip(*map(values, columns.values()), strict=True))
    return b"".join(orjson.dumps(row, _as_json_text, orjson.OPT_APPEND_NEWLINE) for row in rows)


def _as_arrow(column: Any) -> Any:
    """JSON values that have no one plain type become text."""
    if not isinstance(column, list):
        return column
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        array = pa.array(column)
        if not pa.types.is_nested(array.type):
            return array
    return pa.array([None if one is None else cell_text(one) for one in column], pa.large_string())


def _flat(table: Any) -> Any:
    """For CSV: each field of an answer gets a column, and any other nested value becomes text."""
    columns: OutputColumns = {}
    for name, column in zip(table.column_names, map(whole, table.columns), strict=True):
        if pa.types.is_struct(column.type) and name in ("prediction", "probabilities"):
            prefix = "probability" if name == "probabilities" else name
            columns |= {f"{prefix}_{key}": one for key, one in zip(column.type.names, column.flatten(), strict=True)}
        elif pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
            columns[name] = column
        else:
            is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
            columns[name] = _escaped(column if is_text else cells(column))
    return pa.table(list(columns.values()), _escaped(pa.array(list(columns))).to_pylist())


def _escaped(texts: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula, so such a cell gets an apostrophe first."""
    risky = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _common_schema(schemas: Iterable[Any]) -> Any:
    """A block of only bad rows lacks the answer's columns, and a kept column of JSON may change its type."""
    types: dict[str, set[Any]] = {}
    widest: list[str] = []
    for schema in schemas:
        widest = max(widest, schema.names, key=len)
        for field in schema:
            own_types = types.setdefault(field.name, set())
            if not pa.types.is_null(field.type):
                own_types.add(field.type)

    return pa.schema((name, _common_type(types[name])) for name in widest)


def _common_type(types: set[Any]) -> Any:
    if len(types) == 1:
        return next(iter(types))
    return pa.float64() if types == {pa.int64(), pa.float64()} else pa.large_string()


def _conformed(table: Any, schema: Any) -> Any:
    present = set(table.column_names)
    columns = [
        table[one.name].cast(one.type) if one.name in present else pa.nulls(len(table), one.type) for one in schema
    ]
    return pa.table(columns, schema=schema)
