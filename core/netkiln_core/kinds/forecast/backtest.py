"""Scores a forecaster by a forecast from every time step, with the error averaged over all the steps ahead."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np

from netkiln.errors import InvalidInput
from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import JobResult
from netkiln_core.kinds.base.inputs import Inputs
from netkiln_core.kinds.base.job_data import JobData
from netkiln_core.kinds.base.pieces import EvaluationSet, Predicted, in_pieces
from netkiln_core.kinds.base.pipeline import Version
from netkiln_core.kinds.base.table_scores import evaluation_table
from netkiln_core.kinds.base.targets import no_targets
from netkiln_core.kinds.forecast import series
from netkiln_core.kinds.forecast.files import RECENT_FILE
from netkiln_core.kinds.forecast.series import Series
from netkiln_core.kinds.forecast.time_texts import time_texts
from netkiln_core.scoring.metrics import regression_metrics

_PIECE_ROWS = 256


def backtest(version: Version, data: JobData) -> EvaluationSet:
    """If some rows are later than all that training had, only those are scored."""
    manifest = version.manifest
    spec, time_grid = manifest.spec, manifest.series
    has_times = time_grid.unit != "row"
    table = evaluation_table(data, manifest, series.columns_of(manifest))
    all_series = series.series_with_values(table, manifest)
    data.job.warn_of(table.findings.warnings())
    if not all_series:
        raise no_targets(table, spec.target)
    if has_times:
        recent = dict(np.load(BytesIO(version.read(RECENT_FILE))))
        all_series = [_after_training_rows(one, recent, spec.window) for one in all_series]

    laid_out = series.laid_out(all_series, manifest)
    origins = series.origins(laid_out, manifest)
    after_training = origins[laid_out.steps[origins] > time_grid.last_step]
    if has_times and len(after_training):
        origins = after_training
        [ended] = time_texts(np.array([time_grid.last_step]), all_series[0].timeline, time_grid)
        data.job.report(f"Scoring the {len(origins):,} rows after {ended}, where training ended.")
    if not len(origins):
        raise InvalidInput("SERIES_TOO_SHORT", f"{table.name} has no value with another shortly before it.")

    def encode(numbers: Sequence[int]) -> Inputs:
        return Inputs(history=laid_out.windows_before(origins[numbers], spec.window))

    def score(predicted: Predicted) -> JobResult:
        targets = laid_out.grid[:, : len(spec.target)]
        truths = targets[origins[:, None] + np.arange(spec.horizon)]
        last_values = _carried_forward(targets)[origins - 1, None]
        metrics = regression_metrics(predicted.first_output(), truths)
        metrics["last_value_rmse"] = regression_metrics(last_values, truths)["rmse"]
        return JobResult(rows=len(origins), metrics=metrics)

    return EvaluationSet(len(origins), in_pieces(range(len(origins)), _PIECE_ROWS, encode), score)


def recent_file(all_series: Sequence[Series], window: int) -> bytes:
    """The last `window` rows of each series that training had."""
    steps = [one.steps[-window:] for one in all_series]
    file = BytesIO()
    np.savez(
        file,
        names=np.repeat([one.name for one in all_series], [len(own) for own in steps]),
        steps=np.concatenate(steps),
        values=np.concatenate([one.values[-window:] for one in all_series]),
    )
    return file.getvalue()


def _after_training_rows(one: Series, recent: dict[str, Array], window: int) -> Series:
    """If a series follows on from the training data, it gets the end of that as the history of its first rows."""
    is_own = recent["names"] == one.name
    if not is_own.any():
        return one
    steps, values = recent["steps"][is_own], recent["values"][is_own]
    distance = one.first_open_step - one.calendar.open_steps(steps)[-1]
    if not 0 < distance <= window:
        return one
    return one._replace(steps=np.concatenate([steps, one.steps]), values=np.concatenate([values, one.values]))


def _carried_forward(values: Array) -> Array:
    """Each gap gets the last value before it in its column, or 0 if there is none."""
    row_numbers = np.arange(len(values))[:, None]
    last_known_rows = np.maximum.accumulate(np.where(np.isnan(values), 0, row_numbers), axis=0)
    return np.asarray(np.nan_to_num(np.take_along_axis(values, last_known_rows, axis=0)))
