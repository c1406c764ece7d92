"""What becomes of a job whose own code raises."""

import errno

import pytest

from netkiln.errors import Unavailable
from netkiln.v1.jobs_pb2 import Job
from netkiln_workers.jobs import RUNNERS
from tests.support.jobs import history, submit, work_on


@pytest.fixture
def job_raising(store, monkeypatch):
    def run(error):
        def runner(attempt, job):
            raise error

        monkeypatch.setitem(RUNNERS, "training", runner)
        return work_on(store, submit(store))

    return run


@pytest.mark.parametrize("kind", [ValueError, KeyError, RuntimeError, AssertionError])
def test_an_error_that_would_come_again_fails_the_job_once(job_raising, kind):
    job = job_raising(kind("/secret/path"))
    assert (job.state, job.attempts, job.error.reason) == (Job.FAILED, 1, "INTERNAL")
    assert kind.__name__ in job.error.message and job.id in job.error.message and "secret" not in job.error.message


def test_an_error_of_the_machine_is_a_death_and_the_job_is_tried_again(store, job_raising):
    job = job_raising(OSError(errno.EIO, "Input/output error"))
    assert job.state == Job.QUEUED and "Input/output error" in history(store, job)


def test_an_outage_queues_the_job_again_and_is_no_death(store, job_raising, monkeypatch):
    monkeypatch.setattr(store.settings, "max_attempts", 1)
    assert job_raising(Unavailable("DATABASE_UNAVAILABLE", "Down.")).state == Job.QUEUED
