"""Results on stdout: a JSON document with --json, and otherwise text for people."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from netkiln.cli.command import print_json, print_warning, printable, wants_json


def as_json(message: Any) -> Any:
    """A protobuf message as plain values. protobuf is imported late, so that --help stays quick."""
    from netkiln.protocol.messages import to_dict

    return to_dict(message)


def show(document: Mapping[str, Any], *lines: str) -> None:
    """Prints a command's result: `document` with --json, and otherwise `lines`. Its warnings also go to stderr."""
    for warning in document.get("warnings", ()):
        print_warning(warning["message"])
    if wants_json():
        print_json(document)
    else:
        click.echo("\n".join(map(printable, lines)))


def _without_empty_values(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_empty_values(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    kept = {}
    for key, item in value.items():
        is_empty = item in ("", [], {})
        if not is_empty or key == "hidden":  # `hidden: []` has a meaning: a network without hidden layers.
            kept[key] = _without_empty_values(item)
    return kept


def show_record(document: Mapping[str, Any]) -> None:
    """Prints a document as YAML without its empty fields, or whole with --json."""
    import yaml

    record = _without_empty_values({**document, "warnings": []})  # `show` prints the warnings on stderr.
    text = yaml.safe_dump(record, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)
    show(document, *text.splitlines())


def table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> list[str]:
    """The lines of a table with aligned columns. Without rows, it is the one line `empty`."""
    body = list(rows)
    if not body:
        return [empty]
    cells = [[printable(cell) for cell in row] for row in [header, *body]]
    widths = [max(len(cell) for cell in column) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return lines


def local_time(time: Any) -> str:
    from datetime import datetime

    return f"{datetime.fromtimestamp(time.seconds):%Y-%m-%d %H:%M:%S}"
