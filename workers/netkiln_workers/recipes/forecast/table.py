"""Finds the series in a training table."""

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
from netkiln_workers.recipes.source_table import with_learnt_readings
from netkiln_workers.training.problem import TrainingContext


def table_with_readings(context: TrainingContext, spec: TrainingSpec) -> Table:
    table, names = context.data.table(), spec.time_column
    is_dated = len(names) == 1 and share_of_times(table[names[0]], names[0]) > 0.5
    roles = dict.fromkeys(spec.inputs, "number") | dict.fromkeys(names, "date" if is_dated else "number")
    return with_learnt_readings(context, table, spec, roles)


def _find_grid(table: Table, manifest: Manifest) -> None:
    names = manifest.spec.time_column
    is_dated = len(names) > 1 or any(table.reading(name).role == "date" for name in names)
    manifest.series.unit = "seconds" if is_dated else "number" if names else "row"
    if not (valued := series.has_target(table, manifest)).any():
        raise no_targets(table, manifest.spec.target)
    if not names:
        manifest.series.step = 1
        return
    rows = {name: own[valued[own]] for name, own in series.rows_by_series(table, manifest).items() if valued[own].any()}
    find_grid(Timeline.of(table, manifest), rows, manifest.series)


def find_series(table: Table, spec: TrainingSpec) -> tuple[TrainingSpec, Manifest, list[Series]]:
    """If times repeat and no series column is given, takes the first column that tells their rows apart."""
    others = [name for name in table.names if name not in (*spec.target, *spec.time_column)]
    described = [] if spec.series_column else [describe_column(table, name) for name in others]
    candidates = [
        one.name for one in described if (one.role != "number" or one.whole) and 1 < one.distinct <= len(table) / 3
    ]
    first_error = None
    for column in [spec.series_column, *candidates]:
        tried = spec.but(series_column=column, inputs=tuple(one for one in spec.inputs if one != column))
        manifest = Manifest(spec=tried.to_message())
        try:
            _find_grid(table, manifest)
            found = series.series_with_values(table, manifest)
            # A column whose values merely differ by chance would cut the table into scraps.
            if (
                column == spec.series_column
                or len(found)
                <= 2 * np.unique(np.concatenate([one.steps for one in found]), return_counts=True)[1].mean()
            ):
                return tried, manifest, found
        except InvalidInput as error:
            if error.reason != "REPEATED_TIME":
                raise
            first_error = first_error or error
    assert first_error
    raise first_error
