"""Changes to a job's row. Every change of state is an event too, written in the same transaction."""

import re
from typing import Any

from sqlalchemy import Connection

from netkiln.errors import NotFound
from netkiln.store.database import now, timestamp
from netkiln.store.tables import events, jobs
from netkiln.v1.jobs_pb2 import JobError, JobEvent, Progress

LIVE = ("QUEUED", "RUNNING")


def find_job(connection: Connection, id: str, *, lock: bool = False) -> Any:
    query = jobs.select().where(jobs.c.id == id)
    row = re.fullmatch(r"job-[0-9a-f]+", id) and connection.execute(query.with_for_update() if lock else query).first()
    if not row:
        raise NotFound("JOB_NOT_FOUND", f"There is no job {id[:80]!r}.")
    return row


def record(connection: Connection, row: Any, detail: str | Progress, **changes: Any) -> None:
    """Applies `changes` to a locked row, and appends an event."""
    time = now(connection)
    state = changes.get("state", row.state)
    event = JobEvent(sequence=row.last_event + 1, time=timestamp(time), state=state)
    if isinstance(detail, str):
        event.message = detail
    else:
        event.progress.CopyFrom(detail)
        changes["progress"] = detail
    if state == "QUEUED":
        changes = {"sends": 0, "due": time, **changes}
    changes["ended"] = None if state in LIVE else time
    connection.execute(jobs.update().where(jobs.c.id == row.id).values(last_event=event.sequence, **changes))
    connection.execute(events.insert().values(job_id=row.id, sequence=event.sequence, event=event))


def record_failure(connection: Connection, row: Any, reason: str, message: str) -> None:
    message = message.encode(errors="backslashreplace").decode()
    record(connection, row, f"Failed: {message}", state="FAILED", error=JobError(reason=reason, message=message))


def record_death(connection: Connection, row: Any, cause: str, max_attempts: int) -> None:
    """Queues a job again after its attempt died, unless that keeps happening."""
    deaths = row.deaths + 1
    if deaths >= max_attempts:
        message = f"The job died {deaths} times without making progress. The last time, {cause}."
        record_failure(connection, row, "KEEPS_DYING", message)
    else:
        back_off_s = 2 ** (deaths - 1) - 1
        message = f"Queued again, because {cause}."
        record(connection, row, message, state="QUEUED", deaths=deaths, due=now(connection) + back_off_s)
