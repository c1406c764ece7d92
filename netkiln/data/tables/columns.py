"""Takes a model's columns from a table, as the types that the model needs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netkiln.data.column_names import match_name
from netkiln.data.labels import Labels
from netkiln.data.tables.roles import describe_column
from netkiln.data.tables.table import Cells, Table, cells, unique_names
from netkiln.data.tables.values import Parsed, flags, is_missing, numbers
from netkiln.errors import InvalidInput, listing
from netkiln.tensors import Array
from netkiln.v1.models_pb2 import Manifest


def aligned(table: Table, manifest: Manifest, needed: Sequence[str]) -> Table:
    """The `needed` columns under the names that training used. Without a header on either side, position decides."""
    if (
        manifest.headerless
        and table.has_header
        and all(describe_column(table, name).role not in ("number", "date") for name in table.names)
    ):
        # Among words alone, a header cannot be told from a row. Training's file had none.
        rows = [pa.concat_arrays([cells([name]), table[name]]) for name in table.names]
        table = replace(table, names=unique_names([""] * len(rows)), columns=rows, has_header=False)
    found: Mapping[str, str | None] = {name: match_name(name, table.names) for name in needed}
    if manifest.headerless or not table.has_header:
        without_target = [name for name in manifest.columns if name not in manifest.spec.target or name in needed]
        order = next(
            (names for names in (manifest.columns, without_target, needed) if len(names) == len(table.names)), []
        )
        by_position = dict(zip(order, table.names, strict=False))
        found = found if table.has_header and all(found.values()) else {name: by_position.get(name) for name in needed}
    if lacking := [name for name, match in found.items() if not match]:
        has = (
            f"It has: {listing(table.names, 30)}"
            if table.has_header
            else f"It has {len(table.names)} columns and no header"
        )
        raise InvalidInput("NO_SUCH_COLUMN", f"{table.name} has no column {listing(lacking)}. {has}.")
    return replace(table, names=list(needed), columns=[table[str(found[name])] for name in needed])


def from_arrays(given: Sequence[tuple[str, Array]]) -> Table:
    """From one tensor for each column."""
    if len({array.size for _, array in given}) != 1 or any(
        array.size != len(np.atleast_1d(array)) for _, array in given
    ):
        raise InvalidInput("WRONG_SHAPE", "Each column must be a tensor of shape [rows], with the same rows.")
    try:
        columns = [
            cells(pa.array(array.ravel(), pa.large_binary() if array.dtype.hasobject else None)) for _, array in given
        ]
    except pa.ArrowException:
        raise InvalidInput("BAD_TENSOR", "A column must hold numbers, or text in UTF-8.") from None
    return Table("the input", [name for name, _ in given], columns)


def checked(table: Table, name: str, parsed: Parsed, kind: str) -> Array:
    if parsed.bad.any():
        row = int(parsed.bad.argmax())
        raise InvalidInput(
            "BAD_VALUES",
            f"Row {row + 1:,} of {table.name} has {table[name][row].as_py()[:80]!r} for {name!r}, which is not {kind}.",
        )
    return parsed.values


def number_column(table: Table, name: str) -> Array:
    """NaN where a value is missing."""
    return checked(table, name, numbers(table[name], table.decimal_comma), "a number")


def label_column(column: Cells, name: str) -> tuple[Labels, Array]:
    """The labels, and which rows have one. Words such as None are labels, unless the others are numbers."""
    absent = flags(pc.equal(column, "")) if numbers(pc.unique(column)).bad.any() else is_missing(column)
    coded = pc.dictionary_encode(column.filter(~absent))
    distinct = Labels.of(np.array(coded.dictionary.to_pylist(), object), repr(name))
    return Labels(distinct.classes, distinct.codes[coded.indices.to_numpy()]), ~absent
