"""A job's process. It waits for the supervisor to name a job, runs that one job and exits."""

import errno
import logging
import os
import queue
import signal
import threading
from contextlib import suppress

import torch

from netkiln.errors import NetkilnError, OverLimit, Unavailable
from netkiln_core.store import Store
from netkiln_core.store.leases import Lease, LeaseLost
from netkiln_core.system import logs
from netkiln_core.system.processes import exit_with_parent
from netkiln_core.system.settings import Settings
from netkiln_workers.attempt import Attempt, Stopping
from netkiln_workers.jobs import RUNNERS
from netkiln_workers.slots import Assignment
from netkiln_workers.training.devices import warm_up
from netkiln_workers.training.machine_load import limit_spinning_while_busy

log = logging.getLogger("netkiln_workers.runner")


def run(attempt: Attempt) -> None:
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
        _report_error(attempt, error)


def _report_error(attempt: Attempt, error: Exception) -> None:
    """Ends the attempt. The job is tried again only if the error may not come again."""
    lease = attempt.lease
    if isinstance(error, Unavailable):  # An outage says nothing about the job, so it counts as no death.
        attempt.with_retries(lambda: lease.requeue("its database or S3 was unavailable"))
        return
    if attempt.rank > 0 and isinstance(error, NetkilnError):
        return  # Rank 0 hits the same error, and reports it.
    if failure := _as_failure(error):
        attempt.with_retries(lambda: lease.fail(failure))
        return
    # The error's own text may hold paths or secrets, so it goes only to the log.
    log.error("Unexpected error.", exc_info=error)
    summary = getattr(error, "strerror", None) or type(error).__name__
    cause = f"it hit an error ({summary}); see {lease.job_id} in the worker's log"
    if _may_pass(error, attempt):
        attempt.with_retries(lambda: lease.report_death(cause))
    else:
        attempt.with_retries(lambda: lease.fail(NetkilnError("INTERNAL", f"The job failed, because {cause}.")))


def _may_pass(error: Exception, attempt: Attempt) -> bool:
    """Whether the machine caused it. An error of the job's own code would only come again in another attempt."""
    # torch.distributed reports that another of the job's processes has died as a plain RuntimeError.
    lost_a_peer = attempt.ranks > 1 and isinstance(error, RuntimeError)
    return lost_a_peer or isinstance(error, OSError | torch.AcceleratorError)


def _as_failure(error: Exception) -> NetkilnError | None:
    """The error to show the user, or None if this is not one that the user can fix."""
    # On a CPU, torch reports a failed allocation as a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return OverLimit(
            "OUT_OF_MEMORY", "The job ran out of memory. Use a smaller batch_size, network or image_shape."
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return OverLimit("DISK_FULL", "The disk is full. Make room, and then resume the job.")
    return error if isinstance(error, NetkilnError) else None


def main(status_fd: int) -> None:
    """`status_fd` is the pipe to the supervisor. The job's assignment arrives on standard input; see slots.py."""
    assignments: queue.SimpleQueue[Assignment] = queue.SimpleQueue()

    def on_line(line: bytes) -> None:
        pid, _, assignment = line.partition(b" ")
        if pid == b"%d" % os.getpid():  # Any other line was meant for an earlier process, which died.
            assignments.put(Assignment.from_line(assignment))

    stop_asked_early = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_asked_early.set())
    os.write(status_fd, b"pid %d\n" % os.getpid())
    exit_with_parent(on_line)
    store = Store(Settings.load())
    logs.start_logging(store.settings.log_format)
    warm_up()

    assignment = assignments.get()
    limit_spinning_while_busy()
    logs.job_id.set(assignment.job_id)
    lease = Lease(store, assignment.job_id, assignment.attempt)
    attempt = Attempt(store, lease, status_fd, assignment.rank, assignment.world_size, assignment.rendezvous_file)

    def ask_to_stop(*_: object) -> None:
        attempt.stop_asked = True

    signal.signal(signal.SIGTERM, ask_to_stop)
    if stop_asked_early.is_set():
        ask_to_stop()
    with suppress(LeaseLost, Stopping):
        run(attempt)
