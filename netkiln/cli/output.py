"""Results on stdout: a JSON document with --json, and otherwise text for people."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from netkiln.cli.command import print_json, print_warning, printable, wants_json


def as_json(message: Any) -> Any:
    from netkiln.protocol.messages import to_dict

    return to_dict(message)


def show(document: Mapping[str, Any], *lines: str) -> None:
    for warning in document.get("warnings", ()):
        print_warning(warning["message"])
    if wants_json():
        print_json(document)
    else:
        click.echo("\n".join(map(printable, lines)))


def _without_blanks(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_blanks(one) for key, one in value.items() if one not in ("", [], {}) or key == "hidden"}
    return list(map(_without_blanks, value)) if isinstance(value, list) else value


def show_record(document: Mapping[str, Any]) -> None:
    import yaml

    filled = _without_blanks({**document, "warnings": []})  # They go to stderr.
    text = yaml.safe_dump(filled, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)
    show(document, *text.splitlines())


def table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> list[str]:
    cells = [[printable(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells] if len(cells) > 1 else [empty]


def local_time(time: Any) -> str:
    from datetime import datetime

    return f"{datetime.fromtimestamp(time.seconds):%Y-%m-%d %H:%M:%S}"
