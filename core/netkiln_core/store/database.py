"""Transactions, the clock, pagination and migrations, with the same behaviour on SQLite and PostgreSQL."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from google.protobuf.timestamp_pb2 import Timestamp
from sqlalchemy import URL, Connection, ExceptionContext, Table, create_engine, event, exc, inspect, make_url, text

from netkiln.errors import FailedPrecondition, InvalidInput, Unavailable
from netkiln_core.store.disk_reserve import DiskReserve
from netkiln_core.store.tables import REVISION

log = logging.getLogger(__name__)

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000

# Seconds since 1970, which began on the Julian day 2440587.5.
_NOW = {
    "sqlite": text("SELECT (julianday('now') - 2440587.5) * 86400"),
    "postgresql": text("SELECT extract(epoch FROM clock_timestamp())"),
}
_BACKENDS = ("sqlite", "postgresql")
# With isolation_level None, sqlite3 leaves BEGIN to us.
_SQLITE_OPTIONS = {"timeout": 10, "isolation_level": None}
# The URL may override these.
_POSTGRESQL_OPTIONS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 10,
    "target_session_attrs": "read-write",  # Of the URL's hosts, the one that is the primary now.
    "prepare_threshold": None,  # Behind PgBouncer, the next transaction may get a session without the statement.
}
# A frozen worker must not hold a job's row for ever. It is set for each transaction, since PgBouncer shares sessions.
_LIMIT_IDLE_TRANSACTION = "SET LOCAL idle_in_transaction_session_timeout = '15s'"
_READ_ONLY_SQLSTATE = "25006"
_DISK_FULL_SQLSTATE = "53100"
# The second is for the index of the write-ahead log, which SQLite makes when the database is first opened.
_DISK_FULL_SQLITE_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")


class DatabaseFull(Unavailable):
    """Workers and the dispatcher wait for room as they wait out an outage. A caller is told not to just try again."""

    code = "RESOURCE_EXHAUSTED"


class Database:
    def __init__(self, url: str) -> None:
        self._url = _parse_url(url)
        self._embedded = self._url.get_backend_name() == "sqlite"
        self._reserve = DiskReserve(Path(f"{self._url.database}.reserve")) if self._embedded else None
        if self._embedded:
            self.engine = create_engine(self._url, connect_args=_SQLITE_OPTIONS)
            event.listen(self.engine, "connect", lambda connection, _: connection.execute("PRAGMA foreign_keys = ON"))
        else:
            options = {name: value for name, value in _POSTGRESQL_OPTIONS.items() if name not in self._url.query}
            self.engine = create_engine(self._url, connect_args=options, pool_pre_ping=True)
            event.listen(self.engine, "handle_error", _disconnect_if_demoted)

    def read(self) -> AbstractContextManager[Connection]:
        return self._transaction("BEGIN")

    @contextmanager
    def write(self, *, use_reserve: bool = False) -> Iterator[Connection]:
        """On SQLite this takes the one write lock at once. On PostgreSQL, lock rows with `with_for_update`.

        With `use_reserve` it works even if SQLite's disk is full. That is for deleting, cancelling and revoking.
        """
        with ExitStack() as until_committed, self._transaction("BEGIN IMMEDIATE") as connection:
            if use_reserve:  # Only now that it holds the lock, so that no other transaction takes the room.
                until_committed.enter_context(self._released_reserve())
            yield connection

    def fill_reserve(self) -> None:
        if self._reserve:
            self._reserve.fill()

    def _released_reserve(self) -> AbstractContextManager[None]:
        return self._reserve.released() if self._reserve else nullcontext()

    @contextmanager
    def _transaction(self, sqlite_begin: str) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(sqlite_begin if self._embedded else _LIMIT_IDLE_TRANSACTION)
                yield connection
        except (exc.DBAPIError, exc.TimeoutError) as error:
            is_transient = isinstance(error, exc.OperationalError | exc.TimeoutError)
            is_disconnected = getattr(error, "connection_invalidated", False)
            if not (is_transient or is_disconnected):
                raise
            driver_error = getattr(error, "orig", error)
            log.warning("The database is unavailable: %s", str(driver_error).partition("\n")[0])
            if _is_disk_full(driver_error):
                raise DatabaseFull(
                    "DISK_FULL", "The database's disk is full. Delete data sets, models or jobs, or make room on it."
                ) from error
            raise Unavailable("DATABASE_UNAVAILABLE", "The database is unavailable. Try again shortly.") from error

    def migrate(self) -> None:
        """Brings the schema up to date. Any number of processes may do so at once."""
        if self._embedded:
            self._create_sqlite_file()
        with self.write() as connection:
            if not self._embedded:
                connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('netkiln'))"))
            revision = ""
            if inspect(connection).has_table("alembic_version"):
                revision = connection.execute(text("SELECT version_num FROM alembic_version")).scalar_one()
            if revision > REVISION:
                raise FailedPrecondition("NEWER_FORMAT", "A newer netkiln has written this database. Upgrade netkiln.")
            if revision < REVISION:
                _run_migrations(connection)

    def _create_sqlite_file(self) -> None:
        file = Path(self._url.database or "")
        file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # Changing the journal mode fails at once, without waiting, if another process is doing the same.
        with FileLock(f"{file}.lock"), self._released_reserve(), self._transaction("PRAGMA journal_mode = WAL"):
            pass


def _parse_url(url: str) -> URL:
    with suppress(exc.ArgumentError, ValueError):
        if (parsed := make_url(url)).get_backend_name() in _BACKENDS:
            return parsed
    raise InvalidInput("BAD_SETTING", "NETKILN_DATABASE_URL must be a postgresql:// or sqlite:// URL.")


def _disconnect_if_demoted(context: ExceptionContext) -> None:
    """A primary that refuses writes has been demoted. Dropping the pool's connections leads to the new primary."""
    if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY_SQLSTATE:
        context.is_disconnect = True


def _is_disk_full(driver_error: object) -> bool:
    return (
        getattr(driver_error, "sqlite_errorname", None) in _DISK_FULL_SQLITE_ERRORS
        or getattr(driver_error, "sqlstate", None) == _DISK_FULL_SQLSTATE
    )


def _run_migrations(connection: Connection) -> None:
    from alembic import command, config  # Slow to import, and seldom needed.

    alembic_config = config.Config(attributes={"connection": connection})
    alembic_config.set_main_option("script_location", "netkiln_core.store:migrations")
    command.upgrade(alembic_config, "head")


def now(connection: Connection) -> float:
    """Seconds since 1970 on the database's clock. Leases use it, since the machines' own clocks may differ."""
    return float(connection.execute(_NOW[connection.dialect.name]).scalar_one())


def timestamp(seconds: float | None) -> Timestamp | None:
    """A stored time as a protobuf Timestamp, rounded down to the millisecond."""
    if seconds is None:
        return None
    milliseconds = int(seconds % 1 * 1000)
    return Timestamp(seconds=int(seconds), nanos=milliseconds * 1_000_000)


def page(connection: Connection, table: Table, size: int, token: str, *where: Any) -> tuple[Sequence[Any], str]:
    """One page of rows, newest first, and the next page's token, which is empty after the last page.

    A token is the `position` of the last row returned, so rows that are added meanwhile do not shift later pages.
    """
    if size < 0:
        raise InvalidInput("BAD_PAGE", f"page_size cannot be {size}.")
    if token and not (token.isdecimal() and len(token) < 10):
        raise InvalidInput("BAD_PAGE", f"{token[:40]!r} is not a page token. Pass the previous next_page_token.")
    size = min(size or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
    # One extra row shows whether there is another page.
    query = table.select().where(*where).order_by(table.c.position.desc()).limit(size + 1)
    if token:
        query = query.where(table.c.position < int(token))
    rows = connection.execute(query).all()
    next_token = str(rows[size - 1].position) if len(rows) > size else ""
    return rows[:size], next_token
