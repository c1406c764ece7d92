"""Jobs as clients see and steer them. What workers do with them is in leases.py."""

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
    return f"results/{id}/output"


class JobStore:
    def __init__(self, database: Database, artifacts: Artifacts, max_queued: int) -> None:
        self._database, self._artifacts, self._max_queued = database, artifacts, max_queued

    def create(self, request: CreateJobRequest, admit: Callable[[CreateJobRequest], Sequence[str]]) -> Job:
        """`admit` checks a new request, pins what it names, and returns the data sets and versions that it reads."""
        check_request_id(request.request_id)
        sha256 = hashlib.sha256(request.SerializeToString(deterministic=True)).hexdigest()
        if earlier := self._find_earlier_job(request.request_id, sha256):
            return earlier
        with self._database.read() as connection:
            waiting = select(func.count()).where(jobs.c.state == "QUEUED", jobs.c.parent.is_(None))
            if connection.execute(waiting).scalar_one() >= self._max_queued:
                raise OverLimit(
                    "QUEUE_FULL", f"{self._max_queued:,} jobs are waiting, which is NETKILN_MAX_QUEUED_JOBS."
                )
        inputs = sorted(set(filter(None, admit(request))))
        id = f"job-{secrets.token_hex(6)}"
        row = {"request_id": request.request_id or None, "request_sha256": sha256, "request": request}
        try:
            with self._database.write() as connection:
                _lock_inputs(connection, inputs)
                insert_job(connection, id, queue=workers.queue_of(request), trace=traceparent.get(), **row)
                connection.execute(job_inputs.insert(), [{"job_id": id, "input": input} for input in inputs])
                return to_job(find_job(connection, id))
        except IntegrityError:
            if earlier := self._find_earlier_job(request.request_id, sha256):
                return earlier
            raise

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
            job = to_job(row := find_job(connection, id))
            if row.state == "QUEUED":
                job.waiting_because = workers.route(row.queue, workers.alive(connection))[1]
            return job

    def page(self, size: int, token: str, state: str = "", parent: str = "") -> tuple[list[Job], str]:
        states = [jobs.c.state.in_([state, "WAITING"] if state == "RUNNING" else [state])] if state else []
        with self._database.read() as connection:
            owner = jobs.c.parent == (find_job(connection, parent).id if parent else None)
            rows, token = page(connection, jobs, size, token, owner, *states)
        for row in filter(lambda row: row.result, rows):
            row.result.ClearField("per_class")
        return list(map(to_job, rows)), token

    def for_worker(self, id: str) -> Job:
        """With the server's own notes."""
        with self._database.read() as connection:
            return to_job(find_job(connection, id), notes=True)

    def parts(self, id: str) -> list[Job]:
        with self._database.read() as connection:
            return [to_job(row, notes=True) for row in parts_of(connection, id)]

    def open_result(self, id: str) -> BinaryIO:
        job = self.get(id)
        if job.state != Job.SUCCEEDED or not job.HasField("batch") or job.batch.output or job.parent:
            raise FailedPrecondition(
                "NO_RESULT", f"Job {id} is not a finished batch prediction whose output is kept here."
            )
        return self._artifacts.open(result_file(id))

    def events(self, id: str, after: int) -> tuple[Sequence[JobEvent], bool]:
        """The next events, and whether the job has ended with them."""
        later = select(events.c.event).where(events.c.job_id == id, events.c.sequence > after)
        with self._database.read() as connection:
            row = find_job(connection, id)
            if row.last_event <= after:
                return [], row.state not in LIVE_STATES
            found = connection.execute(later.order_by(events.c.sequence).limit(EVENTS_PER_READ)).scalars().all()
        return found, row.state not in LIVE_STATES and bool(found) and found[-1].sequence == row.last_event

    def cancel(self, id: str) -> Job:
        """The job's worker finds its lease gone at the next renewal, and kills the job's process."""
        with self._database.write() as connection:
            row = _lock_top_level_job(connection, id)
            if row.state in LIVE_STATES:
                record_event(connection, row, "Cancelled.", state="CANCELLED")
            elif row.state != "CANCELLED":
                raise FailedPrecondition("JOB_ENDED", f"Job {id} has already {row.state.lower()}.")
            return to_job(find_job(connection, id))

    def resume(self, id: str) -> Job:
        with self._database.write() as connection:
            row = _lock_top_level_job(connection, id)
            if row.state == "SUCCEEDED":
                raise FailedPrecondition("JOB_ENDED", f"Job {id} has already succeeded.")
            if row.state not in LIVE_STATES:
                inputs = select(job_inputs.c.input).where(job_inputs.c.job_id == id).order_by(job_inputs.c.input)
                _lock_inputs(connection, connection.execute(inputs).scalars().all())
                orphaned_files.unmark(connection, job_folder(id))
                parts = parts_of(connection, id, jobs.c.state != "SUCCEEDED")
                for one, state in [(row, "WAITING" if parts else "QUEUED"), *((part, "QUEUED") for part in parts)]:
                    record_event(
                        connection,
                        one,
                        "Queued again on request.",
                        state=state,
                        deaths=0,
                        error=None,
                        due=now(connection),
                    )
            return to_job(find_job(connection, id))

    def delete(self, id: str) -> None:
        with self._database.write() as connection:
            if (state := _lock_top_level_job(connection, id).state) in LIVE_STATES:
                raise FailedPrecondition("IN_USE", f"Job {id} is {public_state(state).lower()}. Cancel it first.")
            connection.execute(jobs.delete().where((jobs.c.id == id) | (jobs.c.parent == id)))
            for folder in (folders := [job_folder(id), f"results/{id}"]):
                orphaned_files.enter(connection, folder)
        for folder in folders:  # They stay entered, since an attempt that was cut off may yet write there.
            self._artifacts.delete(folder)


def _lock_top_level_job(connection: Connection, id: str) -> Any:
    if (row := find_job(connection, id, lock=True)).parent:
        raise FailedPrecondition("PART_OF_JOB", f"{id} is a part of {row.parent}. Do that to the whole job.")
    return row


def _lock_inputs(connection: Connection, inputs: Sequence[str]) -> None:
    for input in inputs:
        if DATASET_ID.fullmatch(input):
            find_dataset(connection, input, lock=True)
        else:
            find_version(connection, ModelRef.parse(input), lock=True)


def to_job(row: Any, notes: bool = False) -> Job:
    work = row.request.WhichOneof("work")
    if work == "batch" and not notes:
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
