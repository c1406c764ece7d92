"""Artifacts that nothing may come to need, and their removal.

A path is entered before it is written, and struck off by the transaction that first refers to it. Only entered paths
are ever removed, so a database that is empty, or restored from another day, costs no file.
"""

from typing import Any

from sqlalchemy import Connection, select

from netkiln_core.store.artifacts import Artifacts
from netkiln_core.store.database import Database, now
from netkiln_core.store.tables import events, jobs, orphaned_files

DAY_S = 86400


def enter(connection: Connection, path: str) -> None:
    unmark(connection, path)
    connection.execute(orphaned_files.insert().values(path=path, since=now(connection)))


def unmark(connection: Connection, path: str) -> bool:
    return bool(connection.execute(orphaned_files.delete().where(orphaned_files.c.path == path)).rowcount)


def keep(connection: Connection, path: str) -> None:
    if not unmark(connection, path):
        raise FileNotFoundError(f"{path} waited so long that it was removed")


def remove(database: Database, artifacts: Artifacts, path: str, *where: Any) -> None:
    """Unless it has been struck off. The entry stays locked meanwhile, and stays if this process dies."""
    with database.write() as connection:
        if not connection.execute(orphaned_files.delete().where(orphaned_files.c.path == path, *where)).rowcount:
            return
        artifacts.delete(path)
        if path.startswith("jobs/"):  # Its parts have lost their work, and its history is cut to how it ended.
            id = path.removeprefix("jobs/")
            last = select(jobs.c.last_event).where(jobs.c.id == id).scalar_subquery()
            connection.execute(jobs.delete().where(jobs.c.parent == id))
            connection.execute(events.delete().where(events.c.job_id == id, events.c.sequence < last))


def tidy(database: Database, artifacts: Artifacts, keep_days: float) -> None:
    with database.read() as connection:
        time = now(connection)
        old = (orphaned_files.c.since < time - keep_days * DAY_S) | (
            (orphaned_files.c.since < time - DAY_S) & ~orphaned_files.c.path.startswith("jobs/")
        )
        paths = connection.execute(select(orphaned_files.c.path).where(old)).scalars().all()
    for path in paths:
        remove(database, artifacts, path, old)
