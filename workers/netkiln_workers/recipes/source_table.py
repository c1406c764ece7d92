"""The table that a job reads: with readings learnt from it for training, and with the model's own for evaluation."""

from collections.abc import Mapping

from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.tables.readings import learn_readings
from netkiln_core.formats.tables.table import Table
from netkiln_workers.training.problem import TrainingContext


def training_table(context: TrainingContext, spec: TrainingSpec, roles: Mapping[str, str]) -> Table:
    """`roles` are those of the inputs."""
    return with_learnt_readings(context, context.data.table(), spec, roles)


def with_learnt_readings(context: TrainingContext, table: Table, spec: TrainingSpec, roles: Mapping[str, str]) -> Table:
    target_role = {"classify": "category", "transduce": "text"}.get(spec.task or "", "number")
    roles = {**roles, **dict.fromkeys(spec.target, target_role)}
    parsed = {name: role for name, role in roles.items() if role != "text"}
    return learn_readings(table, parsed, context.earlier.readings if context.earlier else ())


def record_table(context: TrainingContext, table: Table, manifest: Manifest) -> None:
    """Once all its columns have been read: records how, and warns of what that came across."""
    manifest.columns.extend(table.names)
    manifest.headerless = not table.has_header
    manifest.readings.extend(one for one in table.readings.values() if one.role != "category" or one.true_spelling)
    manifest.encoding = context.data.dataset.encoding
    context.attempt.warn_of(table.findings.warnings())
