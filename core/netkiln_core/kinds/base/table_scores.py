"""Scores a model that gives each row of a table a label or numbers."""

from collections.abc import Iterable, Sequence

from netkiln.errors import refuse_bad_rows
from netkiln.v1.jobs_pb2 import JobResult
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.tables.readings import with_file_conventions
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.alignment import aligned
from netkiln_core.kinds.base.job_data import JobData, RunningJob
from netkiln_core.kinds.base.pieces import EvaluationSet, Piece, Predicted
from netkiln_core.kinds.base.table_hints import evaluation_hints
from netkiln_core.kinds.base.targets import read_targets
from netkiln_core.scoring.metrics import label_result, number_result


def evaluation_table(data: JobData, manifest: Manifest, columns: Sequence[str]) -> Table:
    """These `columns` of the job's table, under the names that training used."""
    return with_file_conventions(aligned(data.table(evaluation_hints(manifest)), manifest, columns))


def scored_table(job: RunningJob, manifest: Manifest, table: Table, pieces: Iterable[Piece]) -> EvaluationSet:
    names = manifest.spec.target[:]
    targets, has_target = read_targets(job, table, names, manifest.task)

    def score(predicted: Predicted) -> JobResult:
        refuse_bad_rows(table.name, predicted.errors)
        table.findings.extend(predicted.findings)
        job.warn_of(table.findings.warnings())
        outputs = predicted.first_output()[has_target]
        if isinstance(targets, Labels):
            return label_result(outputs, targets, manifest.classes)
        return number_result(outputs, targets, names)

    return EvaluationSet(len(table), pieces, score)
