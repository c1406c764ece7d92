"""A job's process. It waits for the supervisor to name a job, runs that one job and exits."""

import errno
import logging
import os
import queue
import signal
import threading
from contextlib import suppress

import torch

from netkiln.errors import NetkilnError, OverLimit
from netkiln_core.store import Store
from netkiln_core.store.leases import Lease, LeaseLost
from netkiln_core.system import logs
from netkiln_core.system.processes import follow_parent
from netkiln_core.system.settings import Settings
from netkiln_workers.attempt import Attempt, Stopping
from netkiln_workers.jobs import RUNNERS
from netkiln_workers.training.devices import warm_up

log = logging.getLogger("netkiln_workers.runner")


def run(attempt: Attempt) -> None:
    """A cause that the user can mend fails the job. Any other ends only this attempt."""
    lease = attempt.lease
    try:
        job = attempt.with_retries(lambda: attempt.store.jobs.for_worker(lease.job_id))
        try:
            RUNNERS[str(job.WhichOneof("work"))](attempt, job)
        finally:
            attempt.settle()
    except Stopping:
        attempt.with_retries(lease.requeue)
    except LeaseLost:
        raise
    except Exception as error:
        failure = _as_failure(error)
        if attempt.rank and isinstance(error, NetkilnError):
            return  # The first process meets the same, and reports it.
        if failure:
            attempt.with_retries(lambda: lease.fail(failure))
        else:
            log.exception("Unexpected error.")
            what = getattr(error, "strerror", None) or type(error).__name__
            attempt.with_retries(
                lambda: lease.report_death(f"it hit an error ({what}); see {lease.job_id} in the worker's log")
            )


def _as_failure(error: Exception) -> NetkilnError | None:
    # On a CPU, torch reports a failed allocation as a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return OverLimit(
            "OUT_OF_MEMORY", "The job ran out of memory. Use a smaller batch_size, network or image_shape."
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return OverLimit("DISK_FULL", "The disk is full. Make room, and then resume the job.")
    return error if isinstance(error, NetkilnError) else None


def main(lines_fd: int) -> None:
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    stop_asked = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_asked.set())
    os.write(lines_fd, b"pid %d\n" % os.getpid())
    follow_parent(lambda line: orders.put(line) if line.startswith(b"%d " % os.getpid()) else None)
    store = Store(Settings.load())
    logs.start_logging(store.settings.log_format)
    warm_up()
    _, job_id, number, rank, ranks, meeting = orders.get().decode().strip().split(maxsplit=5)
    logs.job_id.set(job_id)
    attempt = Attempt(store, Lease(store, job_id, int(number)), lines_fd, int(rank), int(ranks), meeting)
    signal.signal(signal.SIGTERM, lambda *_: setattr(attempt, "stop_asked", True))
    attempt.stop_asked |= stop_asked.is_set()
    with suppress(LeaseLost, Stopping):
        run(attempt)
