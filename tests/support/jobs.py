"""Runs jobs in the test's own process, against a real store."""

import os
from io import BytesIO

from netkiln.specs import TrainingSpec
from netkiln.store.leases import Lease
from netkiln.v1.jobs_pb2 import CreateJobRequest, Evaluation, Training
from netkiln_service.admission import admit
from netkiln_workers.attempt import Attempt
from tests.support.samples import QUICK, digits, npz

_BEATS = os.open(os.devnull, os.O_WRONLY)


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
