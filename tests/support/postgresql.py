"""PostgreSQL as it is run in production: with a standby to fail over to, or behind PgBouncer."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.support.cluster import kill
from tests.support.processes import Daemon, free_port, postgresql_server, program, until


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


class Replicated:
    """A primary and its streaming standby. `url` names both, and `stop` and `start` act on the current primary."""

    def __init__(self, primary, standby):
        self.primary, self.standby = primary, standby
        hosts = "&".join(f"host={urlsplit(one.url).netloc.partition('@')[2]}" for one in (primary, standby))
        self.url = f"postgresql://netkiln@/postgres?{hosts}"

    def stop(self):
        self.primary.stop()

    def start(self):
        self.primary.start()

    def refuse_writes(self):
        """The first step of a planned failover. The primary's connections stay open."""
        url = f"{self.primary.url}/postgres"
        execute(url, "ALTER SYSTEM SET default_transaction_read_only = on")
        execute(url, "SELECT pg_reload_conf()")
        until(lambda: execute(url, "SHOW transaction_read_only") == [("on",)])

    def promote_standby(self):
        """Waits until the standby has every commit. The old primary stays up, and read-only."""
        primary_url, standby_url = (f"{one.url}/postgres" for one in (self.primary, self.standby))
        [(position,)] = execute(primary_url, "SELECT pg_current_wal_lsn()::text")
        until(lambda: execute(standby_url, f"SELECT pg_last_wal_replay_lsn() >= '{position}'") == [(True,)])
        assert execute(standby_url, "SELECT pg_promote()") == [(True,)]
        self.primary, self.standby = self.standby, self.primary

    def rebuild_standby(self):
        self.standby.stop()
        _clone(self.primary, self.standby)
        self.standby.start()


def _clone(primary, standby):
    folder = Path(standby.options["cwd"])
    for entry in folder.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    pg_basebackup = Path(standby.command[0]).with_name("pg_basebackup")
    options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
    subprocess.run([pg_basebackup, "-d", primary.url, "-D", folder, *options], check=True, **standby.options)


@contextmanager
def replicated_postgresql():
    with postgresql_server() as primary, postgresql_server() as standby:
        pair = Replicated(primary, standby)
        pair.rebuild_standby()
        yield pair


@contextmanager
def pgbouncer(url):
    """Gives the URL of `url`'s database through PgBouncer, which runs every transaction in one shared session."""
    server, port = urlsplit(url), free_port()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host={server.hostname} port={server.port} user={server.username}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        options = {"user": "nobody"} if os.geteuid() == 0 else {}  # PgBouncer refuses to run as root.
        pooled_url = f"postgresql://{server.username}@127.0.0.1:{port}{server.path}"
        command = [program("pgbouncer", "/usr/sbin"), "pgbouncer.ini"]
        daemon = Daemon(command, [program("psql"), pooled_url, "-c", "SELECT 1"], pooled_url, cwd=folder, **options)
        try:
            yield daemon.start().url
        finally:
            kill(daemon)
