"""Claims a job, runs it in a process of its own, and holds its lease until that process ends."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from tempfile import TemporaryDirectory

from netkiln.errors import NotFound, Unavailable
from netkiln_core.store import Store, workers
from netkiln_core.store.history import find_job
from netkiln_core.store.leases import Lease, LeaseLost
from netkiln_core.system import logs
from netkiln_core.system.processes import STOP_GRACE_S
from netkiln_core.system.tracing import span
from netkiln_workers.cache import Cache
from netkiln_workers.pool import Pool
from netkiln_workers.slots import Slot

log = logging.getLogger(__name__)

RENEW_S, ANNOUNCE_S, PRUNE_EVERY_S = 0.5, 2, 60


class Supervisor:
    def __init__(self, store: Store) -> None:
        self._store, self.pool = store, Pool(store.settings)
        self.queues = list(store.settings.queues or ("cpu", "gpu")[: 1 + bool(self.pool.gpus)])
        self._name = f"{socket.gethostname()}/{os.getpid()}"
        self._stopping = False
        self._closed = threading.Event()
        self._announcer = threading.Thread(target=self._keep_announcing, daemon=True)
        self._announcer.start()

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stopping = True

    def close(self) -> None:
        self.stop()
        self.pool.close()
        self._closed.set()
        self._announcer.join(2)

    def _keep_announcing(self) -> None:
        facts = {"queues": ",".join(self.queues), "devices": ",".join(self.pool.gpus), "slots": self.pool.size}
        closed, prune_at = False, 0.0
        while True:
            with suppress(Unavailable), self._store.database.write() as connection:
                workers.record_heartbeat(connection, self._name, 0 if closed else 4 * ANNOUNCE_S, **facts)
            if closed:
                return
            with suppress(Unavailable, OSError):
                (self._store.settings.home / "worker-alive").touch()  # For a liveness probe.
                if time.monotonic() > prune_at:
                    Cache(self._store).prune()
                    prune_at = time.monotonic() + PRUNE_EVERY_S
            closed = self._closed.wait(ANNOUNCE_S)

    def run(self, job_id: str) -> None:
        """If the database is out of reach, the service sends the job again or ends its lease: nothing is lost."""
        with suppress(Unavailable, LeaseLost, NotFound):
            with self._store.database.read() as connection:
                row = find_job(connection, job_id)
            count, on_gpu = workers.devices_needed(row.queue), row.queue.startswith("gpu")
            if self._stopping or row.state != "QUEUED" or (on_gpu and count > len(self.pool.gpus)):
                return
            with self.pool.taken(count, not row.queue.startswith("cpu")) as slots:
                if not self._stopping and (lease := Lease.claim(self._store, job_id, self._name)):
                    logs.job_id.set(job_id)
                    kind = str(row.request.WhichOneof("work"))
                    with span(kind, row.trace or "", job=job_id, attempt=lease.attempt), suppress(LeaseLost):
                        self._run(slots, lease)

    def _run(self, slots: Sequence[Slot], lease: Lease) -> None:
        log.info("Attempt %d started.", lease.attempt)
        with TemporaryDirectory() as meeting:
            try:
                for rank, slot in enumerate(slots):
                    slot.begin(f"{lease.job_id} {lease.attempt} {rank} {len(slots)} {meeting}/ranks")
                cause = self._attend(slots, lease)
            finally:
                for slot in slots:
                    slot.end()
                log.info("Attempt %d ended.", lease.attempt)
        # A process that ended its job has used up the lease, and these then do nothing.
        if self._stopping:
            lease.requeue()
        else:
            lease.report_death(cause or _ending(slots[0].status or 0))

    def _attend(self, slots: Sequence[Slot], lease: Lease) -> str | None:
        """Returns when the first process has ended, or with the cause when it has to be killed."""
        settings, (leader, *followers), stop_by = self._store.settings, slots, None
        while not leader.ends_within(min(RENEW_S, settings.lease_s / 4)):
            if time.monotonic() - leader.last_beat > settings.stall_s:
                return f"it made no progress for {settings.stall_s:g} s"
            for follower in followers:
                if follower.ends_within(0.01) and follower.status:
                    return _ending(follower.status)
            if self._stopping and not stop_by:
                leader.ask_to_stop()
                stop_by = time.monotonic() + STOP_GRACE_S
            if stop_by and time.monotonic() > stop_by:
                break
            try:
                with suppress(Unavailable):
                    lease.renew()
            except LeaseLost:
                leader.ask_to_stop()
                leader.ends_within(0.5)  # If it ended the job itself, it is tidying up.
                raise
        return None


def _ending(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its process was killed (SIGKILL), as happens when the machine runs out of memory"
    if status < 0:
        return f"its process was ended by a signal ({signal.strsignal(-status)})"
    return f"its process exited with status {status}; see the worker's log"
