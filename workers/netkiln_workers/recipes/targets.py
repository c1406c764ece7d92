"""A table's target columns, as labels or as numbers, and the task that they make."""

import numpy as np

from netkiln.errors import InvalidInput, listing
from netkiln.protocol.tensors import Array
from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.labels import Labels, other_spellings
from netkiln_core.formats.tables.parsing import note_spellings
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.targets import Targets, read_targets
from netkiln_workers.attempt import Attempt
from netkiln_workers.tasks import Task
from netkiln_workers.tasks.classify import classifier
from netkiln_workers.tasks.regress import Regress


def training_targets(attempt: Attempt, table: Table, spec: TrainingSpec) -> tuple[Targets, Array]:
    """As `read_targets`, with one spelling for each label. Class folders come as a table with the column label."""
    targets, known = read_targets(attempt, table, names := spec.target or ["label"], spec.task)
    if isinstance(targets, Labels) and (spellings := other_spellings(targets.counts())):
        note_spellings(table, names[0], spellings)
        attempt.warn_of(table.findings.warnings())
        targets = targets.respelt(spellings)
    return targets, known


def strata(targets: Targets) -> Array:
    """Groups that a split keeps in proportion."""
    return targets.codes if isinstance(targets, Labels) else np.zeros(len(targets), np.int64)


def as_array(targets: Targets) -> Array:
    return targets.codes if isinstance(targets, Labels) else targets


def output_count(targets: Targets) -> int:
    return len(targets.classes) if isinstance(targets, Labels) else targets.shape[1]


def task_for(targets: Targets, training: Array, spec: TrainingSpec, manifest: Manifest) -> Task:
    """Also enters the model's output in `manifest`."""
    if not isinstance(targets, Labels):
        manifest.outputs.add(name="values", datatype="FP64", shape=[-1, targets.shape[1]])
        return Regress(targets[training], spec.target)
    if len(targets.classes) < 2:
        raise InvalidInput("ONE_CLASS", f"Every row has the label {listing(targets.classes)}. A classifier needs two.")
    manifest.classes.extend(targets.classes)
    manifest.outputs.add(name="probabilities", datatype="FP32", shape=[-1, len(targets.classes)])
    return classifier(targets, spec)


def summary(targets: Targets, spec: TrainingSpec, inputs: str, split: tuple[Array, Array], source: object) -> str:
    what = [f"{len(targets.classes):,} classes"] if isinstance(targets, Labels) else []
    what += [listing(spec.target)] if spec.target else []
    if spec.ensemble and spec.ensemble.method == "folds" and spec.ensemble.size > 1:
        rows = f"{len(split[0]) + len(split[1]):,} rows in {spec.ensemble.size} folds"
    else:
        rows = f"{len(split[0]):,} training and {len(split[1]):,} validation rows"
    return f"{' of '.join(what)} from {inputs}; {rows} from {source}"
