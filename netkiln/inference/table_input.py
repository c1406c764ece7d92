"""A table in a request: one tensor for each column, or a file."""

import json
from collections.abc import Sequence
from io import BytesIO
from typing import TYPE_CHECKING, Any

from netkiln.data.documents import DocumentSource
from netkiln.data.sources import open_source
from netkiln.errors import InvalidInput
from netkiln.inference.features import FILE_INPUT, Given, as_texts
from netkiln.limits import MAX_MESSAGE_BYTES

if TYPE_CHECKING:
    from netkiln.data.tables.table import Table


def _file(given: Given) -> tuple[bytes, bytes] | None:
    if len(given) == 1 and given[0][0] == FILE_INPUT and given[0][1].dtype.hasobject and given[0][1].shape == (2,):
        return given[0][1][0], given[0][1][1]
    return None


def may_be_packed(given: Given) -> bool:
    """Whether reading it could take far longer than its size suggests."""
    return bool((file := _file(given)) and not file[1].startswith((b"{", b"[{")))


def given_document(given: Given) -> DocumentSource | None:
    if not (file := _file(given)):
        return None
    name = file[0].decode(errors="replace") or "The table"
    with open_source(BytesIO(file[1]), name, 4 * MAX_MESSAGE_BYTES) as source:
        if not isinstance(source, DocumentSource):
            raise InvalidInput("BAD_TABLE", f"{name} holds images or arrays, but the model takes a table.")
        return source.loaded()


def given_table(given: Given) -> "Table":
    from netkiln.data.tables.columns import from_arrays  # Arrow takes 40 MB, and plain texts need none.

    document = given_document(given)
    if not len(table := document.table if document else from_arrays(given)):
        raise InvalidInput("NO_INPUT", "The input has no rows.")
    return table


def typed_columns(given: Given, names: Sequence[str]) -> dict[str, list[Any]] | None:
    """Plain values, if they come as tensors or a JSON array of rows, with exactly these names."""
    try:
        if file := _file(given):
            rows = json.loads(file[1])
            return {name: [row[name] for row in rows] for name in names}
        arrays = dict(given)
        if len({array.shape for array in arrays.values()}) > 1 or given[0][1].ndim != 1 or not given[0][1].size:
            return None
        return {name: as_texts(one, name) if (one := arrays[name]).dtype.hasobject else one.tolist() for name in names}
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
