"""What all commands share: --json, the client, and errors as one plain message."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import click

import netkiln
from netkiln.errors import NetkilnError


class Group(click.Group):
    """A group of commands that takes --json, and reports a NetkilnError as one line with exit status 1."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params.append(_json_flag())

    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order in which they were added, where click would sort them."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except NetkilnError as error:
            # stdout must hold exactly one JSON document, and a failed job has already printed its own.
            if wants_json() and not ctx.meta.get("printed_json"):
                print_json({"error": {"reason": error.reason, "message": error.message}})
            click.echo(f"Error: {printable(error.message)}", err=True)
            sys.exit(1)


class ClientCommand(click.Command):
    """A command that takes --json."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params.append(_json_flag())


def _json_flag() -> click.Option:
    """The flag may come before or after a subcommand, so it is stored in `meta`, which nested contexts share."""

    def remember(context: click.Context, _: click.Parameter, value: bool) -> None:
        context.meta["json"] = value or context.meta.get("json", False)

    return click.Option(
        ["--json"], is_flag=True, expose_value=False, callback=remember, help="Print one JSON document."
    )


def client_command(parent: Any = click, name: str | None = None) -> Callable[[Callable[..., None]], click.Command]:
    """Declares a command under the group `parent`. Its function gets a `Client` as its first argument."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @wraps(function)
        def run(**options: Any) -> None:
            with netkiln.Client() as kiln:
                function(kiln, **options)

        command: click.Command = parent.command(name, cls=ClientCommand)(run)
        return command

    return decorate


def with_options(options: Sequence[Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Combines click's option decorators into one, as if they were written above the command in this order."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def print_json(document: Mapping[str, Any]) -> None:
    """Prints a command's one JSON document. It always has a `warnings` list."""
    click.get_current_context().meta["printed_json"] = True
    document = {**document, "warnings": document.get("warnings", [])}
    click.echo(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def print_warning(message: str) -> None:
    """Prints a warning unless it has been printed already: a job reports each one in an event and in its result."""
    printed = click.get_current_context().meta.setdefault("warned", set())
    if message not in printed:
        printed.add(message)
        print(f"Warning: {printable(message)}", file=sys.stderr, flush=True)


def printable(text: object) -> str:
    """Escapes control characters, so that labels and file names cannot send escape sequences to the terminal."""
    return "".join(character if character.isprintable() else _escaped(character) for character in str(text))


def _escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()
