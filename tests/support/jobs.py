"""Runs jobs in the test's own process, against a real store."""

import os
from collections import namedtuple
from io import BytesIO

import numpy as np

from netkiln.client.records import json_array
from netkiln.protocol.names import ModelRef
from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import CreateJobRequest, Evaluation, Job, Training
from netkiln.v1.predictions_pb2 import TableFile
from netkiln_core.formats.findings import Findings
from netkiln_core.kinds.base.inputs import FILE_INPUT, Options
from netkiln_core.kinds.registry import pipeline_of
from netkiln_core.runtime.sessions import Session
from netkiln_core.store.leases import Lease
from netkiln_service.admission import admit
from netkiln_workers.attempt import Attempt
from tests.support.samples import QUICK, digits, npz

_BEATS = os.open(os.devnull, os.O_WRONLY)
Answer = namedtuple("Answer", "values more errors warnings")


def create(store, request_id="", **work):
    return store.jobs.create(CreateJobRequest(request_id=request_id, **work), lambda request: admit(store, request))


def submit(store, data=None, name="m", request_id="", promote=False, spec=QUICK):
    dataset = store.datasets.add(BytesIO(data or npz(x=digits()[0], y=digits()[1])), "data").id
    message = TrainingSpec.parse(spec).to_message(only_given=True)
    return create(store, request_id, training=Training(name=name, dataset=dataset, spec=message, promote=promote))


def claim(store, job):
    return Attempt(store, Lease.claim(store, job.id, "test"), _BEATS)


def work_on(store, job, attempt=None):
    from netkiln_workers.runner import run

    run(attempt or claim(store, job))
    return store.jobs.get(job.id)


def train(store, data=None, **options):
    return work_on(store, submit(store, data, **options))


def evaluate(store, model, data):
    dataset = store.datasets.add(BytesIO(data), "held-out").id
    return work_on(store, create(store, evaluation=Evaluation(model=model, dataset=dataset)))


def file_of(store, job, name="weights.safetensors"):
    assert job.state == Job.SUCCEEDED, job.error
    with store.models.open(ModelRef(job.result.model, job.result.version), name) as file:
        return file.read()


def stop_after(store, job, steps):
    attempt, beats = claim(store, job), iter(range(steps - 1, -1, -1))
    attempt.beat = lambda: setattr(attempt, "stop_asked", not next(beats, 0))
    assert work_on(store, job, attempt).state == Job.QUEUED


def weights_of(store, job, member=0):
    import safetensors.torch

    weights = safetensors.torch.load(file_of(store, job)).items()
    return {name.partition(".")[2]: one for name, one in weights if name.startswith(f"{member}.")}


def served(store, job):
    assert job.state == Job.SUCCEEDED, job.error
    ref = ModelRef(job.result.model, job.result.version)
    return store.models.get(ref).manifest, Session(store.models.graph(ref))


def pipeline_for(store, job):
    assert job.state == Job.SUCCEEDED, job.error
    return pipeline_of(store.models.version(ModelRef(job.result.model, job.result.version)))


def predict(store, job, **columns):
    _, session = served(store, job)
    given = [(name, np.array([str(one).encode() for one in values], object)) for name, values in columns.items()]
    inputs = pipeline_for(store, job).encode(given, Options())
    return [*session.run(inputs), *inputs.side_outputs]


def ask(store, job, data, name="new.csv"):
    """Predicts a file's text or bytes, or a list of rows. Gives the outputs, the rows' errors and the warnings."""
    _, session = served(store, job)
    as_rows = isinstance(data, list)
    content = json_array(data) if as_rows else data.encode() if isinstance(data, str) else data
    file = TableFile(name=name, data=content, as_rows=as_rows).SerializeToString()
    pipeline = pipeline_for(store, job)
    inputs = pipeline.encode([(FILE_INPUT, np.array([file], object))], Options())
    warnings = {warning.reason: warning.message for warning in (inputs.findings or Findings()).warnings()}
    return Answer(session.run(inputs)[0], inputs.side_outputs, dict(inputs.errors), warnings)


def reasons(job):
    return [warning.reason for warning in job.result.warnings]


def history(store, job):
    return " ".join(event.message for event in store.jobs.events(job.id, 0)[0])


def to_the_end(store, job):
    """Works on a job and on its parts."""
    while (job := store.jobs.get(job.id)).state in (Job.QUEUED, Job.RUNNING):
        work_on(store, next(one for one in [job, *store.jobs.parts(job.id)] if one.state == Job.QUEUED))
    return job
