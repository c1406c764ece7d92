"""Takes a model's columns from a table, as the types that the model needs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netkiln.data.column_names import match_names
from netkiln.data.labels import Labels
from netkiln.data.tables.roles import describe_column
from netkiln.data.tables.table import Cells, Table, cells, is_number, unique_names
from netkiln.data.tables.values import Parsed, flags, is_missing, numbers, typed_numbers
from netkiln.errors import InvalidInput, listing, refuse_bad_rows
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
    found: Mapping[str, str | None] = dict(zip(needed, match_names(needed, table.names), strict=True))
    if manifest.headerless or not table.has_header:
        wanted, targets = set(needed), set(manifest.spec.target)
        without_target = [name for name in manifest.columns if name not in targets or name in wanted]
        orders = manifest.columns, without_target, [name for name in manifest.columns if name in wanted]
        order = next((names for names in orders if len(names) == len(table.names)), [])
        by_position = dict(zip(order, table.names, strict=False))
        found = found if table.has_header and all(found.values()) else {name: by_position.get(name) for name in needed}
    if lacking := [name for name, match in found.items() if not match]:
        has = (
            f"It has: {listing(table.names, 30)}"
            if table.has_header
            else f"It has {len(table.names)} columns and no header"
        )
        raise InvalidInput("NO_SUCH_COLUMN", f"{table.name} has no column {listing(lacking)}. {has}.")
    return replace(table, names=list(needed), columns=[table.column(str(found[name])) for name in needed])


def from_arrays(given: Sequence[tuple[str, Array]]) -> Table:
    """From one tensor for each column."""
    if len({array.size for _, array in given}) != 1 or any(
        array.size != len(np.atleast_1d(array)) for _, array in given
    ):
        raise InvalidInput("WRONG_SHAPE", "Each column must be a tensor of shape [rows], with the same rows.")
    try:
        columns = [pa.array(array.ravel(), pa.large_string() if array.dtype.hasobject else None) for _, array in given]
    except pa.ArrowException:
        raise InvalidInput("BAD_TENSOR", "A column must hold numbers, or text in UTF-8.") from None
    names = [name for name, _ in given]
    return Table("the input", unique_names(names), columns, has_header=any(names))


def complaints(table: Table, name: str, bad: Array, kind: str) -> dict[int, str]:
    """By row."""
    rows = np.flatnonzero(bad)
    texts = cells(table.column(name).take(rows)).to_pylist() if len(rows) else []
    return {row: f"{text[:80]!r} in {name!r} is not {kind}." for row, text in zip(rows.tolist(), texts, strict=True)}


def checked(table: Table, name: str, parsed: Parsed, kind: str) -> Array:
    refuse_bad_rows(table.name, complaints(table, name, parsed.bad, kind))
    return parsed.values


def parsed_numbers(table: Table, name: str) -> Parsed:
    column = table.column(name)
    return typed_numbers(column) if is_number(column) else numbers(table[name], table.decimal_comma)


def number_column(table: Table, name: str) -> Array:
    """NaN where a value is missing."""
    return checked(table, name, parsed_numbers(table, name), "a number")


def number_rows(table: Table, names: Sequence[str], dtype: Any = np.float32) -> tuple[Array, dict[int, str]]:
    """For a tensor, which cannot have gaps. A bad row is filled like a good one, to hold its place."""
    columns = list(map(table.column, names))
    if len({one.type for one in columns}) == 1 and is_number(columns[0]) and not any(one.null_count for one in columns):
        # With a stride that is a power of two, turning it round would miss the cache at every step.
        turned = np.empty((len(columns), len(table) + 72), columns[0].to_numpy().dtype)[:, : len(table)]
        rows = np.ascontiguousarray(np.stack([one.to_numpy() for one in columns], out=turned).T)
        if rows.dtype.kind != "f" or np.isfinite(rows).all():
            return rows, {}
    values = np.empty((len(names), len(table)), np.float32 if dtype == np.float32 else float)
    errors: dict[int, str] = {}
    for name, target in zip(names, values, strict=True):
        with np.errstate(over="ignore"):
            target[:] = parsed_numbers(table, name).values
        errors = complaints(table, name, ~np.isfinite(target), "a number") | errors
    good = next((row for row in range(len(table)) if row not in errors), None)
    values[:, list(errors)] = 0 if good is None else values[:, good, None]
    return values.T, errors


def label_column(column: Cells, name: str) -> tuple[Labels, Array]:
    """The labels, and which rows have one. Words such as None are labels, unless the others are numbers."""
    absent = flags(pc.equal(column, "")) if numbers(pc.unique(column)).bad.any() else is_missing(column)
    coded = pc.dictionary_encode(column.filter(~absent))
    distinct = Labels.of(np.array(coded.dictionary.to_pylist(), object), repr(name))
    return Labels(distinct.classes, distinct.codes[coded.indices.to_numpy()]), ~absent
