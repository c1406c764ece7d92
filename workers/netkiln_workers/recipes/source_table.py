"""The table that a job trains on: how its columns are read, and the record of that in the manifest."""

from collections.abc import Mapping

from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.tables.readings import learn_readings
from netkiln_core.formats.tables.table import Table
from netkiln_workers.training.problem import TrainingContext


def training_table(context: TrainingContext, spec: TrainingSpec, input_roles: Mapping[str, str]) -> Table:
    """For a task whose targets are labels or numbers."""
    return with_learnt_readings(context, context.data.table(), {**input_roles, **target_roles(spec)})


def target_roles(spec: TrainingSpec) -> dict[str, str]:
    return dict.fromkeys(spec.target, "category" if spec.task == "classify" else "number")


def with_learnt_readings(context: TrainingContext, table: Table, roles: Mapping[str, str]) -> Table:
    """Learns how these columns write their values. A text needs no reading."""
    parsed = {name: role for name, role in roles.items() if role != "text"}
    return learn_readings(table, parsed, context.earlier.readings if context.earlier else ())


def record_table(context: TrainingContext, table: Table, manifest: Manifest) -> None:
    """Call it once all the columns have been read. It records how they were, and warns of what that came across."""
    manifest.columns.extend(table.names)
    manifest.headerless = not table.has_header
    manifest.encoding = context.data.dataset.encoding
    for reading in table.readings.values():
        if reading.role != "category" or reading.true_spelling:  # Any other category's reading says nothing.
            manifest.readings.append(reading)
    context.attempt.warn_of(table.findings.warnings())
