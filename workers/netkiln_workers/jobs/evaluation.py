"""An evaluation job."""

from itertools import islice

from netkiln.data.splits import EVALUATION
from netkiln.inference.sessions import place
from netkiln.v1.jobs_pb2 import Job, JobResult
from netkiln_workers.attempt import Attempt
from netkiln_workers.jobs.scoring import Scoring


def evaluate(attempt: Attempt, job: Job) -> None:
    scoring = Scoring(attempt, job.evaluation, EVALUATION)
    assert scoring.labels
    ref, rows = scoring.ref, scoring.all_rows
    session = place(scoring.graph, attempt.store.settings.serving_device, list(islice(scoring.batches(rows), 1)))
    outputs = scoring.outputs(session, rows)
    known = set(scoring.classes(outputs))
    unknown = {label: count for label, count in scoring.labels.counts().items() if label not in known}
    metrics = scoring.metrics(outputs, rows)
    result = JobResult(model=ref.name, version=ref.version, rows=len(rows), metrics=metrics, unknown_labels=unknown)
    attempt.patiently(lambda: attempt.lease.succeed(result))
