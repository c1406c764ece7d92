"""Forecasting."""

import numpy as np
import torch
from torch import Tensor

from netkiln.errors import InvalidInput
from netkiln.protocol.tensors import Array
from netkiln.specs import Rnn, TrainingSpec
from netkiln.specs.training import MAX_HORIZON
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.tables.roles import describe_column
from netkiln_core.formats.tables.table import Table
from netkiln_core.formats.tables.times import share_of_times
from netkiln_core.kinds.base.targets import no_targets
from netkiln_core.kinds.forecast import series
from netkiln_core.kinds.forecast.backtest import recent_file
from netkiln_core.kinds.forecast.files import RECENT_FILE
from netkiln_core.kinds.forecast.series import Series
from netkiln_core.kinds.forecast.time_grid import Timeline, find_grid
from netkiln_core.sizing.costs import recurrent_cost
from netkiln_workers.networks.forecaster import Forecaster
from netkiln_workers.recipes.source_table import enter_table, with_learnt_readings
from netkiln_workers.tasks.forecast import Forecast
from netkiln_workers.training.batches import Batch, RowBatches
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import check_memory
from netkiln_workers.training.export import Signature, some_rows
from netkiln_workers.training.problem import Problem, TrainingContext


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    device, before = context.device, context.earlier
    table = _with_readings(context, spec)
    spec, manifest, found = _read(table, spec)
    enter_table(context, table, manifest)
    if before:
        manifest.series.periods[:] = before.series.periods
    targets, values = len(spec.target), found[0].values.shape[1]
    longest, asked_ahead = max(len(one.steps) for one in found), max(one.steps_ahead().max(initial=1) for one in found)
    horizon = spec.horizon or int(max(1, min(asked_ahead, longest // 4, MAX_HORIZON)))
    window = spec.window or max(2, min(max(28, 3 * horizon), longest // 4))
    manifest.spec.window, manifest.spec.horizon = window, horizon
    grid, steps, owners = laid_out = series.laid_out(found, manifest)
    rows = series.origins(laid_out, manifest)
    spec = spec.filled(horizon=horizon, window=window, validation_fraction=0.1 * (len(rows) >= 50 + 10 * horizon))
    # Validation is the latest part, and no training target reaches into it.
    cut = (
        np.quantile(steps[rows], 1 - spec.validation_fraction, method="higher")
        if len(rows) and spec.validation_fraction
        else np.inf
    )
    split = rows[steps[rows + horizon - 1] < cut], rows[steps[rows] >= cut]
    if len(split[0]) < 2:
        raise InvalidInput(
            "SERIES_TOO_SHORT", f"{table.name} has too few values in a row to learn from: {longest:,} at most."
        )

    network = spec.network or Rnn()
    assert isinstance(network, Rnn)
    network = network.filled(hidden=32 if len(rows) < 10_000 else 64, layers=1, dropout=0.1, bidirectional=False)
    size = recurrent_cost(network, grid.shape[1] + values + targets, window)
    spec = spec.but(network=network).filled(clip_norm=1.0)
    spec = spec.filled(patience=30 if len(rows) < 1000 else 0)  # Few rows get many epochs, and can be learnt by heart.
    spec = with_schedule(
        spec, len(split[0]), 2 * size.multiplications, device, epochs=(2, 10), adam_rate=3e-3, adam_decay=0.5
    )
    check_memory(spec, size, grid.nbytes, device)

    earlier = np.where((steps < cut)[:, None], grid[:, :targets], np.nan)
    levels = _levels(earlier)
    spreads = np.array([_levels(part, levels[1])[1] for part in np.split(earlier, np.flatnonzero(np.diff(owners)) + 1)])
    held, held_spreads = (torch.from_numpy(array).to(device.torch) for array in (grid, spreads[owners]))
    earlier_steps, after = torch.arange(-window, 0, device=device.torch), torch.arange(horizon, device=device.torch)

    def fetch(rows: Tensor) -> Batch:
        return held[rows[:, None] + earlier_steps], torch.cat(
            [held_spreads[rows, None], held[rows[:, None] + after, :targets]], 1
        )

    for name in series.columns_of(manifest):
        is_text = name == spec.series_column or (
            name in spec.time_column and len(spec.time_column) == 1 and manifest.series.unit != "number"
        )
        manifest.inputs.add(name=name, datatype="BYTES" if is_text else "FP64", shape=[-1])
    manifest.outputs.add(name="forecast", datatype="FP64", shape=[-1, horizon, targets])
    manifest.outputs.add(name="time", datatype="BYTES", shape=[-1, horizon])
    manifest.outputs.add(name="series", datatype="BYTES", shape=[-1])
    axes = {"history": {0: "rows"}, "forecast": {0: "rows"}}
    ordered = f"by {', '.join(map(repr, spec.time_column))}" if spec.time_column else "in the file's order"
    return Problem(
        spec,
        lambda: Forecaster(
            network, (window, grid.shape[1]), values, horizon, torch.from_numpy(levels), len(found) == 1
        ),
        Forecast(),
        RowBatches(fetch, split, spec, device.torch),
        manifest,
        Signature(axes, lambda count, _: {"history": grid[some_rows(rows, count)[:, None] + np.arange(-window, 0)]}),
        f"{', '.join(map(repr, spec.target))} in {len(found):,} series {ordered}, {horizon} ahead from {window} steps, "
        f"{len(split[0]):,} training and {len(split[1]):,} later validation rows from {table.name}",
        files=lambda _: {RECENT_FILE: recent_file(found, window)},
    )


def _with_readings(context: TrainingContext, spec: TrainingSpec) -> Table:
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


def _read(table: Table, spec: TrainingSpec) -> tuple[TrainingSpec, Manifest, list[Series]]:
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


def _levels(values: Array, least: Array | float = 1) -> Array:
    """Each column's mean and spread. One without any spread gets `least`."""
    masked = np.ma.masked_invalid(values)
    spread = masked.std(axis=0).filled(0)
    return np.stack([masked.mean(axis=0).filled(0), np.where(spread > 0, spread, least)])
