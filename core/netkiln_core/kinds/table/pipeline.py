"""The inputs of models that take a table's mixed columns, or its users and items."""

import numpy as np

from netkiln.errors import OverLimit
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.column_pipeline import ColumnPipeline
from netkiln_core.kinds.base.pipeline import MAX_DECODED_BYTES, Given, Inputs, Options
from netkiln_core.kinds.base.table_input import typed_columns
from netkiln_core.kinds.table.encoding import RowEncoder

_FEW_BYTES = 20_000


class TablePipeline(ColumnPipeline):
    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._encoder = RowEncoder(manifest.table, warns=True)

    def encode(self, given: Given, options: Options) -> Inputs:
        if sum(array.nbytes for _, array in given) < _FEW_BYTES and _text_bytes(given) < _FEW_BYTES:
            columns = typed_columns(given, self.columns)
            if columns and (rows := self._encoder.encode_typed(columns)) is not None:
                return Inputs(rows=rows)
        if len(given) == 1 and not given[0][0] and given[0][1].ndim == 2:  # An array, with the columns in order.
            given = [("", column) for column in given[0][1].T]
        return super().encode(given, options)

    def encode_table(self, table: Table, options: Options) -> Inputs:
        if len(table) > (most := MAX_DECODED_BYTES // (8 * self._encoder.width)):
            raise OverLimit("TOO_MANY_ROWS", f"This model takes {most:,} rows a request at most.")
        rows, errors = self._encoder.encode(table)
        return Inputs(rows=rows).failing(errors)

    def examples(self, rows: int, other_sizes: int = 8) -> Inputs:
        return Inputs(rows=np.zeros((rows, self._encoder.width)))


def _text_bytes(given: Given) -> int:
    return sum(sum(map(len, array.flat)) for _, array in given if array.dtype.hasobject)
