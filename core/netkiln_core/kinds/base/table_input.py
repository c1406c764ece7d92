"""A table in a request: one tensor for each column, or a file."""

import json
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from typing import TYPE_CHECKING, Any

from netkiln.errors import InvalidInput, OverLimit
from netkiln.files.documents import DocumentSource
from netkiln.files.sources import open_source
from netkiln.protocol.names import check_encoding
from netkiln.protocol.tensors import Array
from netkiln.v1.predictions_pb2 import TableFile
from netkiln_core.formats.tables.hints import ReadHints
from netkiln_core.formats.tables.limits import request_limit
from netkiln_core.kinds.base.inputs import Given, as_texts, is_table_file
from netkiln_core.system.machine import memory_bytes

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table

_LIMIT = request_limit(memory_bytes())


def _table_file(given: Given) -> TableFile | None:
    if not is_table_file(given):
        return None
    [(_, tensor)] = given
    return TableFile.FromString(tensor[0]) if tensor.dtype.hasobject and tensor.shape == (1,) else None


def may_be_packed(given: Given) -> bool:
    """Whether reading it could take far longer than its size suggests, as any file but plain JSON could."""
    file = _table_file(given)
    return file is not None and not file.data.startswith((b"{", b"[{"))


def given_table(given: Given, hints: ReadHints, likely_encoding: str) -> "Table":
    from netkiln_core.kinds.base.alignment import from_arrays  # It imports Arrow, which takes 40 MB.

    file = _table_file(given)
    table = _read(file, hints, likely_encoding) if file else from_arrays(given)
    if not len(table):
        raise InvalidInput("NO_INPUT", "The input has no rows.")
    return table


def _read(file: TableFile, hints: ReadHints, likely_encoding: str) -> "Table":
    from netkiln_core.formats.tables.documents import read_table

    name = file.name or "The table"
    try:
        with open_source(BytesIO(file.data), name, _LIMIT.size_bytes, check_encoding(file.encoding)) as source:
            if not isinstance(source, DocumentSource):
                raise InvalidInput("BAD_TABLE", f"{name} holds images or arrays, but the model takes a table.")
            source.loaded(likely_encoding)
    except OverLimit:  # Its message names the setting for data sets, which does not apply to a request.
        raise _LIMIT.too_many_bytes(name) from None
    table = read_table(source, hints._replace(as_rows=file.as_rows, limit=_LIMIT))
    return replace(table, is_ordered=False) if file.unordered else table


def typed_columns(given: Given, names: Sequence[str]) -> dict[str, list[Any]] | None:
    """The columns as lists of Python values, if they come as tensors or as JSON rows, with exactly these names."""
    try:
        file = _table_file(given)
        return _columns_of_rows(file, names) if file else _columns_of_tensors(dict(given), names)
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def _columns_of_rows(file: TableFile, names: Sequence[str]) -> dict[str, list[Any]] | None:
    rows = json.loads(file.data) if file.as_rows else None
    return {name: [row[name] for row in rows] for name in names} if rows else None


def _columns_of_tensors(tensors: dict[str, Array], names: Sequence[str]) -> dict[str, list[Any]] | None:
    shapes = [tensor.shape for tensor in tensors.values()]
    if len(set(shapes)) > 1 or len(shapes[0]) != 1 or shapes[0] == (0,):
        return None
    return {
        name: as_texts(tensors[name], name) if tensors[name].dtype.hasobject else tensors[name].tolist()
        for name in names
    }
