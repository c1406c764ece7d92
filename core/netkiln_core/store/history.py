"""Changes to a job's row. Every change of state also appends an event, in the same transaction.

A job may split its work into parts, which are jobs of their own with ids such as "job-1a2b.3". The parent is then
WAITING, which clients see as RUNNING, and no worker holds it. When the last part succeeds, the parent is queued again.
When a part fails, the parent fails and its other parts are cancelled.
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
_JOB_ID = re.compile(r"(?P<parent>job-[0-9a-f]+)(?P<part>\.[0-9]+)?")


def job_folder(id: str) -> str:
    """Where a job keeps its checkpoints among the artifacts. Its parts' folders are inside."""
    return f"jobs/{id.replace('.', '/part-')}"


def public_state(state: str) -> str:
    """The state as clients see it."""
    return "RUNNING" if state == "WAITING" else state


def find_job(connection: Connection, id: str, *, lock: bool = False) -> Any:
    """A job's row. Locking a part locks its parent first, so that writers cannot deadlock."""
    if match := _JOB_ID.fullmatch(id):
        query = jobs.select().where(jobs.c.id == id)
        if lock:
            if match["part"]:
                find_job(connection, match["parent"], lock=True)
            query = query.with_for_update()
        if row := connection.execute(query).first():
            return row
    raise NotFound("JOB_NOT_FOUND", f"There is no job {id[:80]!r}.")


def parts_of(connection: Connection, id: str, *where: Any) -> Any:
    return connection.execute(jobs.select().where(jobs.c.parent == id, *where).order_by(jobs.c.position)).all()


def insert_job(connection: Connection, id: str, **values: Any) -> None:
    zeros = {"attempt": 0, "deaths": 0, "sends": 0, "due": 0, "last_event": 0}
    connection.execute(jobs.insert().values(id=id, state="QUEUED", created=now(connection), **values, **zeros))
    record_event(connection, find_job(connection, id), "Queued.")


def record_event(connection: Connection, row: Any, detail: str | Progress | ResultWarning, **changes: Any) -> None:
    """Appends an event to a job, and sets the columns in `changes`. The caller must have locked the job's row."""
    time = now(connection)
    state = changes.get("state", row.state)
    has_ended = state not in LIVE_STATES
    event = _new_event(row.last_event + 1, time, state, detail)
    if isinstance(detail, Progress):
        changes["progress"] = detail
    if state == "QUEUED":  # The dispatcher sends it at once, unless the caller says otherwise.
        changes.setdefault("sends", 0)
        changes.setdefault("due", time)
    changes["ended"] = time if has_ended else None
    connection.execute(jobs.update().where(jobs.c.id == row.id).values(last_event=event.sequence, **changes))
    connection.execute(events.insert().values(job_id=row.id, sequence=event.sequence, event=event))
    if not has_ended:
        return
    if row.parent:
        _on_part_ended(connection, find_job(connection, row.parent), state, changes.get("error"))
    else:
        _on_job_ended(connection, row.id)


def _new_event(sequence: int, time: float, state: str, detail: str | Progress | ResultWarning) -> JobEvent:
    event = JobEvent(sequence=sequence, time=timestamp(time), state=public_state(state))
    if isinstance(detail, str):
        event.message = detail
    elif isinstance(detail, ResultWarning):
        event.message = f"Warning: {detail.message}"
        event.warning.CopyFrom(detail)
    else:
        event.progress.CopyFrom(detail)
    return event


def _on_job_ended(connection: Connection, id: str) -> None:
    orphaned_files.mark(connection, job_folder(id))
    for part in parts_of(connection, id, jobs.c.state.in_(LIVE_STATES)):
        record_event(connection, part, "Cancelled with its job.", state="CANCELLED")


def _on_part_ended(connection: Connection, parent: Any, state: str, error: JobError | None) -> None:
    if error:
        record_failure(connection, parent, error.reason, error.message)
    elif state == "SUCCEEDED":
        counts = select(func.count(), func.count().filter(jobs.c.state == state)).where(jobs.c.parent == parent.id)
        total, succeeded = connection.execute(counts).one()
        if succeeded == total:
            record_event(connection, parent, f"All {total:,} parts are done.", state="QUEUED", deaths=0)
        else:
            elapsed_s = now(connection) - parent.due  # For a WAITING job, `due` is when it began to wait.
            remaining_s = elapsed_s * (total - succeeded) / succeeded
            record_event(connection, parent, Progress(fraction=succeeded / total, remaining_s=remaining_s))


def record_failure(connection: Connection, row: Any, reason: str, message: str) -> None:
    # A file name in the message may hold lone surrogates, which protobuf refuses.
    message = message.encode(errors="backslashreplace").decode()
    record_event(connection, row, f"Failed: {message}", state="FAILED", error=JobError(reason=reason, message=message))


def record_death(connection: Connection, row: Any, cause: str, max_attempts: int) -> None:
    """Queues a job again after its attempt crashed, or fails it after `max_attempts` crashes without progress."""
    deaths = row.deaths + 1
    if deaths >= max_attempts:
        message = f"The job died {deaths} times without making progress. The last time, {cause}."
        record_failure(connection, row, "KEEPS_DYING", message)
    else:
        back_off_s = 2 ** (deaths - 1) - 1
        message = f"Queued again, because {cause}."
        record_event(connection, row, message, state="QUEUED", deaths=deaths, due=now(connection) + back_off_s)
