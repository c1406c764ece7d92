"""`doctor` and `migrate`: commands that use the database and the artifacts directly, without a server."""

import sys
from pathlib import Path
from typing import Any

import click

from netkiln.cli.command import ClientCommand
from netkiln.cli.options import home_option
from netkiln.cli.output import show, table
from netkiln.errors import needs_extras


def open_store(home: Path | None) -> Any:
    """Opens the database and the artifacts, and brings the database's schema up to date."""
    with needs_extras("service,cpu"):
        from netkiln_core.store import Store
        from netkiln_core.system.settings import Settings
    store = Store(Settings.load(home=home))
    store.database.migrate()
    return store


@click.command(cls=ClientCommand)
@home_option
def doctor(home: Path | None) -> None:
    """Check the database, broker, artifacts, workers and GPU. Run it with a service's or a worker's settings."""
    with needs_extras("service,cpu"):
        from netkiln_core.store.checkup import check_all
        from netkiln_core.system.settings import Settings
    results = list(check_all(Settings.load(home=home)))
    rows = [[result.check, "ok" if result.ok else "FAILED", result.detail] for result in results]
    show({"checks": [result._asdict() for result in results]}, *table(["CHECK", "STATE", ""], rows))
    sys.exit(0 if all(result.ok for result in results) else 1)


@click.command()
@home_option
def migrate(home: Path | None) -> None:
    """Bring the database up to date, and make the artifacts' bucket or folder if there is none."""
    open_store(home).artifacts.prepare()
    click.echo("The database and the artifacts are ready.")
