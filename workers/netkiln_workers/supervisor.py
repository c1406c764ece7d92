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
from netkiln_workers.slots import Assignment, Slot

log = logging.getLogger(__name__)

RENEW_EVERY_S = 0.5
HEARTBEAT_EVERY_S = 2
PRUNE_EVERY_S = 60


class Supervisor:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.pool = Pool(store.settings)
        default_queues = ["cpu", "gpu"] if self.pool.gpus else ["cpu"]
        self.queues = list(store.settings.queues or default_queues)
        self._name = f"{socket.gethostname()}/{os.getpid()}"
        self._stopping = False
        self._closed = threading.Event()
        self._housekeeping = threading.Thread(target=self._run_housekeeping, daemon=True)
        self._housekeeping.start()

    def stop(self) -> None:
        """Asks running jobs to stop, and takes no new ones. It only sets a flag, so a signal handler may call it."""
        self._stopping = True

    def close(self) -> None:
        """Stops, and waits for the running jobs to end."""
        self.stop()
        self.pool.close()
        self._closed.set()
        self._housekeeping.join(2)

    def _run_housekeeping(self) -> None:
        """Sends heartbeats and prunes the cache until the supervisor is closed."""
        next_prune = 0.0
        while True:
            self._send_heartbeat(alive_s=4 * HEARTBEAT_EVERY_S)
            with suppress(Unavailable, OSError):
                (self._store.settings.home / "worker-alive").touch()  # For a liveness probe.
                if time.monotonic() > next_prune:
                    Cache(self._store).prune()
                    next_prune = time.monotonic() + PRUNE_EVERY_S
            if self._closed.wait(HEARTBEAT_EVERY_S):
                break
        self._send_heartbeat(alive_s=0)

    def _send_heartbeat(self, alive_s: float) -> None:
        with suppress(Unavailable), self._store.database.write() as connection:
            workers.record_heartbeat(
                connection,
                self._name,
                alive_s,
                queues=",".join(self.queues),
                devices=",".join(self.pool.gpus),
                slots=self.pool.size,
            )

    def run(self, job_id: str) -> None:
        """Runs one attempt at a job, if it is still queued and this worker has the devices for it.

        Giving up loses nothing: the service sends a queued job again, and requeues one whose lease has expired.
        """
        with suppress(Unavailable, LeaseLost, NotFound):
            with self._store.database.read() as connection:
                row = find_job(connection, job_id)
            devices = workers.devices_needed(row.queue)
            lacks_gpus = row.queue.startswith("gpu") and devices > len(self.pool.gpus)
            if self._stopping or row.state != "QUEUED" or lacks_gpus:
                return
            with self.pool.taken(devices, gpus_wanted=not row.queue.startswith("cpu")) as slots:
                if self._stopping:  # Waiting for the slots may have taken long.
                    return
                lease = Lease.claim(self._store, job_id, self._name)
                if not lease:
                    return
                logs.job_id.set(job_id)
                work = str(row.request.WhichOneof("work"))
                with span(work, row.trace or "", job=job_id, attempt=lease.attempt), suppress(LeaseLost):
                    self._run_attempt(slots, lease)

    def _run_attempt(self, slots: Sequence[Slot], lease: Lease) -> None:
        log.info("Attempt %d started.", lease.attempt)
        with TemporaryDirectory() as folder:
            try:
                for rank, slot in enumerate(slots):
                    slot.begin(Assignment(lease.job_id, lease.attempt, rank, len(slots), f"{folder}/ranks"))
                problem = self._monitor(slots, lease)
            finally:
                for slot in slots:
                    slot.end()
                log.info("Attempt %d ended.", lease.attempt)
        # Usually the job's process has already recorded the outcome. Either call then raises LeaseLost, harmlessly.
        if self._stopping:
            lease.requeue()
        else:
            lease.report_death(problem or _describe_exit(slots[0].exit_status or 0))

    def _monitor(self, slots: Sequence[Slot], lease: Lease) -> str | None:
        """Renews the lease until the process of rank 0 ends, or until the job's processes have to be killed.

        Returns the problem if the job has stalled or another rank has crashed.
        """
        settings = self._store.settings
        leader, *followers = slots
        stop_deadline = None
        while not leader.ends_within(min(RENEW_EVERY_S, settings.lease_s / 4)):
            if time.monotonic() - leader.last_heartbeat > settings.stall_s:
                return f"it made no progress for {settings.stall_s:g} s"
            for follower in followers:
                if follower.ends_within(0.01) and follower.exit_status:
                    return _describe_exit(follower.exit_status)
            if self._stopping and stop_deadline is None:
                leader.ask_to_stop()
                stop_deadline = time.monotonic() + STOP_GRACE_S
            if stop_deadline is not None and time.monotonic() > stop_deadline:
                break
            try:
                with suppress(Unavailable):
                    lease.renew()
            except LeaseLost:
                leader.ask_to_stop()
                leader.ends_within(0.5)  # The process may have ended the job itself, and still be cleaning up.
                raise
        return None


def _describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its process was killed (SIGKILL), as happens when the machine runs out of memory"
    if status < 0:
        return f"its process was ended by a signal ({signal.strsignal(-status)})"
    return f"its process exited with status {status}; see the worker's log"
