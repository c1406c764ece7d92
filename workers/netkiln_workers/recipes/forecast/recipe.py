"""Forecasting."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from netkiln.errors import InvalidInput
from netkiln.protocol.tensors import Array
from netkiln.specs import Rnn, TrainingSpec
from netkiln.specs.training import MAX_HORIZON
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.forecast import series
from netkiln_core.kinds.forecast.backtest import recent_file
from netkiln_core.kinds.forecast.files import RECENT_FILE
from netkiln_core.kinds.forecast.series import LaidOut, Series
from netkiln_core.sizing.costs import Cost, recurrent_cost
from netkiln_workers.networks.forecaster import Forecaster
from netkiln_workers.recipes.forecast.table import find_series, table_with_readings
from netkiln_workers.recipes.source_table import record_table
from netkiln_workers.tasks.forecast import Forecast
from netkiln_workers.training.batches import Batch, RowBatches
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import Device, check_memory
from netkiln_workers.training.export import Signature, some_rows
from netkiln_workers.training.problem import Problem, Recipe, TrainingContext
from netkiln_workers.training.ramps import interpolated_width, ramp

# A small recurrent network's arithmetic runs this much slower than the CNN's, by which the budget is set.
_RNN_SLOWNESS = 2


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    device = context.device
    table = table_with_readings(context, spec)
    spec, manifest, all_series = find_series(table, spec)
    record_table(context, table, manifest)
    if context.earlier:
        manifest.series.periods[:] = context.earlier.series.periods
    longest = max(len(one.steps) for one in all_series)
    horizon = spec.horizon or _default_horizon(all_series, longest)
    window = spec.window or max(2, min(max(28, 3 * horizon), longest // 4))
    manifest.spec.window, manifest.spec.horizon = window, horizon

    laid_out = series.laid_out(all_series, manifest)
    grid, steps, _ = laid_out
    origins = series.origins(laid_out, manifest)
    has_rows_to_spare = len(origins) >= 50 + 10 * horizon
    spec = spec.with_defaults(horizon=horizon, window=window, validation_fraction=0.1 if has_rows_to_spare else 0.0)
    # Validation is the latest part, and no training target reaches into it.
    validation_start = _first_validation_step(steps[origins], spec.validation_fraction or 0)
    training_rows = origins[steps[origins + horizon - 1] < validation_start]
    validation_rows = origins[steps[origins] >= validation_start]
    if len(training_rows) < 2:
        raise InvalidInput(
            "SERIES_TOO_SHORT", f"{table.name} has too few values in a row to learn from: {longest:,} at most."
        )

    target_count, value_count = len(spec.target), len(spec.target) + len(spec.inputs)
    # Besides the grid's columns, the network gets a flag for each value that is known, and each target's level.
    spec, size = _resolved(spec, len(origins), len(training_rows), grid.shape[1] + value_count + target_count, device)
    network = spec.network
    assert isinstance(network, Rnn)
    check_memory(spec, size, grid.nbytes, device)

    training_targets = np.where((steps < validation_start)[:, None], grid[:, :target_count], np.nan)
    levels = _mean_and_spread(training_targets, default_spread=1)
    fetch = _fetcher(laid_out, _spread_of_each_row(laid_out, training_targets, levels[1]), window, horizon, device)

    def build() -> Forecaster:
        shape = window, grid.shape[1]
        return Forecaster(network, shape, value_count, horizon, torch.from_numpy(levels), len(all_series) == 1)

    def example(count: int, _: int) -> dict[str, Array]:
        return {"history": laid_out.windows_before(some_rows(origins, count), window)}

    _describe_tensors(manifest)
    order = f"by {', '.join(map(repr, spec.time_column))}" if spec.time_column else "in the file's order"
    return Problem(
        spec=spec,
        build=build,
        task=Forecast(),
        batches=RowBatches(fetch, (training_rows, validation_rows), spec, device.torch),
        manifest=manifest,
        signature=Signature({"history": {0: "rows"}, "forecast": {0: "rows"}}, example),
        summary=f"{', '.join(map(repr, spec.target))} in {len(all_series):,} series {order}, {horizon} ahead from "
        f"{window} steps, {len(training_rows):,} training and {len(validation_rows):,} later validation rows from "
        f"{table.name}",
        files=lambda _: {RECENT_FILE: recent_file(all_series, window)},
    )


def _default_horizon(all_series: list[Series], longest: int) -> int:
    """As far as the data's future rows reach, within a quarter of the longest series."""
    furthest_asked = max(one.steps_ahead().max(initial=1) for one in all_series)
    return int(max(1, min(furthest_asked, longest // 4, MAX_HORIZON)))


def _first_validation_step(steps: Array, validation_fraction: float) -> float:
    if not len(steps) or not validation_fraction:
        return math.inf
    return float(np.quantile(steps, 1 - validation_fraction, method="higher"))


def _resolved(
    spec: TrainingSpec, rows: int, training_rows: int, inputs: int, device: Device
) -> tuple[TrainingSpec, Cost]:
    network = spec.network or Rnn()
    assert isinstance(network, Rnn)
    hidden = interpolated_width(32, 64, ramp(rows, 5000, 20_000))
    network = network.with_defaults(hidden=hidden, layers=1, dropout=0.1, bidirectional=False)
    size = recurrent_cost(network, inputs, spec.window or 0)
    # Few rows get many epochs, in which they can be learnt by heart.
    spec = spec.replace(network=network).with_defaults(clip_norm=1.0, patience=30 if rows < 1000 else 0)
    work = _RNN_SLOWNESS * size.multiplications
    return with_schedule(spec, training_rows, work, device, epochs=(2, 10), adam_rate=3e-3, adam_decay=0.5), size


def _mean_and_spread(values: Array, default_spread: Array | float) -> Array:
    """[2, columns]: each column's mean and standard deviation, without its gaps. A constant one gets the default."""
    masked = np.ma.masked_invalid(values)
    spread = masked.std(axis=0).filled(0)
    return np.stack([masked.mean(axis=0).filled(0), np.where(spread > 0, spread, default_spread)])


def _spread_of_each_row(laid_out: LaidOut, training_targets: Array, overall_spread: Array) -> Array:
    """That of the row's own series. The loss divides by it, so that small and large series count alike."""
    series_starts = np.flatnonzero(np.diff(laid_out.owners)) + 1
    spreads = [_mean_and_spread(own, overall_spread)[1] for own in np.split(training_targets, series_starts)]
    return np.asarray(np.array(spreads)[laid_out.owners])


def _fetcher(laid_out: LaidOut, spreads: Array, window: int, horizon: int, device: Device) -> Callable[[Tensor], Batch]:
    """A row's input is the window before it. Its target is its series' spread, and then the values from the row on."""
    grid_on_device = torch.from_numpy(laid_out.grid).to(device.torch)
    spreads_on_device = torch.from_numpy(spreads).to(device.torch)
    before = torch.arange(-window, 0, device=device.torch)
    ahead = torch.arange(horizon, device=device.torch)
    target_count = spreads.shape[1]

    def fetch(rows: Tensor) -> Batch:
        history = grid_on_device[rows[:, None] + before]
        future = grid_on_device[rows[:, None] + ahead, :target_count]
        return history, torch.cat([spreads_on_device[rows, None], future], dim=1)

    return fetch


def _describe_tensors(manifest: Manifest) -> None:
    """What a request and a reply hold in the Open Inference Protocol."""
    spec = manifest.spec
    text_columns = {spec.series_column}
    if len(spec.time_column) == 1 and manifest.series.unit != "number":
        text_columns.update(spec.time_column)
    for name in series.columns_of(manifest):
        manifest.inputs.add(name=name, datatype="BYTES" if name in text_columns else "FP64", shape=[-1])
    manifest.outputs.add(name="forecast", datatype="FP64", shape=[-1, spec.horizon, len(spec.target)])
    manifest.outputs.add(name="time", datatype="BYTES", shape=[-1, spec.horizon])
    manifest.outputs.add(name="series", datatype="BYTES", shape=[-1])


RECIPE = Recipe(prepare)
