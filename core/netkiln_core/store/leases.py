"""The operations on jobs that workers call.

A worker claims a job and gets a lease under a new attempt number. Every write checks that number, so a worker whose
job has been cancelled or given to another can change nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from sqlalchemy import Connection

from netkiln.errors import NetkilnError, NotFound, Unavailable
from netkiln.v1.jobs_pb2 import CreateJobRequest, JobResult, Progress
from netkiln.v1.specs_pb2 import TrainingSpec
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.store import Store
from netkiln_core.store.database import now
from netkiln_core.store.history import (
    find_job,
    insert_job,
    job_folder,
    parts_of,
    record_death,
    record_event,
    record_failure,
)
from netkiln_core.store.models import StagedVersion, publish
from netkiln_core.store.tables import jobs


class LeaseLost(Exception):
    """The job has ended or been taken over; this attempt may write nothing more."""


class Lease:
    def __init__(self, store: Store, job_id: str, attempt: int) -> None:
        self._store = store
        self.job_id = job_id
        self.attempt = attempt

    @classmethod
    def claim(cls, store: Store, job_id: str, worker: str) -> Self | None:
        """Starts an attempt. Returns None unless the job is queued, so a repeated broker message does no harm."""
        with store.database.write() as connection:
            try:
                row = find_job(connection, job_id, lock=True)
            except NotFound:
                return None
            if row.state != "QUEUED":
                return None
            time = now(connection)
            attempt = row.attempt + 1
            record_event(
                connection,
                row,
                f"Attempt {attempt} started on {worker}.",
                state="RUNNING",
                attempt=attempt,
                due=time + store.settings.lease_s,
                started=row.started or time,
            )
        return cls(store, job_id, attempt)

    @contextmanager
    def _locked_job(self, use_reserve: bool = False) -> Iterator[tuple[Connection, Any]]:
        """A transaction and the job's locked row. Raises LeaseLost unless this attempt still holds the job."""
        with self._store.database.write(use_reserve=use_reserve) as connection:
            try:
                row = find_job(connection, self.job_id, lock=True)
            except NotFound:
                raise LeaseLost from None
            if row.state != "RUNNING" or row.attempt != self.attempt:
                raise LeaseLost
            yield connection, row

    def renew(self, **changes: Any) -> None:
        with self._locked_job() as (connection, row):
            due = now(connection) + self._store.settings.lease_s
            connection.execute(jobs.update().where(jobs.c.id == row.id).values(due=due, **changes))

    def checkpointed(self) -> None:
        """Resets the count of crashed attempts, since a job that gets further each time will finish in the end."""
        self.renew(deaths=0)

    def report(self, detail: str | Progress | ResultWarning, resolved_spec: TrainingSpec | None = None) -> None:
        with self._locked_job() as (connection, row):
            record_event(connection, row, detail, resolved_spec=resolved_spec or row.resolved_spec)

    def succeed(
        self,
        result: JobResult,
        staged: StagedVersion | None = None,
        promote: bool = False,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """Ends the job, and in the same transaction publishes any `staged` files as a version of `result.model`.

        `then` is called at the end of the transaction, while nothing can cancel the job or take it over.
        """
        with self._locked_job() as (connection, row):
            message = "Succeeded."
            if staged:
                published = publish(connection, result.model, staged, promote, job_id=row.id)
                result.version, result.promoted = published.version, published.promoted
                for warning in published.warnings:
                    if warning not in result.warnings:  # A failed try of this transaction may have added it.
                        result.warnings.append(warning)
                message = f"Published {result.model}:{result.version}."
            record_event(connection, row, message, state="SUCCEEDED", result=result)
            then()
        if not row.parent:  # A part's folder holds the output that its parent still has to collect.
            with suppress(Unavailable):  # The folder is marked as orphaned, so clean-up removes it later.
                self._store.artifacts.delete(job_folder(self.job_id))

    def split_into_parts(self, requests: Sequence[CreateJobRequest], message: str) -> None:
        """Queues each request as a part of this job, and ends this attempt. The job runs again when all succeed."""
        with self._locked_job() as (connection, row):
            first_number = len(parts_of(connection, row.id)) + 1
            for number, request in enumerate(requests, first_number):
                insert_job(
                    connection,
                    f"{row.id}.{number}",
                    request=request,
                    request_sha256="",
                    parent=row.id,
                    queue=row.queue,
                    trace=row.trace,
                )
            record_event(connection, row, message, state="WAITING", due=now(connection))

    def fail(self, error: NetkilnError) -> None:
        with self._locked_job(use_reserve=True) as (connection, row):
            record_failure(connection, row, error.reason, error.message)

    def report_death(self, cause: str) -> None:
        """Ends an attempt that crashed. The job is tried again, unless it has crashed too often."""
        with self._locked_job() as (connection, row):
            record_death(connection, row, cause, self._store.settings.max_attempts)

    def requeue(self, cause: str = "its worker is stopping") -> None:
        """Ends the attempt and queues the job again, without counting that as a crash."""
        with self._locked_job() as (connection, row):
            record_event(connection, row, f"Queued again, because {cause}.", state="QUEUED")
