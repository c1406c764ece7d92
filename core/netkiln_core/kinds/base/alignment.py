"""Finds a model's columns in a table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from netkiln.errors import InvalidInput, quoted_list
from netkiln.protocol.manifests import takes_whole_table
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.column_names import match_names
from netkiln_core.formats.tables.table import Table, cells, unique_names

# For each of a model's columns: the name that it has in a given table, if it is there.
Sources = Mapping[str, str | None]


def aligned(table: Table, manifest: Manifest, needed: Sequence[str]) -> Table:
    """The `needed` columns under the names that training used, and with the readings that it learnt.

    If the table or the training file has no header, position decides.
    """
    readings = {reading.column: reading for reading in manifest.readings}
    wanted = list(needed)
    if not table.as_rows:  # A file's targets are kept too if they are numbers, since they may show its decimal mark.
        wanted += [name for name in manifest.spec.target if name in readings and readings[name].role == "number"]
    wanted = list(dict.fromkeys(wanted))

    sources: Sources = dict(zip(wanted, match_names(wanted, table.names), strict=True))
    has_all_names = table.has_header and all(sources[name] for name in needed)
    if (manifest.headerless or not table.has_header) and not has_all_names:
        sources = _by_position(table, manifest, set(needed))
    if table.absent is not None and table.has_header and not takes_whole_table(manifest):
        table, sources = _with_absent_keys(table, manifest, sources)
    if lacking := [name for name in needed if not sources.get(name)]:
        raise _no_such_columns(table, lacking)

    found = {name: source for name in wanted if (source := sources.get(name))}
    return replace(
        table,
        names=list(found),
        columns=[table.column(source) for source in found.values()],
        readings={name: readings[name] for name in found if name in readings},
    )


def _no_such_columns(table: Table, lacking: Sequence[str]) -> InvalidInput:
    if table.has_header:
        has = f"It has: {quoted_list(table.names, 30)}"
    else:
        has = f"It has {len(table.names)} columns, and its first row was taken for data, not for a header"
    return InvalidInput("NO_SUCH_COLUMN", f"{table.name} has no column {quoted_list(lacking)}. {has}.")


def _with_absent_keys(table: Table, manifest: Manifest, sources: Sources) -> tuple[Table, Sources]:
    """For rows that came as mappings: each row that lacks a key gets a fault, whatever keys the other rows have.

    A row may leave out a column that had gaps in training, unless it also has a key that the model does not know,
    which may be that column's name misspelt.
    """
    absent = table.absent or {}
    if all(source and source not in absent for source in sources.values()):
        return table, sources
    all_rows = np.arange(len(table))

    def rows_lacking(key: str | None) -> Array:
        return np.isin(all_rows, absent.get(key, ())) if key else np.ones(len(all_rows), bool)

    has_unknown_key = np.zeros(len(table), bool)
    for key in set(table.names) - set(match_names(manifest.columns, table.names)):
        has_unknown_key |= ~rows_lacking(key)
    columns_with_gaps = {column.name for column in manifest.table if column.has_gaps}
    faults: dict[int, str] = {}
    added: list[str] = []
    for name, source in sources.items():
        lacks_key = rows_lacking(source)
        counts_as_missing = lacks_key & ~has_unknown_key & (name in columns_with_gaps)
        for row in np.flatnonzero(lacks_key & ~counts_as_missing).tolist():
            faults[row] = f"The row has no {name!r}. Give null for a value that is missing."
        if missing_count := int(counts_as_missing.sum()):
            table.findings.add("MISSING_VALUE", f"A row without {name!r} counts as missing it.", missing_count)
            if not source:
                added.append(name)
    table = replace(
        table,
        names=[*table.names, *added],
        columns=[*table.columns, *(cells([""] * len(table)) for _ in added)],
        faults={**faults, **table.faults},
    )
    return table, {**sources, **{name: name for name in added}}


def _by_position(table: Table, manifest: Manifest, needed: set[str]) -> dict[str, str]:
    """The table may have all the training file's columns, all but the targets, or only those that are needed."""
    without_targets = [name for name in manifest.columns if name not in manifest.spec.target or name in needed]
    only_needed = [name for name in manifest.columns if name in needed]
    for order in (manifest.columns, without_targets, only_needed):
        if len(order) == len(table.names):
            if len(order) > 1:
                table.check_ordered(f"the keys {quoted_list(order)}, or a file")
            return dict(zip(order, table.names, strict=True))
    return {}


def from_arrays(given: Sequence[tuple[str, Array]]) -> Table:
    """From one tensor for each column."""
    have_same_size = len({array.size for _, array in given}) == 1
    have_one_value_a_row = all(array.size == len(np.atleast_1d(array)) for _, array in given)
    if not (have_same_size and have_one_value_a_row):
        raise InvalidInput("WRONG_SHAPE", "Each column must be a tensor of shape [rows], with the same rows.")
    try:
        columns = [pa.array(array.ravel(), pa.large_string() if array.dtype.hasobject else None) for _, array in given]
    except pa.ArrowException:
        raise InvalidInput("BAD_TENSOR", "A column must hold numbers, or text in UTF-8.") from None
    names = [name for name, _ in given]
    return Table("the input", unique_names(names), columns, has_header=any(names), as_rows=True)
