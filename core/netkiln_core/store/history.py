"""Changes to a job's row. Every change of state is an event too, written in the same transaction.

A job may hand its work to parts, which are jobs of their own. It is then WAITING, which clients see as running, and no
worker holds it. The last part to succeed queues it again; one that fails takes it and the others along.
"""

import re
from typing import Any

from sqlalchemy import Connection, func, select

from netkiln.errors import NotFound
from netkiln.v1.jobs_pb2 import JobError, JobEvent, Progress
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.store import orphaned_files
from netkiln_core.store.database import now, timestamp
from netkiln_core.store.tables import events, jobs

LIVE_STATES = ("QUEUED", "RUNNING", "WAITING")


def job_folder(id: str) -> str:
    """Where a job keeps its checkpoints among the artifacts. Its parts' folders are inside."""
    return f"jobs/{id.replace('.', '/part-')}"


def public_state(state: str) -> str:
    return "RUNNING" if state == "WAITING" else state


def find_job(connection: Connection, id: str, *, lock: bool = False) -> Any:
    """A part's job is locked before it, so that all writers take their locks in one order."""
    query = jobs.select().where(jobs.c.id == id)
    if (valid := re.fullmatch(r"(job-[0-9a-f]+)(\.[0-9]+)?", id)) and valid[2] and lock:
        find_job(connection, valid[1], lock=True)
    if not (row := valid and connection.execute(query.with_for_update() if lock else query).first()):
        raise NotFound("JOB_NOT_FOUND", f"There is no job {id[:80]!r}.")
    return row


def parts_of(connection: Connection, id: str, *where: Any) -> Any:
    return connection.execute(jobs.select().where(jobs.c.parent == id, *where).order_by(jobs.c.position)).all()


def insert_job(connection: Connection, id: str, **values: Any) -> None:
    zeros = dict.fromkeys(["attempt", "deaths", "sends", "due", "last_event"], 0)
    connection.execute(jobs.insert().values(id=id, state="QUEUED", created=now(connection), **values, **zeros))
    record_event(connection, find_job(connection, id), "Queued.")


def record_event(connection: Connection, row: Any, detail: str | Progress | ResultWarning, **changes: Any) -> None:
    """Applies `changes` to a locked row, and appends an event."""
    time = now(connection)
    state = changes.get("state", row.state)
    event = JobEvent(sequence=row.last_event + 1, time=timestamp(time), state=public_state(state))
    if isinstance(detail, str):
        event.message = detail
    elif isinstance(detail, ResultWarning):
        event.message = f"Warning: {detail.message}"
        event.warning.CopyFrom(detail)
    else:
        event.progress.CopyFrom(detail)
        changes["progress"] = detail
    if state == "QUEUED":
        changes = {"sends": 0, "due": time, **changes}
    changes["ended"] = None if state in LIVE_STATES else time
    connection.execute(jobs.update().where(jobs.c.id == row.id).values(last_event=event.sequence, **changes))
    connection.execute(events.insert().values(job_id=row.id, sequence=event.sequence, event=event))
    if state not in LIVE_STATES and row.parent:
        _part_ended(connection, find_job(connection, row.parent), state, changes.get("error"))
    elif state not in LIVE_STATES:
        orphaned_files.enter(connection, job_folder(row.id))
        for part in parts_of(connection, row.id, jobs.c.state.in_(LIVE_STATES)):
            record_event(connection, part, "Cancelled with its job.", state="CANCELLED")


def _part_ended(connection: Connection, job: Any, state: str, error: JobError | None) -> None:
    if error:
        record_failure(connection, job, error.reason, error.message)
    elif state == "SUCCEEDED":
        counts = select(func.count(), func.count().filter(jobs.c.state == state)).where(jobs.c.parent == job.id)
        parts, done = connection.execute(counts).one()
        if done == parts:
            record_event(connection, job, f"All {parts:,} parts are done.", state="QUEUED", deaths=0)
        else:
            left_s = (now(connection) - job.due) * (parts - done) / done
            record_event(connection, job, Progress(fraction=done / parts, remaining_s=left_s))


def record_failure(connection: Connection, row: Any, reason: str, message: str) -> None:
    message = message.encode(errors="backslashreplace").decode()
    record_event(connection, row, f"Failed: {message}", state="FAILED", error=JobError(reason=reason, message=message))


def record_death(connection: Connection, row: Any, cause: str, max_attempts: int) -> None:
    """Queues a job again after its attempt died, unless that keeps happening."""
    deaths = row.deaths + 1
    if deaths >= max_attempts:
        message = f"The job died {deaths} times without making progress. The last time, {cause}."
        record_failure(connection, row, "KEEPS_DYING", message)
    else:
        back_off_s = 2 ** (deaths - 1) - 1
        message = f"Queued again, because {cause}."
        record_event(connection, row, message, state="QUEUED", deaths=deaths, due=now(connection) + back_off_s)
