"""Keeps the broker in step with the job table: sends queued jobs, and requeues those whose lease has expired."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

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
# If jobs that have been sent are still queued while the broker has been empty for this long, their messages were lost.
LOST_AFTER_S = 0.2
# Only after this long is a job told that no worker can run it, since one may be starting along with the service.
EXPLAIN_AFTER_S = 3
JOBS_PER_TICK = 100
# While a job stays queued, the pause before its message is sent again doubles from the first of these to the second.
MIN_RESEND_S = 10
MAX_RESEND_S = 3600


class Dispatcher:
    """Runs on a thread, so that no call waits for the broker. Any number of services may each run one."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._wake = threading.Event()
        self._stopped = threading.Event()
        # Both are keyed by the jobs' `queue` column.
        self._broker_empty_since: dict[str, float] = {}
        self._explained_job_ids: dict[str, set[str]] = {}
        self._thread = threading.Thread(target=self._run, name="dispatcher", daemon=True)

    @cached_property
    def broker(self) -> "Broker":
        from netkiln_core.store.broker import Broker  # Celery takes 14 MB, which a service that only predicts can save.

        return Broker(self._store.settings.broker_url)

    def start(self) -> None:
        self._store.database.fill_reserve()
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
        # Workers cannot renew leases while the database is down. So after an outage, and after start-up, which may
        # follow one, they get some time before any lease is expired.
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
        """Now and then, tops up the disk's reserve and removes the files that nothing refers to."""
        keep_days = self._store.settings.keep_days
        interval_s = min(TIDY_EVERY_S, keep_days * orphaned_files.DAY_S)
        while not self._stopped.wait(interval_s):
            self._store.database.fill_reserve()
            try:
                orphaned_files.remove_expired(self._store.database, self._store.artifacts, keep_days)
            except Exception as error:
                log.warning("Old files cannot be removed just now: %s", error)

    def send_waiting(self) -> None:
        """Sends a broker message for each queued job that is due for one, or whose last message was lost."""
        with self._store.database.read() as connection:
            time_s = now(connection)
            queues_in_use = select(jobs.c.queue).where(jobs.c.state == "QUEUED").distinct()
            queues = connection.execute(queues_in_use).scalars().all()
            if not queues:
                return
            live_workers = workers.alive(connection)
        for queue in queues:
            self._dispatch_queue(queue, workers.route(queue, live_workers), time_s)

    def _dispatch_queue(self, queue: str, routing: workers.Routing, time_s: float) -> None:
        queued = jobs.select().filter_by(state="QUEUED", queue=queue).order_by(jobs.c.position).limit(JOBS_PER_TICK)
        with self._store.database.read() as connection:
            due = connection.execute(queued.where(jobs.c.due <= time_s)).all()
            already_sent = connection.execute(queued.where(jobs.c.sends > 0)).all()
        lost = already_sent if self._messages_were_lost(queue, routing, bool(already_sent), time_s) else []
        rows_by_id = {row.id: row for row in [*lost, *due]}
        for row in rows_by_id.values():
            self._send(row, routing.broker_queue, time_s)
        self._explain_waiting(queue, already_sent, routing.waiting_because, time_s)

    def _messages_were_lost(self, queue: str, routing: workers.Routing, any_were_sent: bool, time_s: float) -> bool:
        """Whether the broker has stayed empty although jobs were sent and a live worker could have claimed them."""
        seem_lost = any_were_sent and not routing.waiting_because and self.broker.is_empty(routing.broker_queue)
        if not seem_lost:
            self._broker_empty_since.pop(queue, None)
            return False
        empty_since = self._broker_empty_since.setdefault(queue, time_s)
        if time_s - empty_since <= LOST_AFTER_S:  # A worker may have taken a message and be about to claim its job.
            return False
        del self._broker_empty_since[queue]
        return True

    def _send(self, row: Any, broker_queue: str, time_s: float) -> None:
        self.broker.send(row.id, broker_queue)
        resend_after_s = min(MIN_RESEND_S * 2 ** min(row.sends, 16), MAX_RESEND_S)
        update_if_unchanged = jobs.update().filter_by(id=row.id, state="QUEUED", last_event=row.last_event)
        with self._store.database.write() as connection:
            connection.execute(update_if_unchanged.values(sends=row.sends + 1, due=time_s + resend_after_s))

    def _explain_waiting(self, queue: str, rows: Sequence[Any], problem: str, time_s: float) -> None:
        """If no worker can run these jobs, says why in an event of each, once for as long as the problem lasts."""
        explained_before = self._explained_job_ids.get(queue, set())
        self._explained_job_ids[queue] = set()
        if not problem:
            return
        for row in rows:
            if time_s - row.created > EXPLAIN_AFTER_S:
                self._explained_job_ids[queue].add(row.id)
                if row.id not in explained_before:
                    self._record_waiting(row.id, problem)

    def _record_waiting(self, id: str, problem: str) -> None:
        with suppress(NotFound), self._store.database.write() as connection:
            row = find_job(connection, id, lock=True)
            if row.state == "QUEUED":
                # Passing `sends` and `due` keeps the back-off, which an event of a queued job would else reset.
                record_event(connection, row, f"Waiting. {problem}", sends=row.sends, due=row.due)
