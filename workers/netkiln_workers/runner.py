"""A job's process. It loads torch, waits for the supervisor to name a job, runs that one job and exits."""

import logging
import os
import queue
import signal
import sys
from contextlib import suppress

import torch

from netkiln.errors import NetkilnError, OverLimit
from netkiln.machine import keep_freed_memory
from netkiln.processes import follow_parent, start_logging
from netkiln.settings import Settings
from netkiln.store import Store
from netkiln.store.leases import Lease, LeaseLost
from netkiln_workers.attempt import Attempt, Stopping
from netkiln_workers.jobs import RUNNERS
from netkiln_workers.training.devices import warm_up

log = logging.getLogger("netkiln_workers.runner")


def run(attempt: Attempt) -> None:
    """A cause that the user can mend fails the job. Any other ends only this attempt."""
    lease = attempt.lease
    try:
        job = attempt.patiently(lambda: attempt.store.jobs.get(lease.job_id))
        RUNNERS[str(job.WhichOneof("work"))](attempt, job)
    except Stopping:
        attempt.patiently(lease.give_back)
    except LeaseLost:
        raise
    except Exception as error:
        failure = _as_failure(error)
        if failure:
            attempt.patiently(lambda: lease.fail(failure))
        else:
            log.exception("%s: unexpected error.", lease.job_id)
            what = getattr(error, "strerror", None) or type(error).__name__
            attempt.patiently(lambda: lease.died(f"it hit an error ({what}); see {lease.job_id} in the worker's log"))


def _as_failure(error: Exception) -> NetkilnError | None:
    # On a CPU, torch reports a failed allocation as a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return OverLimit(
            "OUT_OF_MEMORY", "The job ran out of memory. Use a smaller batch_size, network or image_shape."
        )
    return error if isinstance(error, NetkilnError) else None


def main(orders: queue.SimpleQueue[bytes]) -> None:
    start_logging()
    keep_freed_memory(512 << 20)
    store = Store(Settings.load())
    warm_up()
    job_id, number = orders.get().decode().split()
    attempt = Attempt(store, Lease(store, job_id, int(number)), beats_fd=int(sys.argv[1]))
    signal.signal(signal.SIGTERM, lambda *_: setattr(attempt, "stop_asked", True))
    with suppress(LeaseLost, Stopping):
        run(attempt)


if __name__ == "__main__":
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    follow_parent(orders.put)
    main(orders)
    os._exit(0)  # Everything is committed, and unloading torch takes a while.
