"""The `keys` commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click

import netkiln
from netkiln.cli.command import ClientCommand, Group, with_options
from netkiln.cli.maintenance import open_store
from netkiln.cli.options import home_option
from netkiln.cli.output import as_json, local_time, show, table
from netkiln.cli.progress import note
from netkiln.protocol.names import SCOPES

_database_options = with_options(
    [
        click.option(
            "--direct", is_flag=True, help="Use the database directly, without a server or a key. --home implies it."
        ),
        home_option,
    ]
)


@contextmanager
def _key_manager(direct: bool, home: Path | None) -> Iterator[Any]:
    """Yields a client, or a stand-in with the client's three key methods that uses the database directly."""
    if direct or home:
        stored_keys = open_store(home).keys
        yield SimpleNamespace(create_key=stored_keys.create, keys=stored_keys.all, revoke_key=stored_keys.revoke)
    else:
        with netkiln.Client() as kiln:
            yield kiln


@click.group(cls=Group)
def keys() -> None:
    """Make, list and revoke API keys. Once a key exists, every call to the server needs a key."""


@keys.command(cls=ClientCommand)
@click.argument("name")
@click.option("--scope", "scopes", multiple=True, required=True, help=f"One or more of: {', '.join(SCOPES)}.")
@_database_options
def create(name: str, scopes: tuple[str, ...], direct: bool, home: Path | None) -> None:
    """Print a new key. It cannot be shown again."""
    all_scopes = [scope for option in scopes for scope in option.split(",")]
    with _key_manager(direct, home) as manager:
        key = manager.create_key(name, all_scopes)
    show(as_json(key), key.secret)
    note("Keep this key: it cannot be shown again. Clients take it from NETKILN_API_KEY.")


@keys.command("list", cls=ClientCommand)
@_database_options
def list_keys(direct: bool, home: Path | None) -> None:
    """List keys."""
    with _key_manager(direct, home) as manager:
        listed = manager.keys()
    rows = []
    for key in listed:
        status = "revoked" if key.HasField("revoke_time") else ""
        rows.append([key.name, ",".join(key.scopes), local_time(key.create_time), status])
    lines = table(["NAME", "SCOPES", "CREATED", ""], rows, "There are no keys.")
    show({"keys": [as_json(key) for key in listed]}, *lines)


@keys.command(cls=ClientCommand)
@click.argument("name")
@_database_options
def revoke(name: str, direct: bool, home: Path | None) -> None:
    """Revoke a key, so that no server accepts it."""
    with _key_manager(direct, home) as manager:
        manager.revoke_key(name)
    show({"revoked": name}, f"Revoked {name}.")
