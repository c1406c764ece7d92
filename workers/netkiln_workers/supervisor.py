"""Claims a job, runs it in a process of its own, and holds its lease until that process ends."""

import logging
import os
import select
import signal
import socket
import threading
import time
from contextlib import suppress

from netkiln.errors import Unavailable
from netkiln.machine import cpu_count
from netkiln.processes import STOP_GRACE_S, start_child, stop_child
from netkiln.settings import Settings
from netkiln.store import Store
from netkiln.store.leases import Lease, LeaseLost

log = logging.getLogger(__name__)

RENEW_S = 0.5
START_S = 60  # A new process cannot beat until it has imported torch.


class JobProcess:
    """Starts before it has a job, because importing torch and waking CUDA take seconds."""

    def __init__(self, settings: Settings) -> None:
        self._beats, child_end = os.pipe()
        defaults = {"OMP_NUM_THREADS": str(cpu_count()), "OPENBLAS_NUM_THREADS": "1"}
        self.child = start_child("netkiln_workers.runner", settings, str(child_end), fds=[child_end], defaults=defaults)
        os.close(child_end)
        self.last_beat = 0.0

    def begin(self, lease: Lease) -> None:
        assert self.child.stdin
        self.last_beat = time.monotonic() + START_S
        with suppress(BrokenPipeError):
            self.child.stdin.write(f"{lease.job_id} {lease.attempt}\n".encode())

    def ends_within(self, timeout_s: float) -> bool:
        if not select.select([self._beats], [], [], timeout_s)[0]:
            return False
        self.last_beat = time.monotonic()
        return not os.read(self._beats, 4096)

    def close(self, grace_s: float) -> None:
        stop_child(self.child, grace_s)
        os.close(self._beats)


class Supervisor:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._name = f"{socket.gethostname()}/{os.getpid()}"
        self._stopping = False
        self._busy = threading.Lock()
        self._spare: JobProcess | None = JobProcess(store.settings)

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stopping = True

    def close(self) -> None:
        self.stop()
        with self._busy:
            if self._spare:
                self._spare.close(0)

    def run(self, job_id: str) -> None:
        """If the database is out of reach, the service sends the job again or ends its lease: nothing is lost."""
        with self._busy, suppress(Unavailable, LeaseLost):
            if self._stopping or not (lease := Lease.claim(self._store, job_id, self._name)):
                return
            log.info("%s: attempt %d started.", job_id, lease.attempt)
            process, self._spare = self._spare, None
            if process and process.child.poll() is not None:
                process.close(0)
                process = None
            process = process or JobProcess(self._store.settings)
            try:
                cause = self._attend(process, lease)
            finally:
                process.close(1)
                log.info("%s: attempt %d ended.", job_id, lease.attempt)
                # Not sooner: on a small machine, a second import of torch slows the running job.
                self._spare = None if self._stopping else JobProcess(self._store.settings)
            # A process that ended its job has used up the lease, and these then do nothing.
            if self._stopping:
                lease.give_back()
            else:
                lease.died(cause or _ending(process.child.returncode))

    def _attend(self, process: JobProcess, lease: Lease) -> str | None:
        """Returns when the process has ended, or with the cause when it has to be killed."""
        settings = self._store.settings
        process.begin(lease)
        stop_by = None
        while not process.ends_within(min(RENEW_S, settings.lease_s / 4)):
            if time.monotonic() - process.last_beat > settings.stall_s:
                return f"it made no progress for {settings.stall_s:g} s"
            if self._stopping and not stop_by:
                process.child.terminate()
                stop_by = time.monotonic() + STOP_GRACE_S
            if stop_by and time.monotonic() > stop_by:
                break
            with suppress(Unavailable):
                lease.renew()
        return None


def _ending(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its process was killed (SIGKILL), as happens when the machine runs out of memory"
    if status < 0:
        return f"its process was ended by a signal ({signal.strsignal(-status)})"
    return f"its process exited with status {status}; see the worker's log"
