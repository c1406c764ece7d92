"""A table in a request: one tensor for each column, or a file."""

import json
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from typing import TYPE_CHECKING, Any

from netkiln.errors import InvalidInput
from netkiln.files.documents import DocumentSource
from netkiln.files.sources import open_source
from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln.protocol.names import check_encoding
from netkiln.v1.models_pb2 import Manifest
from netkiln.v1.predictions_pb2 import TableFile
from netkiln_core.kinds.base.pipeline import FILE_INPUT, Given, as_texts
from netkiln_core.kinds.base.table_hints import prediction_hints

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table


def _file(given: Given) -> TableFile | None:
    if len(given) == 1 and given[0][0] == FILE_INPUT and given[0][1].dtype.hasobject and given[0][1].shape == (1,):
        return TableFile.FromString(given[0][1][0])
    return None


def may_be_packed(given: Given) -> bool:
    """Whether reading it could take far longer than its size suggests."""
    return bool((file := _file(given)) and not file.data.startswith((b"{", b"[{")))


def given_table(given: Given, manifest: Manifest) -> "Table":
    from netkiln_core.kinds.base.alignment import from_arrays  # Arrow takes 40 MB, and plain texts need none.

    file = _file(given)
    if not len(table := _read(file, manifest) if file else from_arrays(given)):
        raise InvalidInput("NO_INPUT", "The input has no rows.")
    return table


def _read(file: TableFile, manifest: Manifest) -> "Table":
    from netkiln_core.formats.tables.documents import read_table

    name = file.name or "The table"
    with open_source(BytesIO(file.data), name, 4 * MAX_MESSAGE_BYTES, check_encoding(file.encoding)) as source:
        if not isinstance(source, DocumentSource):
            raise InvalidInput("BAD_TABLE", f"{name} holds images or arrays, but the model takes a table.")
        source.loaded(manifest.encoding)
    table = read_table(source, prediction_hints(manifest)._replace(as_rows=file.as_rows))
    return replace(table, is_ordered=False) if file.unordered else table


def typed_columns(given: Given, names: Sequence[str]) -> dict[str, list[Any]] | None:
    """Plain values, if they come as tensors or as rows, with exactly these names."""
    try:
        if file := _file(given):
            rows = json.loads(file.data) if file.as_rows else None
            return {name: [row[name] for row in rows] for name in names} if rows else None
        arrays = dict(given)
        if len({array.shape for array in arrays.values()}) > 1 or given[0][1].ndim != 1 or not given[0][1].size:
            return None
        return {name: as_texts(one, name) if (one := arrays[name]).dtype.hasobject else one.tolist() for name in names}
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
