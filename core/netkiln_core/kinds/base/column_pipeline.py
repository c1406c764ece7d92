"""The inputs of models that were trained on a table: what they share, and those for texts and for series."""

from typing import TYPE_CHECKING

from netkiln_core.kinds.base.pipeline import Given, Inputs, Options, Pipeline
from netkiln_core.kinds.base.table_input import may_be_packed

if TYPE_CHECKING:
    pass

_QUICK_BYTES = 2000


class ColumnPipeline(Pipeline):
    """Its tensors are a table's columns."""

    def is_slow(self, size_bytes: int, given: Given, options: Options) -> bool:
        return size_bytes > _QUICK_BYTES or may_be_packed(given)

    def encode(self, given: Given, options: Options) -> Inputs:
        return self.encode_given_table(given, options)
