"""A table's target columns, as labels or as numbers."""

from collections.abc import Sequence

import numpy as np

from netkiln.errors import InvalidInput, quoted_list
from netkiln.protocol.tensors import Array
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.tables.parsing import label_column, number_column
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.job_data import RunningJob

Targets = Labels | Array


def read_targets(job: RunningJob, table: Table, names: Sequence[str], task: str | None) -> tuple[Targets, Array]:
    """The targets of the rows that have any, and a flag for each row that says whether it does."""
    targets: Targets
    if task == "classify":
        targets, has_target = label_column(table[names[0]], names[0])
    else:
        values = np.column_stack([number_column(table, name) for name in names])
        has_target = ~np.isnan(values).all(axis=1)
        targets = values[has_target]
    if not has_target.any():
        raise no_targets(table, names)
    if left_out := (np.flatnonzero(~has_target) + 1).tolist():
        message = f"{len(left_out):,} rows have no {quoted_list(names)} and are left out: {quoted_list(left_out)}."
        job.warn("ROWS_LEFT_OUT", message)
    return targets, has_target


def no_targets(table: Table, names: Sequence[str]) -> InvalidInput:
    return InvalidInput("LABELS_MISSING", f"No row of {table.name} has a value for {quoted_list(names)}.")
