"""An evaluation job."""

from functools import partial
from itertools import islice

import numpy as np

from netkiln.errors import refuse_bad_rows
from netkiln.files.splits import EVALUATION
from netkiln.protocol.names import ModelRef
from netkiln.v1.jobs_pb2 import Evaluation, Job, JobResult
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.tables.readings import by_own_conventions
from netkiln_core.kinds.base.pipeline import Options
from netkiln_core.kinds.base.targets import read_targets
from netkiln_core.kinds.registry import pipeline_of
from netkiln_core.runtime.sessions import Session, place
from netkiln_core.scoring.metrics import label_result, number_result
from netkiln_workers.attempt import Attempt
from netkiln_workers.jobs import sequence_scoring
from netkiln_workers.jobs.scoring import Scoring
from netkiln_workers.recipes import forecast, language
from netkiln_workers.recipes.source_table import evaluation_table

_BY_TASK = {"generate": language.evaluate, "forecast": forecast.evaluate, "transduce": sequence_scoring.evaluate}
_RUN_ROWS = 128


def evaluate(attempt: Attempt, job: Job) -> None:
    work, store = job.evaluation, attempt.store
    ref = ModelRef.parse(work.model)
    manifest = attempt.with_retries(lambda: store.models.get(ref)).manifest
    if manifest.medium or attempt.data(work).is_document:
        session = Session(attempt.with_retries(lambda: store.models.graph(ref)))
        result = _BY_TASK.get(manifest.task, sequence_scoring.evaluate if manifest.medium else _on_table)(
            attempt, work, manifest, session
        )
    else:
        result = _on_arrays(attempt, job)
    result.model, result.version = ref.name, ref.version or 0
    attempt.succeed(result)


def _on_arrays(attempt: Attempt, job: Job) -> JobResult:
    scoring = Scoring(attempt, job.evaluation, EVALUATION)
    trials = list(islice(scoring.batches(scoring.all_rows), 1))
    session = place(scoring.graph, attempt.store.settings.serving_device, trials)
    return scoring.result(scoring.outputs(session, scoring.all_rows), scoring.all_rows)


def _on_table(attempt: Attempt, work: Evaluation, manifest: Manifest, session: Session) -> JobResult:
    pipeline = pipeline_of(manifest, partial(attempt.store.models.read, ModelRef.parse(work.model)))
    names = tuple(manifest.spec.target)
    table = by_own_conventions(pipeline.aligned(evaluation_table(attempt, work, manifest), Options(), also=names))
    targets, known = read_targets(attempt, table, names, manifest.task)
    pieces = []
    for first, inputs in pipeline.in_blocks(table):
        refuse_bad_rows(table.name, {first + row: error for row, error in inputs.errors.items()})
        pipeline.check_values(inputs)
        for start in range(0, len(next(iter(inputs.values()))), _RUN_ROWS):
            attempt.tick()
            pieces.append(session.run({name: rows[start : start + _RUN_ROWS] for name, rows in inputs.items()})[0])
    attempt.warn_of(table.findings.warnings())
    outputs = np.concatenate(pieces)[known]
    return (
        label_result(outputs, targets, manifest.classes)
        if isinstance(targets, Labels)
        else number_result(outputs, targets, names)
    )
