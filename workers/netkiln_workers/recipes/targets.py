"""Training on labels or numbers: their spelling, their split, and the task that they make."""

import numpy as np

from netkiln.errors import InvalidInput, quoted_list
from netkiln.protocol.tensors import Array
from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.labels import Labels, variant_spellings
from netkiln_core.formats.tables.parsing import warn_of_spellings
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.targets import Targets, read_targets
from netkiln_workers.attempt import Attempt
from netkiln_workers.tasks import Task
from netkiln_workers.tasks.classify import classifier
from netkiln_workers.tasks.regress import Regress


def training_targets(attempt: Attempt, table: Table, spec: TrainingSpec) -> tuple[Targets, Array]:
    """The targets of the rows that have any, with one spelling for each label, and a flag for each row that does."""
    names = spec.target or ["label"]  # Class folders come as a table with this column.
    targets, has_target = read_targets(attempt, table, names, spec.task)
    if isinstance(targets, Labels) and (spellings := variant_spellings(targets.counts())):
        warn_of_spellings(table, names[0], spellings)
        attempt.warn_of(table.findings.warnings())
        targets = targets.with_spellings_merged(spellings)
    return targets, has_target


def strata(targets: Targets) -> Array:
    """For each row, the group whose share a split should keep: its class, or for numbers one group for all."""
    return targets.codes if isinstance(targets, Labels) else np.zeros(len(targets), np.int64)


def as_array(targets: Targets) -> Array:
    return targets.codes if isinstance(targets, Labels) else targets


def output_count(targets: Targets) -> int:
    return len(targets.classes) if isinstance(targets, Labels) else targets.shape[1]


def task_for(targets: Targets, training_rows: Array, spec: TrainingSpec, manifest: Manifest) -> Task:
    """Also adds the model's output, and any classes, to `manifest`."""
    if not isinstance(targets, Labels):
        manifest.outputs.add(name="values", datatype="FP64", shape=[-1, targets.shape[1]])
        return Regress(targets[training_rows], spec.target)
    if len(targets.classes) < 2:
        raise InvalidInput(
            "ONE_CLASS", f"Every row has the label {quoted_list(targets.classes)}. A classifier needs two."
        )
    manifest.classes.extend(targets.classes)
    manifest.outputs.add(name="probabilities", datatype="FP32", shape=[-1, len(targets.classes)])
    return classifier(targets, spec)


def summary(targets: Targets, spec: TrainingSpec, inputs: str, split: tuple[Array, Array], source: object) -> str:
    """For the job's log, as in "2 classes of 'churned' from 4 columns; 400 rows in 8 folds from train.csv"."""
    what = [f"{len(targets.classes):,} classes"] if isinstance(targets, Labels) else []
    if spec.target:
        what.append(quoted_list(spec.target))
    training_rows, validation_rows = map(len, split)
    if spec.ensemble and spec.ensemble.method == "folds" and spec.ensemble.size > 1:
        rows = f"{training_rows + validation_rows:,} rows in {spec.ensemble.size} folds"
    else:
        rows = f"{training_rows:,} training and {validation_rows:,} validation rows"
    return f"{' of '.join(what)} from {inputs}; {rows} from {source}"
