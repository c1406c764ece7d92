"""Keeps the broker in step with the job table: sends waiting jobs, and takes jobs back from silent workers."""

import logging
import threading
import time
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from sqlalchemy import select

from netkiln.errors import NotFound, Unavailable
from netkiln_core.store import Store, orphaned_files, workers
from netkiln_core.store.database import now
from netkiln_core.store.history import find_job, record_death, record_event
from netkiln_core.store.tables import jobs

if TYPE_CHECKING:
    from netkiln_core.store.broker import Broker

log = logging.getLogger(__name__)

TICK_S = 0.1
TIDY_EVERY_S = 600
STARVED_S = 0.2
EXPLAIN_AFTER_S = 3  # A worker that starts with the service needs a moment.
JOBS_PER_TICK = 100
FIRST_RESEND_S = 10
LAST_RESEND_S = 3600


class Dispatcher:
    """Runs on a thread, so that no call waits for the broker. Any number of services may each run one."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._wake = threading.Event()
        self._stopped = threading.Event()
        self._starved_since: dict[str, float] = {}
        self._told: dict[str, set[str]] = {}
        self._thread = threading.Thread(target=self._run, name="dispatcher", daemon=True)

    @cached_property
    def broker(self) -> "Broker":
        from netkiln_core.store.broker import Broker  # Celery takes 14 MB, which a service that only predicts can save.

        return Broker(self._store.settings.broker_url)

    def start(self) -> None:
        self._thread.start()
        threading.Thread(target=self._tidy, name="tidy", daemon=True).start()

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopped.set()
        self.wake()
        self._thread.join(2)

    def _run(self) -> None:
        failing = False
        # After an outage, workers get time to renew the leases that they could not.
        grace_s = self._store.settings.lease_s / 2
        trust_leases_at = time.monotonic() + grace_s
        while not self._stopped.is_set():
            try:
                if time.monotonic() >= trust_leases_at:
                    self.expire_leases()
                self.send_waiting()
                failing = False
            except Unavailable:
                trust_leases_at = time.monotonic() + grace_s + TICK_S
            except Exception as error:  # Each broker has its own errors, and none may end this thread.
                if not failing:
                    log.warning("Jobs cannot be sent to the broker, and will wait: %s", error)
                failing = True
            self._wake.wait(TICK_S)
            self._wake.clear()

    def expire_leases(self) -> None:
        with self._store.database.read() as connection:
            expired = select(jobs.c.id).where(jobs.c.state == "RUNNING", jobs.c.due < now(connection))
            ids = connection.execute(expired).scalars().all()
        for id in ids:
            with suppress(NotFound), self._store.database.write() as connection:
                row = find_job(connection, id, lock=True)
                if row.state == "RUNNING" and row.due < now(connection):
                    record_death(connection, row, "its worker stopped answering", self._store.settings.max_attempts)

    def _tidy(self) -> None:
        store = self._store
        while not self._stopped.wait(min(TIDY_EVERY_S, store.settings.keep_days * orphaned_files.DAY_S)):
            try:
                orphaned_files.tidy(store.database, store.artifacts, store.settings.keep_days)
            except Exception as error:
                log.warning("Old files cannot be removed just now: %s", error)

    def send_waiting(self) -> None:
        """Sends what is due, with back-off. If jobs wait while the queue stays empty, their messages were lost."""
        with self._store.database.read() as connection:
            time_s = now(connection)
            queued = select(jobs.c.queue).where(jobs.c.state == "QUEUED")
            if not (queues := connection.execute(queued.distinct()).scalars().all()):
                return
            live = workers.alive(connection)
        for queue in queues:
            self._send(queue, time_s, *workers.route(queue, live))

    def _send(self, queue: str, time_s: float, target: str, problem: str) -> None:
        waiting = jobs.select().filter_by(state="QUEUED", queue=queue).order_by(jobs.c.position).limit(JOBS_PER_TICK)
        with self._store.database.read() as connection:
            due = connection.execute(waiting.where(jobs.c.due <= time_s)).all()
            sent = connection.execute(waiting.where(jobs.c.sends > 0)).all()
        if not sent or problem or not self.broker.is_empty(target):
            self._starved_since.pop(queue, None)
        elif time_s - self._starved_since.setdefault(queue, time_s) > STARVED_S:
            due = [*sent, *due]
            del self._starved_since[queue]
        for row in {row.id: row for row in due}.values():
            self.broker.send(row.id, target)
            wait_s = min(FIRST_RESEND_S * 2 ** min(row.sends, 16), LAST_RESEND_S)
            unchanged = jobs.update().filter_by(id=row.id, state="QUEUED", last_event=row.last_event)
            with self._store.database.write() as connection:
                connection.execute(unchanged.values(sends=row.sends + 1, due=time_s + wait_s))
        told, self._told[queue] = self._told.get(queue, set()), set()
        for row in sent if problem else ():
            if time_s - row.created > EXPLAIN_AFTER_S:
                self._told[queue].add(row.id)
                if row.id not in told:
                    self._explain(row.id, problem)

    def _explain(self, id: str, problem: str) -> None:
        with suppress(NotFound), self._store.database.write() as connection:
            if (row := find_job(connection, id, lock=True)).state == "QUEUED":
                record_event(connection, row, f"Waiting. {problem}", sends=row.sends, due=row.due)
