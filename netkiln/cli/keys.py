"""`keys ...`"""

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
        click.option("--direct", is_flag=True, help="Use the database itself, which needs no key. --home does too."),
        home_option,
    ]
)


@contextmanager
def _key_manager(direct: bool, home: Path | None) -> Iterator[Any]:
    if direct or home:
        stored = open_store(home).keys
        yield SimpleNamespace(create_key=stored.create, keys=stored.all, revoke_key=stored.revoke)
    else:
        with netkiln.Client() as kiln:
            yield kiln


@click.group(cls=Group)
def keys() -> None:
    """Make, list and revoke API keys. Once there is one, every call needs one."""


@keys.command(cls=ClientCommand)
@click.argument("name")
@click.option("--scope", "scopes", multiple=True, required=True, help=f"One or more of: {', '.join(SCOPES)}.")
@_database_options
def create(name: str, scopes: tuple[str, ...], **where: Any) -> None:
    """Print a new key. It cannot be shown again."""
    with _key_manager(**where) as manager:
        key = manager.create_key(name, ",".join(scopes).split(","))
    show(as_json(key), key.secret)
    note("Keep this key: it cannot be shown again. Clients take it from NETKILN_API_KEY.")


@keys.command("list", cls=ClientCommand)
@_database_options
def list_keys(**where: Any) -> None:
    """List keys."""
    with _key_manager(**where) as manager:
        found = manager.keys()
    rows = [
        [one.name, ",".join(one.scopes), local_time(one.create_time), "revoked" * one.HasField("revoke_time")]
        for one in found
    ]
    show({"keys": list(map(as_json, found))}, *table(["NAME", "SCOPES", "CREATED", ""], rows, "There are no keys."))


@keys.command(cls=ClientCommand)
@click.argument("name")
@_database_options
def revoke(name: str, **where: Any) -> None:
    """End a key, on every service."""
    with _key_manager(**where) as manager:
        manager.revoke_key(name)
    show({"revoked": name}, f"Revoked {name}.")
