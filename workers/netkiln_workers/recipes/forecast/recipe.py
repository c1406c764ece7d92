"""Forecasting."""

import numpy as np
import torch
from torch import Tensor

from netkiln.errors import InvalidInput
from netkiln.protocol.tensors import Array
from netkiln.specs import Rnn, TrainingSpec
from netkiln.specs.training import MAX_HORIZON
from netkiln_core.kinds.forecast import series
from netkiln_core.kinds.forecast.backtest import recent_file
from netkiln_core.kinds.forecast.files import RECENT_FILE
from netkiln_core.sizing.costs import recurrent_cost
from netkiln_workers.networks.forecaster import Forecaster
from netkiln_workers.recipes.forecast.table import find_series, table_with_readings
from netkiln_workers.recipes.source_table import record_table
from netkiln_workers.tasks.forecast import Forecast
from netkiln_workers.training.batches import Batch, RowBatches
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import check_memory
from netkiln_workers.training.export import Signature, some_rows
from netkiln_workers.training.problem import Problem, TrainingContext


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    device, before = context.device, context.earlier
    table = table_with_readings(context, spec)
    spec, manifest, found = find_series(table, spec)
    record_table(context, table, manifest)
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


def _levels(values: Array, least: Array | float = 1) -> Array:
    """Each column's mean and spread. One without any spread gets `least`."""
    masked = np.ma.masked_invalid(values)
    spread = masked.std(axis=0).filled(0)
    return np.stack([masked.mean(axis=0).filled(0), np.where(spread > 0, spread, least)])
