"""Real processes, killed and frozen in the middle of a job."""

import signal
import time

import pytest

from tests.support.processes import Server, is_alive, until
from tests.support.samples import QUICK, digits

X, Y, _, _ = digits()
HASTY = {"lease_s": 2, "checkpoint_s": 0.2}


def start_long_job(kiln, epochs=120):
    return kiln.train(X, labels=Y, name="long", network="mlp", epochs=epochs, device="cpu")


def wait_for_checkpoint(home, job):
    return until(lambda: list(home.glob(f"artifacts/jobs/{job.id}/checkpoints/0*")))


def history(job):
    return " ".join(event.message for event in job.events(follow=False))


def assert_finished_once(kiln, job, attempts):
    assert str(job.wait()) == "long:1"
    assert (job.record.attempts, len(kiln.models("long"))) == (attempts, 1)
    assert history(job).count("Resumed from the checkpoint") == attempts - 1


def test_after_sigkill_and_after_ctrl_c_a_job_goes_on_from_its_checkpoint(tmp_path, backend):
    with Server(tmp_path, **backend, **HASTY) as server, server.client() as kiln:
        before = kiln.train(X, labels=Y, name="earlier", spec=QUICK).wait().predict(X[:3])
        job = start_long_job(kiln)
        wait_for_checkpoint(tmp_path, job)
        server.stop(signal.SIGKILL)
        server.start()
        next(event for event in job.events() if "Resumed" in event.message)
        assert server.stop(signal.SIGINT) == 0
        server.start()
        assert_finished_once(kiln, job, attempts=3)
        assert "its worker is stopping" in history(job)
        assert kiln.predict("earlier", X[:3]) == before
    assert "Traceback" not in server.log.read_text()


def test_a_job_that_keeps_dying_fails_and_the_next_one_runs(tmp_path):
    with Server(tmp_path, max_attempts=2) as server, server.client() as kiln:
        job = start_long_job(kiln)
        for event in job.events():
            if event.message.startswith("Attempt"):
                server.trainer().kill()
        assert (job.state, job.record.error.reason) == ("FAILED", "KEEPS_DYING")
        assert "SIGKILL" in job.record.error.message
        server.child("netkiln_workers.app").kill()  # `up` starts another.
        assert kiln.train(X, labels=Y, name="next", spec=QUICK).wait().version == 1


def test_a_stalled_job_is_killed_and_a_cancelled_one_can_be_resumed(tmp_path):
    with Server(tmp_path, stall_s=2, checkpoint_s=0.2, lease_s=60) as server, server.client() as kiln:
        job = start_long_job(kiln)
        wait_for_checkpoint(tmp_path, job)
        server.trainer().suspend()
        next(event for event in job.events() if "Resumed" in event.message)
        assert "no progress for 2 s" in history(job)
        trainer = server.trainer()
        job.cancel()
        until(lambda: not is_alive(trainer))
        assert kiln.models() == []
        assert_finished_once(kiln, job.resume(), attempts=3)


def test_a_job_far_longer_than_every_timeout_runs_once(tmp_path):
    with Server(tmp_path, lease_s=0.6, stall_s=1.5) as server, server.client() as kiln:
        job = start_long_job(kiln)
        wait_for_checkpoint(tmp_path, job)
        trainer, start = server.trainer(), time.monotonic()
        while time.monotonic() - start < 3 * 1.5:  # Slowed down, so that it lasts as long on any machine.
            trainer.suspend()
            time.sleep(0.2)
            trainer.resume()
            time.sleep(0.01)
        assert_finished_once(kiln, job, attempts=1)


@pytest.mark.parametrize("backend", ["postgresql-redis"], indirect=True)
def test_separate_halves_lose_nothing_when_redis_and_postgresql_restart(tmp_path, backend, redis, postgresql):
    settings = {**backend, **HASTY}
    with Server(tmp_path, "serve", **settings) as server, server.client() as kiln:
        redis.stop()
        first = kiln.train(X, labels=Y, name="earlier", spec=QUICK)
        redis.start()
        with Server(tmp_path, "worker", **settings):
            before = first.wait().predict(X[:3])
            job, behind = start_long_job(kiln), kiln.train(X, labels=Y, name="behind", spec=QUICK)
            wait_for_checkpoint(tmp_path, job)
            redis.stop()
            postgresql.stop()
            try:
                until(lambda: server.log.read_text().count("database is unavailable") > 8)  # Longer than a lease.
                assert kiln.predict("earlier", X[:3]) == before
            finally:
                postgresql.start()
                redis.start()
            assert_finished_once(kiln, job, attempts=1)
            assert behind.wait().version == 1
