"""Warns of columns that could have told a model something, and that nobody asked to leave out."""

from netkiln.errors import quoted_list
from netkiln.specs import TrainingSpec
from netkiln.v1.datasets_pb2 import Column, Dataset
from netkiln.v1.models_pb2 import Manifest
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.kinds.base.kind import Kind


def unused_column_warnings(
    kind: Kind, dataset: Dataset, asked: TrainingSpec, resolved: TrainingSpec, manifest: Manifest
) -> list[ResultWarning]:
    if dataset.tables and not manifest.columns:
        message = (
            f"The classes are the folders' names, and the table {dataset.tables[0].name!r} is left out. To learn one "
            "of its columns, set target."
        )
        return [ResultWarning(reason="COLUMNS_LEFT_OUT", message=message)]
    if asked.inputs or not (unused := _unused_columns(kind, dataset, resolved, manifest)):
        return []
    sentences = [f"This kind of model cannot use {quoted_list(column.name for column in unused)}, so that is left out."]
    if advice := kind.advice_on_unused_columns(resolved):
        sentences.append(advice)
    if naming_files := [column.name for column in unused if column.role == "media"]:
        sentences.append(
            f"To learn from the files that {naming_files[0]!r} names, give the folder that holds them and the table."
        )
    return [ResultWarning(reason="COLUMNS_LEFT_OUT", message=" ".join(sentences))]


def _unused_columns(kind: Kind, dataset: Dataset, spec: TrainingSpec, manifest: Manifest) -> list[Column]:
    named_in_spec = set(spec.roles)
    for key in kind.column_keys:
        names = getattr(spec, key) or ()
        named_in_spec.update([names] if isinstance(names, str) else names)
    described = {column.name: column for part in (*dataset.parts, *dataset.tables) for column in part.columns}
    unnamed = [described[name] for name in manifest.columns if name in described and name not in named_in_spec]
    quiet_roles = kind.roles_left_out_quietly(manifest)
    return [column for column in unnamed if column.distinct > 1 and column.role not in quiet_roles]
