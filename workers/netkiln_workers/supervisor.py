"""Claims a job, runs it in a process of its own, and holds its lease until that process ends."""

import logging
import os
import signal
import socket
import threading
import time
from contextlib import suppress

from netkiln.errors import Unavailable
from netkiln.machine import cpu_count
from netkiln.processes import STOP_GRACE_S
from netkiln.store import Store
from netkiln.store.leases import Lease, LeaseLost
from netkiln_workers.slots import Slot

log = logging.getLogger(__name__)

RENEW_S = 0.5


class Supervisor:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._name = f"{socket.gethostname()}/{os.getpid()}"
        self._stopping = False
        self._busy = threading.Lock()
        self._slot = Slot(store.settings, {"OMP_NUM_THREADS": str(cpu_count()), "OPENBLAS_NUM_THREADS": "1"}, {})

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stopping = True

    def close(self) -> None:
        self.stop()
        with self._busy:
            self._slot.close()

    def run(self, job_id: str) -> None:
        """If the database is out of reach, the service sends the job again or ends its lease: nothing is lost."""
        with self._busy, suppress(Unavailable, LeaseLost):
            if self._stopping or not (lease := Lease.claim(self._store, job_id, self._name)):
                return
            log.info("%s: attempt %d started.", job_id, lease.attempt)
            slot = self._slot
            try:
                cause = self._attend(slot, lease)
            finally:
                slot.end()
                log.info("%s: attempt %d ended.", job_id, lease.attempt)
            # A process that ended its job has used up the lease, and these then do nothing.
            if self._stopping:
                lease.give_back()
            else:
                lease.died(cause or _ending(slot.status or 0))

    def _attend(self, process: Slot, lease: Lease) -> str | None:
        """Returns when the process has ended, or with the cause when it has to be killed."""
        settings = self._store.settings
        process.begin(lease)
        stop_by = None
        while not process.ends_within(min(RENEW_S, settings.lease_s / 4)):
            if time.monotonic() - process.last_beat > settings.stall_s:
                return f"it made no progress for {settings.stall_s:g} s"
            if self._stopping and not stop_by:
                process.ask_to_stop()
                stop_by = time.monotonic() + STOP_GRACE_S
            if stop_by and time.monotonic() > stop_by:
                break
            try:
                with suppress(Unavailable):
                    lease.renew()
            except LeaseLost:
                process.ask_to_stop()
                process.ends_within(0.5)  # If it ended the job itself, it is tidying up.
                raise
        return None


def _ending(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its process was killed (SIGKILL), as happens when the machine runs out of memory"
    if status < 0:
        return f"its process was ended by a signal ({signal.strsignal(-status)})"
    return f"its process exited with status {status}; see the worker's log"
