"""Garbage collection of artifacts that nothing refers to.

A path is marked as orphaned before it is written, and unmarked by the transaction that first refers to it. A crash in
between leaves the mark, and `remove_expired` later removes the file. Only marked paths are ever removed, so starting
with an empty database, or one restored from a backup, deletes no file that the database does not know.
"""

from typing import Any

from sqlalchemy import Connection, select

from netkiln_core.store.artifacts import Artifacts
from netkiln_core.store.database import Database, now
from netkiln_core.store.tables import events, jobs, orphaned_files

DAY_S = 86400


def mark(connection: Connection, path: str) -> None:
    """Marks a path as orphaned from now on."""
    unmark(connection, path)
    connection.execute(orphaned_files.insert().values(path=path, since=now(connection)))


def unmark(connection: Connection, path: str) -> bool:
    """Returns whether the path was marked."""
    return bool(connection.execute(orphaned_files.delete().where(orphaned_files.c.path == path)).rowcount)


def keep(connection: Connection, path: str) -> None:
    """Unmarks a path that this transaction refers to. Raises if garbage collection has already removed it."""
    if not unmark(connection, path):
        raise FileNotFoundError(f"{path} waited so long that it was removed")


def remove(database: Database, artifacts: Artifacts, path: str, *where: Any) -> None:
    """Deletes a path if it is marked as orphaned, and its mark meets the conditions in `where`.

    The files are deleted inside the transaction, so `keep` has to wait, and the mark survives if this process dies.
    """
    with database.write(use_reserve=True) as connection:
        was_marked = connection.execute(orphaned_files.delete().where(orphaned_files.c.path == path, *where)).rowcount
        if not was_marked:
            return
        artifacts.delete(path)
        if path.startswith("jobs/"):
            _trim_job_records(connection, path.removeprefix("jobs/"))


def _trim_job_records(connection: Connection, job_id: str) -> None:
    """Deletes a job's parts, whose output went with the job's folder, and all its events but the last."""
    last_event = select(jobs.c.last_event).where(jobs.c.id == job_id).scalar_subquery()
    connection.execute(jobs.delete().where(jobs.c.parent == job_id))
    connection.execute(events.delete().where(events.c.job_id == job_id, events.c.sequence < last_event))


def remove_expired(database: Database, artifacts: Artifacts, keep_days: float) -> None:
    """Deletes ended jobs' folders after `keep_days`, and other orphaned paths after a day at most."""
    with database.read() as connection:
        time = now(connection)
        is_past_keep_days = orphaned_files.c.since < time - keep_days * DAY_S
        is_past_one_day = orphaned_files.c.since < time - DAY_S
        is_job_folder = orphaned_files.c.path.startswith("jobs/")
        is_expired = is_past_keep_days | (is_past_one_day & ~is_job_folder)
        paths = connection.execute(select(orphaned_files.c.path).where(is_expired)).scalars().all()
    for path in paths:
        remove(database, artifacts, path, is_expired)
