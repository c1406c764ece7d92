"""Finds a model's columns in a table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from netkiln.errors import InvalidInput, listing
from netkiln.protocol.manifests import takes_whole_table
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.column_names import match_names
from netkiln_core.formats.tables.table import Table, cells, unique_names


def aligned(table: Table, manifest: Manifest, needed: Sequence[str]) -> Table:
    """The `needed` columns under the names that training used, and with its readings.

    Without a header on either side, position decides. A file keeps a target of numbers too, which may show its
    decimal mark.
    """
    readings = {reading.column: reading for reading in manifest.readings}
    targets = [name for name in manifest.spec.target if name in readings and readings[name].role == "number"]
    wanted = list(dict.fromkeys([*needed, *([] if table.as_rows else targets)]))
    found: Mapping[str, str | None] = dict(zip(wanted, match_names(wanted, table.names), strict=True))
    has_all_names = table.has_header and all(found[name] for name in needed)
    if (manifest.headerless or not table.has_header) and not has_all_names:
        found = _by_position(table, manifest, set(needed))
    unnamed: dict[int, str] = {}
    if table.absent is not None and table.has_header and not takes_whole_table(manifest):
        table, found, unnamed = _with_absent_keys(table, manifest, found)
    if lacking := [name for name in needed if not found.get(name)]:
        has = f"It has: {listing(table.names, 30)}"
        if not table.has_header:
            has = f"It has {len(table.names)} columns, and its first row was taken for data, not for a header"
        raise InvalidInput("NO_SUCH_COLUMN", f"{table.name} has no column {listing(lacking)}. {has}.")
    sources = {name: source for name in wanted if (source := found.get(name))}
    return replace(
        table,
        names=list(sources),
        columns=list(map(table.column, sources.values())),
        faults={**unnamed, **table.faults},
        readings={name: readings[name] for name in sources if name in readings},
    )


def _with_absent_keys(
    table: Table, manifest: Manifest, found: Mapping[str, str | None]
) -> tuple[Table, Mapping[str, str | None], dict[int, str]]:
    """Each row that was sent as a row is judged by its own keys.

    It may leave out a column that had gaps in training, unless it has a key that may be that one misspelt.
    """
    absent, found = table.absent or {}, dict(found)
    if all(source and source not in absent for source in found.values()):
        return table, found, {}

    def lacks(source: str | None) -> Array:
        return np.isin(np.arange(len(table)), absent.get(source, ())) if source else np.ones(len(table), bool)

    has_unknown_key = np.zeros(len(table), bool)
    for key in set(table.names) - set(match_names(manifest.columns, table.names)):
        has_unknown_key |= ~lacks(key)
    with_gaps = {column.name for column in manifest.table if column.has_gaps}
    faults: dict[int, str] = {}
    for name, source in found.items():
        excused = lacks(source) & ~has_unknown_key & (name in with_gaps)
        message = f"The row has no {name!r}. Give null for a value that is missing."
        faults |= dict.fromkeys(np.flatnonzero(lacks(source) & ~excused).tolist(), message)
        if excused.any():
            table.findings.add("MISSING_VALUE", f"A row without {name!r} counts as missing it.", int(excused.sum()))
        if excused.any() and not source:
            found[name] = name
            table = replace(table, names=[*table.names, name], columns=[*table.columns, cells([""] * len(table))])
    return table, found, faults


def _by_position(table: Table, manifest: Manifest, needed: set[str]) -> dict[str, str]:
    """The table may have all the training file's columns, all but the targets, or only those that are needed."""
    without_targets = [name for name in manifest.columns if name not in manifest.spec.target or name in needed]
    orders = manifest.columns, without_targets, [name for name in manifest.columns if name in needed]
    order = next((names for names in orders if len(names) == len(table.names)), [])
    if len(order) > 1:
        table.check_ordered(f"the keys {listing(order)}, or a file")
    return dict(zip(order, table.names, strict=False))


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
    return Table("the input", unique_names(names), columns, has_header=any(names), as_rows=True)
