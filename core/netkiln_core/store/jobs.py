"""The operations on jobs that clients call. Those that workers call are in leases.py."""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from sqlalchemy import Connection, func, select
from sqlalchemy.exc import IntegrityError

from netkiln.errors import AlreadyExists, FailedPrecondition, OverLimit
from netkiln.protocol.names import DATASET_ID, ModelRef, check_request_id
from netkiln.v1.jobs_pb2 import CreateJobRequest, Job, JobEvent
from netkiln_core.store import orphaned_files, workers
from netkiln_core.store.artifacts import Artifacts
from netkiln_core.store.database import Database, now, page, timestamp
from netkiln_core.store.datasets import find_dataset
from netkiln_core.store.history import (
    LIVE_STATES,
    find_job,
    insert_job,
    job_folder,
    parts_of,
    public_state,
    record_event,
)
from netkiln_core.store.models import find_version
from netkiln_core.store.tables import events, job_inputs, jobs
from netkiln_core.system.tracing import traceparent

EVENTS_PER_READ = 500


def result_file(id: str) -> str:
    """The path among the artifacts of a batch job's output, unless the job names a URI for it."""
    return f"results/{id}/output"


class JobStore:
    def __init__(self, database: Database, artifacts: Artifacts, max_queued: int) -> None:
        self._database = database
        self._artifacts = artifacts
        self._max_queued = max_queued

    def create(self, request: CreateJobRequest, admit: Callable[[CreateJobRequest], Sequence[str]]) -> Job:
        """Queues a job. Repeating a request with the same `request_id` returns the job that it first made.

        `admit` validates a new request, replaces its aliases with versions, and returns the data sets and versions that
        the job reads.
        """
        check_request_id(request.request_id)
        sha256 = hashlib.sha256(request.SerializeToString(deterministic=True)).hexdigest()
        if earlier := self._find_earlier_job(request.request_id, sha256):
            return earlier
        self._refuse_if_queue_is_full()
        inputs = sorted({input for input in admit(request) if input})
        try:
            return self._insert(request, sha256, inputs)
        except IntegrityError:  # A concurrent call with the same request_id may have inserted its job first.
            if earlier := self._find_earlier_job(request.request_id, sha256):
                return earlier
            raise

    def _refuse_if_queue_is_full(self) -> None:
        count_queued = select(func.count()).where(jobs.c.state == "QUEUED", jobs.c.parent.is_(None))
        with self._database.read() as connection:
            queued = connection.execute(count_queued).scalar_one()
        if queued >= self._max_queued:
            raise OverLimit("QUEUE_FULL", f"{self._max_queued:,} jobs are waiting, which is NETKILN_MAX_QUEUED_JOBS.")

    def _insert(self, request: CreateJobRequest, sha256: str, inputs: Sequence[str]) -> Job:
        id = f"job-{secrets.token_hex(6)}"
        with self._database.write() as connection:
            _lock_inputs(connection, inputs)
            insert_job(
                connection,
                id,
                request=request,
                request_id=request.request_id or None,
                request_sha256=sha256,
                queue=workers.queue_of(request),
                trace=traceparent.get(),
            )
            connection.execute(job_inputs.insert(), [{"job_id": id, "input": input} for input in inputs])
            return to_job(find_job(connection, id))

    def _find_earlier_job(self, request_id: str, sha256: str) -> Job | None:
        with self._database.read() as connection:
            row = connection.execute(jobs.select().where(jobs.c.request_id == request_id)).first()
        if row and row.request_sha256 != sha256:
            raise AlreadyExists(
                "REQUEST_ID_REUSED", f"request_id {request_id!r} made job {row.id} from another request. Use a new id."
            )
        return to_job(row) if row else None

    def get(self, id: str) -> Job:
        with self._database.read() as connection:
            row = find_job(connection, id)
            job = to_job(row)
            if row.state == "QUEUED":
                job.waiting_because = workers.route(row.queue, workers.alive(connection)).waiting_because
            return job

    def page(self, size: int, token: str, state: str = "", parent: str = "") -> tuple[list[Job], str]:
        """A page of top-level jobs, or of the parts of `parent`, and the next page's token."""
        with self._database.read() as connection:
            parent_id = find_job(connection, parent).id if parent else None
            conditions = [jobs.c.parent == parent_id]
            if state:
                stored_states = ["RUNNING", "WAITING"] if state == "RUNNING" else [state]
                conditions.append(jobs.c.state.in_(stored_states))
            rows, next_token = page(connection, jobs, size, token, *conditions)
        for row in rows:
            if row.result:
                row.result.ClearField("per_class")  # It can be too large for a listing.
        return [to_job(row) for row in rows], next_token

    def for_worker(self, id: str) -> Job:
        """A job with the internal fields that clients do not see."""
        with self._database.read() as connection:
            return to_job(find_job(connection, id), with_internal_fields=True)

    def parts(self, id: str) -> list[Job]:
        with self._database.read() as connection:
            return [to_job(row, with_internal_fields=True) for row in parts_of(connection, id)]

    def open_result(self, id: str) -> BinaryIO:
        job = self.get(id)
        is_finished_batch = job.state == Job.SUCCEEDED and job.HasField("batch") and not job.parent
        if not is_finished_batch or job.batch.output:
            raise FailedPrecondition(
                "NO_RESULT", f"Job {id} is not a finished batch prediction whose output is kept here."
            )
        return self._artifacts.open(result_file(id))

    def events(self, id: str, after: int) -> tuple[Sequence[JobEvent], bool]:
        """The next events after the sequence number `after`, and whether the job has ended with the last of them."""
        later = select(events.c.event).where(events.c.job_id == id, events.c.sequence > after)
        with self._database.read() as connection:
            row = find_job(connection, id)
            has_ended = row.state not in LIVE_STATES
            if row.last_event <= after:
                return [], has_ended
            found = connection.execute(later.order_by(events.c.sequence).limit(EVENTS_PER_READ)).scalars().all()
        includes_last_event = bool(found) and found[-1].sequence == row.last_event
        return found, has_ended and includes_last_event

    def cancel(self, id: str) -> Job:
        """The job's worker finds its lease gone at the next renewal, and kills the job's process."""
        with self._database.write(use_reserve=True) as connection:
            row = _lock_top_level_job(connection, id)
            if row.state in LIVE_STATES:
                record_event(connection, row, "Cancelled.", state="CANCELLED")
            elif row.state != "CANCELLED":
                raise FailedPrecondition("JOB_ENDED", f"Job {id} has already {row.state.lower()}.")
            return to_job(find_job(connection, id))

    def resume(self, id: str) -> Job:
        """Queues a failed or cancelled job again. It continues from its checkpoint, or from its finished parts."""
        with self._database.write() as connection:
            row = _lock_top_level_job(connection, id)
            if row.state == "SUCCEEDED":
                raise FailedPrecondition("JOB_ENDED", f"Job {id} has already succeeded.")
            if row.state not in LIVE_STATES:
                inputs = select(job_inputs.c.input).where(job_inputs.c.job_id == id).order_by(job_inputs.c.input)
                _lock_inputs(connection, connection.execute(inputs).scalars().all())
                orphaned_files.unmark(connection, job_folder(id))
                unfinished_parts = parts_of(connection, id, jobs.c.state != "SUCCEEDED")
                _record_resumed(connection, row, "WAITING" if unfinished_parts else "QUEUED")
                for part in unfinished_parts:
                    _record_resumed(connection, part, "QUEUED")
            return to_job(find_job(connection, id))

    def delete(self, id: str) -> None:
        folders = [job_folder(id), f"results/{id}"]
        with self._database.write(use_reserve=True) as connection:
            row = _lock_top_level_job(connection, id)
            if row.state in LIVE_STATES:
                raise FailedPrecondition("IN_USE", f"Job {id} is {public_state(row.state).lower()}. Cancel it first.")
            connection.execute(jobs.delete().where((jobs.c.id == id) | (jobs.c.parent == id)))
            for folder in folders:
                orphaned_files.mark(connection, folder)
        # The folders stay marked as orphaned, because a cancelled attempt that is still running may write there again.
        for folder in folders:
            self._artifacts.delete(folder)


def _record_resumed(connection: Connection, row: Any, state: str) -> None:
    record_event(connection, row, "Queued again on request.", state=state, deaths=0, error=None, due=now(connection))


def _lock_top_level_job(connection: Connection, id: str) -> Any:
    row = find_job(connection, id, lock=True)
    if row.parent:
        raise FailedPrecondition("PART_OF_JOB", f"{id} is a part of {row.parent}. Do that to the whole job.")
    return row


def _lock_inputs(connection: Connection, inputs: Sequence[str]) -> None:
    """Keeps data sets and versions from being deleted during this transaction. Raises if one does not exist."""
    for input in inputs:
        if DATASET_ID.fullmatch(input):
            find_dataset(connection, input, lock=True)
        else:
            find_version(connection, ModelRef.parse(input), lock=True)


def to_job(row: Any, with_internal_fields: bool = False) -> Job:
    work = row.request.WhichOneof("work")
    if work == "batch" and not with_internal_fields:
        row.request.batch.ClearField("plan")
    return Job(
        id=row.id,
        state=public_state(row.state),
        parent=row.parent,
        resolved_spec=row.resolved_spec,
        progress=row.progress,
        result=row.result,
        error=row.error,
        attempts=row.attempt,
        create_time=timestamp(row.created),
        start_time=timestamp(row.started),
        end_time=timestamp(row.ended),
        **{work: getattr(row.request, work)},
    )
