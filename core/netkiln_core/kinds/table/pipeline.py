"""From a table's mixed columns to rows of numbers."""

import numpy as np

from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.inputs import Given, Inputs, Options, check_decoded_size
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.base.table_input import typed_columns
from netkiln_core.kinds.table.encoding import RowEncoder

# A request of up to this size is first tried without Arrow, whose fixed costs would outweigh the work.
_SMALL_REQUEST_BYTES = 20_000


class TablePipeline(Pipeline):
    def __init__(self, version: Version) -> None:
        super().__init__(version)
        self._encoder = RowEncoder(self.manifest.table, warns=True)

    def encode(self, given: Given, options: Options) -> Inputs:
        if _is_small(given) and (columns := typed_columns(given, self.columns)):
            rows = self._encoder.encode_typed(columns)
            if rows is not None:
                return Inputs(rows=rows)
        if len(given) == 1:
            [(name, array)] = given
            if not name and array.ndim == 2:  # One array of rows, with the columns in their training order.
                given = [("", column) for column in array.T]
        return super().encode(given, options)

    def encode_table(self, table: Table, options: Options) -> Inputs:
        check_decoded_size(len(table), 8 * self._encoder.width, "rows")
        rows, errors = self._encoder.encode(table)
        return Inputs(rows=rows).with_errors(errors)

    def examples(self, rows: int) -> Inputs:
        return Inputs(rows=np.zeros((rows, self._encoder.width)))


def _is_small(given: Given) -> bool:
    if sum(array.nbytes for _, array in given) >= _SMALL_REQUEST_BYTES:
        return False
    text_bytes = sum(sum(map(len, array.flat)) for _, array in given if array.dtype.hasobject)
    return text_bytes < _SMALL_REQUEST_BYTES
