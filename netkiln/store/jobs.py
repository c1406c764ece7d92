"""Jobs as clients see and steer them. What workers do with them is in leases.py."""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection, select
from sqlalchemy.exc import IntegrityError

from netkiln.errors import AlreadyExists, FailedPrecondition
from netkiln.names import DATASET_ID, ModelRef, check_request_id
from netkiln.store.artifacts import Artifacts
from netkiln.store.database import Database, now, page, timestamp
from netkiln.store.datasets import find_dataset
from netkiln.store.history import LIVE, find_job, record
from netkiln.store.models import find_version
from netkiln.store.tables import events, job_inputs, jobs
from netkiln.v1.jobs_pb2 import CreateJobRequest, Job, JobEvent

EVENTS_PER_READ = 500


def job_folder(id: str) -> str:
    """Where a job keeps its checkpoints, among the artifacts."""
    return f"jobs/{id}"


class JobStore:
    def __init__(self, database: Database, artifacts: Artifacts) -> None:
        self._database = database
        self._artifacts = artifacts

    def create(self, request: CreateJobRequest, admit: Callable[[CreateJobRequest], Sequence[str]]) -> Job:
        """`admit` checks a new request, pins what it names, and returns the data sets and versions that it reads."""
        check_request_id(request.request_id)
        sha256 = hashlib.sha256(request.SerializeToString(deterministic=True)).hexdigest()
        if earlier := self._repeated(request.request_id, sha256):
            return earlier
        inputs = sorted(set(filter(None, admit(request))))
        id = f"job-{secrets.token_hex(6)}"
        row = {"id": id, "request_id": request.request_id or None, "request_sha256": sha256, "request": request}
        zeros = dict.fromkeys(["attempt", "deaths", "sends", "due", "last_event"], 0)
        try:
            with self._database.write() as connection:
                _lock_inputs(connection, inputs)
                connection.execute(jobs.insert().values(state="QUEUED", created=now(connection), **row, **zeros))
                connection.execute(job_inputs.insert(), [{"job_id": id, "input": input} for input in inputs])
                record(connection, find_job(connection, id), "Queued.")
                return to_job(find_job(connection, id))
        except IntegrityError:
            if earlier := self._repeated(request.request_id, sha256):
                return earlier
            raise

    def _repeated(self, request_id: str, sha256: str) -> Job | None:
        with self._database.read() as connection:
            row = connection.execute(jobs.select().where(jobs.c.request_id == request_id)).first()
        if row and row.request_sha256 != sha256:
            raise AlreadyExists(
                "REQUEST_ID_REUSED", f"request_id {request_id!r} made job {row.id} from another request. Use a new id."
            )
        return to_job(row) if row else None

    def get(self, id: str) -> Job:
        with self._database.read() as connection:
            return to_job(find_job(connection, id))

    def page(self, size: int, token: str, state: str = "") -> tuple[list[Job], str]:
        with self._database.read() as connection:
            rows, token = page(connection, jobs, size, token, *([jobs.c.state == state] if state else []))
        return list(map(to_job, rows)), token

    def events(self, id: str, after: int) -> tuple[Sequence[JobEvent], bool]:
        """The next events, and whether the job has ended with them."""
        later = select(events.c.event).where(events.c.job_id == id, events.c.sequence > after)
        with self._database.read() as connection:
            row = find_job(connection, id)
            if row.last_event <= after:
                return [], row.state not in LIVE
            found = connection.execute(later.order_by(events.c.sequence).limit(EVENTS_PER_READ)).scalars().all()
        return found, row.state not in LIVE and bool(found) and found[-1].sequence == row.last_event

    def cancel(self, id: str) -> Job:
        """The job's worker finds its lease gone at the next renewal, and kills the job's process."""
        with self._database.write() as connection:
            row = find_job(connection, id, lock=True)
            if row.state in LIVE:
                record(connection, row, "Cancelled.", state="CANCELLED")
            elif row.state != "CANCELLED":
                raise FailedPrecondition("JOB_ENDED", f"Job {id} has already {row.state.lower()}.")
            return to_job(find_job(connection, id))

    def resume(self, id: str) -> Job:
        with self._database.write() as connection:
            row = find_job(connection, id, lock=True)
            if row.state == "SUCCEEDED":
                raise FailedPrecondition("JOB_ENDED", f"Job {id} has already succeeded.")
            if row.state not in LIVE:
                inputs = select(job_inputs.c.input).where(job_inputs.c.job_id == id).order_by(job_inputs.c.input)
                _lock_inputs(connection, connection.execute(inputs).scalars().all())
                record(connection, row, "Queued again on request.", state="QUEUED", deaths=0, error=None)
            return to_job(find_job(connection, id))

    def delete(self, id: str) -> None:
        with self._database.write() as connection:
            if (state := find_job(connection, id, lock=True).state) in LIVE:
                raise FailedPrecondition("IN_USE", f"Job {id} is {state.lower()}. Cancel it first.")
            connection.execute(jobs.delete().where(jobs.c.id == id))
        self._artifacts.delete(job_folder(id))


def _lock_inputs(connection: Connection, inputs: Sequence[str]) -> None:
    for input in inputs:
        if DATASET_ID.fullmatch(input):
            find_dataset(connection, input, lock=True)
        else:
            find_version(connection, ModelRef.parse(input), lock=True)


def to_job(row: Any) -> Job:
    work = row.request.WhichOneof("work")
    return Job(
        id=row.id,
        state=row.state,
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
