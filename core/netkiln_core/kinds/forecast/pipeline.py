"""From rows of history to a forecaster's input."""

from typing import TYPE_CHECKING

import numpy as np

from netkiln.errors import InvalidInput, OverLimit, listing
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.column_pipeline import ColumnPipeline
from netkiln_core.kinds.base.pipeline import MAX_DECODED_BYTES, Given, Inputs, Options

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table


class ForecastPipeline(ColumnPipeline):
    """Rows of history go in, and one forecast for each series comes out."""

    def __init__(self, manifest: Manifest) -> None:
        from netkiln_core.kinds.forecast.series import columns_of

        super().__init__(manifest)
        self.columns = columns_of(manifest)

    def is_slow(self, size_bytes: int, given: Given, options: Options) -> bool:
        return True

    def encode_table(self, table: "Table", options: Options) -> Inputs:
        from netkiln_core.kinds.forecast import series

        manifest, spec, format = self._manifest, self._manifest.spec, self._manifest.series
        windows, moments, names = [], [], []
        found = series.read_series(table, manifest)
        if len(found) > (most := MAX_DECODED_BYTES // self.examples(1)["history"].nbytes):
            raise OverLimit("TOO_MANY_ROWS", f"This model takes {most:,} series a request at most.")
        for one in found:
            which = f" of {one.name!r}" if one.name else ""
            if not len(one.steps):
                raise InvalidInput(
                    "NO_INPUT", f"No row{which} has a value for {listing(spec.target)} to forecast from."
                )
            windows.append(series.dense(one, one.ends()[1] + 1 - spec.window, spec.window, format))
            for target, column in zip(spec.target, windows[-1].T, strict=False):
                if np.isnan(column).all():
                    raise InvalidInput("NO_INPUT", f"The last {spec.window} steps{which} have no value for {target!r}.")
            moments.append(series.forecast_times(one, manifest))
            names.append(one.name)
        inputs = Inputs(history=np.stack(windows))
        inputs.side_outputs = np.array(moments, object), np.array(names, object)
        return inputs

    def examples(self, rows: int, other_sizes: int = 8) -> Inputs:
        spec = self._manifest.spec
        width = len(spec.target) + len(spec.inputs) + 4 * len(self._manifest.series.periods)
        return Inputs(history=np.ones((rows, spec.window, width)))
