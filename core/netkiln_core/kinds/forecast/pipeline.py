"""Rows of history go in, and a forecast for each step ahead of each series comes out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from netkiln.errors import InvalidInput, quoted_list
from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import BatchPrediction
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.answers import Answers, NumberAnswers, OutputColumns
from netkiln_core.kinds.base.inputs import Given, Inputs, Options, check_decoded_size
from netkiln_core.kinds.base.job_data import JobData
from netkiln_core.kinds.base.pieces import EvaluationSet
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.forecast import series
from netkiln_core.kinds.forecast.backtest import backtest
from netkiln_core.kinds.forecast.series import Series


class ForecastAnswers(NumberAnswers):
    """The outputs are the values [series, steps, targets], their times [series, steps], and the series' names.

    A step that was not asked for has an empty time, and gets no answer.
    """

    def input_rows(self, outputs: Sequence[Array]) -> Array:
        _, times, _ = outputs
        return np.nonzero(times != "")[0]

    def _by_step(self, outputs: Sequence[Array]) -> tuple[Array, Array, Array]:
        """The same three outputs, with a row for each answer."""
        values, times, names = outputs
        is_asked = times != ""
        return values[is_asked], times[is_asked], names[self.input_rows(outputs)]

    def predictions(self, outputs: Sequence[Array]) -> list[dict[str, Any]]:
        values, times, names = self._by_step(outputs)
        steps = zip(values.tolist(), times, names, strict=True)
        return [{"values": own_values, "time": time, "series": name} for own_values, time, name in steps]

    def columns(self, outputs: Sequence[Array]) -> OutputColumns:
        values, times, names = self._by_step(outputs)
        series_column = {"series": pa.array(names)} if self.manifest.spec.series_column else {}
        return {**series_column, "time": pa.array(times), **super().columns([values])}


class ForecastPipeline(Pipeline):
    def __init__(self, version: Version) -> None:
        super().__init__(version)
        self.columns = series.columns_of(self.manifest)

    def is_slow(self, size_bytes: int, given: Given, options: Options) -> bool:
        return True

    def encode_table(self, table: Table, options: Options) -> Inputs:
        all_series = series.read_series(table, self.manifest)
        check_decoded_size(len(all_series), self.row_bytes, "series")
        windows, times = [], []
        for one in all_series:
            windows.append(self._last_window(one))
            times.append(series.forecast_times(one, self.manifest))
        inputs = Inputs(history=np.stack(windows))
        inputs.side_outputs = np.array(times, object), np.array([one.name for one in all_series], object)
        return inputs

    def _last_window(self, one: Series) -> Array:
        spec = self.manifest.spec
        which = f" of {one.name!r}" if one.name else ""
        if not len(one.steps):
            raise InvalidInput(
                "NO_INPUT", f"No row{which} has a value for {quoted_list(spec.target)} to forecast from."
            )
        window = series.dense(one, one.last_open_step + 1 - spec.window, spec.window, self.manifest.series)
        for position, target in enumerate(spec.target):
            if np.isnan(window[:, position]).all():
                raise InvalidInput("NO_INPUT", f"The last {spec.window} steps{which} have no value for {target!r}.")
        return window

    def examples(self, rows: int) -> Inputs:
        spec = self.manifest.spec
        width = len(spec.target) + len(spec.inputs) + series.INPUTS_PER_PERIOD * len(self.manifest.series.periods)
        return Inputs(history=np.ones((rows, spec.window, width)))

    def answers(self, options: Options) -> Answers:
        return ForecastAnswers(self.manifest)

    def check_batch(self, work: BatchPrediction) -> None:
        super().check_batch(work)
        if work.keep:
            raise InvalidInput("BAD_SPEC", "A forecast has its own rows, so no column can be kept.")

    def evaluation_set(self, data: JobData) -> EvaluationSet:
        return backtest(self.version, data)
