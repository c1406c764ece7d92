"""Finds the series in a training table."""

from typing import NamedTuple

import numpy as np

from netkiln.errors import InvalidInput
from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.tables.roles import describe_column
from netkiln_core.formats.tables.table import Table
from netkiln_core.formats.tables.times import share_of_times
from netkiln_core.kinds.base.targets import no_targets
from netkiln_core.kinds.forecast import series
from netkiln_core.kinds.forecast.series import Series
from netkiln_core.kinds.forecast.time_grid import Timeline, find_grid
from netkiln_workers.recipes.source_table import target_roles, with_learnt_readings
from netkiln_workers.training.problem import TrainingContext


class FoundSeries(NamedTuple):
    spec: TrainingSpec
    """With the series column, if one was found."""
    manifest: Manifest
    """With the grid of times."""
    series: list[Series]


def table_with_readings(context: TrainingContext, spec: TrainingSpec) -> Table:
    table, time_columns = context.data.table(), spec.time_column
    is_dated = len(time_columns) == 1 and share_of_times(table[time_columns[0]], time_columns[0]) > 0.5
    roles = dict.fromkeys(spec.inputs, "number")
    roles |= dict.fromkeys(time_columns, "date" if is_dated else "number")
    return with_learnt_readings(context, table, roles | target_roles(spec))


def find_series(table: Table, spec: TrainingSpec) -> FoundSeries:
    """If times repeat and no series column is given, it takes the first column that tells their rows apart."""
    try:
        return _with_series_column(table, spec, spec.series_column)
    except InvalidInput as error:
        if error.reason != "REPEATED_TIME" or spec.series_column:
            raise
        repeated_time = error
    for column in _possible_series_columns(table, spec):
        try:
            found = _with_series_column(table, spec, column)
        except InvalidInput as error:
            if error.reason != "REPEATED_TIME":
                raise
            continue
        if _run_side_by_side(found.series):
            return found
    raise repeated_time


def _possible_series_columns(table: Table, spec: TrainingSpec) -> list[str]:
    """Those that hold names or whole numbers, each of which occurs in a few rows at least."""
    others = [describe_column(table, name) for name in table.names if name not in (*spec.target, *spec.time_column)]
    return [
        column.name
        for column in others
        if (column.role != "number" or column.whole) and 1 < column.distinct <= len(table) / 3
    ]


def _run_side_by_side(all_series: list[Series]) -> bool:
    """Whether an average time has half the series or more. A column that differs by chance cuts a table into scraps."""
    _, series_at_each_step = np.unique(np.concatenate([one.steps for one in all_series]), return_counts=True)
    return bool(series_at_each_step.mean() >= len(all_series) / 2)


def _with_series_column(table: Table, spec: TrainingSpec, column: str | None) -> FoundSeries:
    spec = spec.replace(series_column=column, inputs=tuple(name for name in spec.inputs if name != column))
    manifest = Manifest(spec=spec.to_message())
    _find_grid(table, manifest)
    return FoundSeries(spec, manifest, series.series_with_values(table, manifest))


def _find_grid(table: Table, manifest: Manifest) -> None:
    has_value = series.has_target(table, manifest)
    if not has_value.any():
        raise no_targets(table, manifest.spec.target)
    time_columns = manifest.spec.time_column
    if not time_columns:
        manifest.series.unit = "row"
        manifest.series.step = 1
        return
    is_dated = len(time_columns) > 1 or table.reading(time_columns[0]).role == "date"
    manifest.series.unit = "seconds" if is_dated else "number"
    rows_with_value = {name: rows[has_value[rows]] for name, rows in series.rows_by_series(table, manifest).items()}
    not_empty = {name: rows for name, rows in rows_with_value.items() if len(rows)}
    find_grid(Timeline.of(table, manifest), not_empty, manifest.series)
