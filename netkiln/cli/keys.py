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
from netkiln.cli.output import local_time, plain, show, table
from netkiln.cli.progress import note
from netkiln.protocol.names import SCOPES

_where = with_options(
    [
        click.option("--direct", is_flag=True, help="Use the database itself, which needs no key. --home does too."),
        home_option,
    ]
)


@contextmanager
def _keeper(direct: bool, home: Path | None) -> Iterator[Any]:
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
@_where
def create(name: str, scopes: tuple[str, ...], **where: Any) -> None:
    """Print a new key. It cannot be shown again."""
    with _keeper(**where) as keeper:
        key = keeper.create_key(name, ",".join(scopes).split(","))
    show(plain(key), key.secret)
    note("Keep this key: it cannot be shown again. Clients take it from NETKILN_API_KEY.")


@keys.command("list", cls=ClientCommand)
@_where
def list_keys(**where: Any) -> None:
    """List keys."""
    with _keeper(**where) as keeper:
        found = keeper.keys()
    rows = [
        [one.name, ",".join(one.scopes), local_time(one.create_time), "revoked" * one.HasField("revoke_time")]
        for one in found
    ]
    show({"keys": list(map(plain, found))}, *table(["NAME", "SCOPES", "CREATED", ""], rows, "There are no keys."))


@keys.command(cls=ClientCommand)
@click.argument("name")
@_where
def revoke(name: str, **where: Any) -> None:
    """End a key, on every service."""
    with _keeper(**where) as keeper:
        keeper.revoke_key(name)
    show({"revoked": name}, f"Revoked {name}.")
