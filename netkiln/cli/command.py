"""What all commands share: --json, the client, and errors as one plain message."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import reduce, wraps
from typing import Any

import click

import netkiln
from netkiln.errors import NetkilnError


class Group(click.Group):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params.append(_json_flag())

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except NetkilnError as error:
            if wants_json() and not ctx.meta.get("printed"):
                print_json({"error": {"reason": error.reason, "message": error.message}})
            click.echo(f"Error: {printable(error.message)}", err=True)
            sys.exit(1)


class ClientCommand(click.Command):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params.append(_json_flag())


def _json_flag() -> click.Option:
    def remember(context: click.Context, _: click.Parameter, value: bool) -> None:
        context.meta["json"] = value or context.meta.get("json", False)

    return click.Option(
        ["--json"], is_flag=True, expose_value=False, callback=remember, help="Print one JSON document."
    )


def client_command(parent: Any = click, name: str | None = None) -> Callable[[Callable[..., None]], click.Command]:
    """A command whose first argument is a connected client."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @wraps(function)
        def run(**options: Any) -> None:
            with netkiln.Client() as kiln:
                function(kiln, **options)

        command: click.Command = parent.command(name, cls=ClientCommand)(run)
        return command

    return decorate


def with_options(options: Sequence[Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def print_json(document: Mapping[str, Any]) -> None:
    click.get_current_context().meta["printed"] = True
    document = {**document, "warnings": document.get("warnings", [])}
    click.echo(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def print_warning(message: str) -> None:
    """Once, though a job's warning comes both as an event and in its result."""
    printed = click.get_current_context().meta.setdefault("warned", set())
    if message not in printed:
        printed.add(message)
        print(f"Warning: {printable(message)}", file=sys.stderr, flush=True)


def printable(text: object) -> str:
    """Labels and file names are users' text, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))
