"""An evaluation job: scores a published version with the features and the runtime that serve it."""

import numpy as np

from netkiln.data.splits import EVALUATION
from netkiln.inference import image_arrays
from netkiln.inference.features import ImageFeatures
from netkiln.inference.sessions import Session
from netkiln.names import ModelRef
from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import Job, JobResult
from netkiln_workers.attempt import Attempt
from netkiln_workers.tasks import TASKS
from netkiln_workers.training.progress import Pace

BATCH_ROWS = 128


def evaluate(attempt: Attempt, job: Job) -> None:
    ref, models = ModelRef.parse(job.evaluation.model), attempt.store.models
    manifest = attempt.patiently(lambda: models.get(ref)).manifest
    with attempt.patiently(lambda: models.open(ref)) as graph:
        session = Session(graph.read(), attempt.store.settings.serving_device)
    selection = attempt.select(job.evaluation, EVALUATION)
    attempt.report(f"Scoring {ref} on {selection.part.rows:,} rows from {selection}.")
    images, labels = attempt.load(selection, manifest.image)
    if not selection.has_files:
        image_arrays.check_whole_set(images, manifest.image, selection.dataset.name)

    features, pace, outputs = ImageFeatures(manifest), Pace(len(images)), []
    for start in range(0, len(images), BATCH_ROWS):
        attempt.tick()
        batch = images[start : start + BATCH_ROWS]
        batch = image_arrays.to_units(batch, manifest.image) if selection.has_files else batch
        outputs.append(session.run(features.from_array(batch))[0])
        if pace.report_is_due():
            attempt.report(pace.progress(start + len(batch)))

    task = TASKS[manifest.task](TrainingSpec.parse(manifest.spec), len(manifest.classes))
    metrics = task.score(np.concatenate(outputs), labels.codes_in(manifest.classes))
    known = set(manifest.classes)
    unknown = {label: rows for label, rows in labels.counts().items() if label not in known}
    result = JobResult(model=ref.name, version=ref.version, rows=len(images), metrics=metrics, unknown_labels=unknown)
    attempt.patiently(lambda: attempt.lease.succeed(result))
