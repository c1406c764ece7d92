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


def per_class_table(per_class: Sequence[Any]) -> list[str]:
    """Each class's figures, with the confusion matrix beside them if it fits."""
    labels = [one.label for one in per_class] if len(per_class) <= 20 else []
    rows = [
        [one.label, f"{one.rows:,}", *(f"{share:.1%}" for share in (one.precision, one.recall, one.f1))]
        + [one.confusion.get(label, ".") for label in labels]
        for one in (per_class if labels else sorted(per_class, key=lambda one: (not one.rows, one.f1))[:20])
    ]
    lines = table(["LABEL", "ROWS", "PRECISION", "RECALL", "F1", *(f"AS {label}" for label in labels)], rows)
    return lines if labels else [*lines, "These are the 20 weakest classes; --json has all, with the confusion matrix."]


def local_time(time: Any) -> str:
    from datetime import datetime

    return f"{datetime.fromtimestamp(time.seconds):%Y-%m-%d %H:%M:%S}"
