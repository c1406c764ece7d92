"""An evaluation job."""

from itertools import islice

from netkiln.data.splits import EVALUATION
from netkiln.inference.sessions import Session, place
from netkiln.manifests import reads_documents
from netkiln.names import ModelRef
from netkiln.v1.jobs_pb2 import Job, JobResult
from netkiln_workers.attempt import Attempt
from netkiln_workers.jobs.scoring import Scoring
from netkiln_workers.problems import corpus, series, texts

_DOCUMENTS = {
    "generate": corpus.evaluate,
    "forecast": series.evaluate,
    "classify": texts.evaluate,
    "regress": texts.evaluate,
}


def evaluate(attempt: Attempt, job: Job) -> None:
    work, models = job.evaluation, attempt.store.models
    ref = ModelRef.parse(work.model)
    manifest = attempt.patiently(lambda: models.get(ref)).manifest
    if reads_documents(manifest):
        result = _DOCUMENTS[manifest.task](
            attempt, work, manifest, Session(attempt.patiently(lambda: models.graph(ref)))
        )
    else:
        result = _on_arrays(attempt, job)
    result.model, result.version = ref.name, ref.version or 0
    attempt.patiently(lambda: attempt.lease.succeed(result))


def _on_arrays(attempt: Attempt, job: Job) -> JobResult:
    scoring = Scoring(attempt, job.evaluation, EVALUATION)
    trials = list(islice(scoring.batches(scoring.all_rows), 1))
    session = place(scoring.graph, attempt.store.settings.serving_device, trials)
    return scoring.result(scoring.outputs(session, scoring.all_rows), scoring.all_rows)
