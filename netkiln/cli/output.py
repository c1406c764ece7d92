"""Results on stdout: a JSON document with --json, and otherwise text for people."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from netkiln.cli.command import print_json, printable, wants_json

limit_option = click.option("--limit", type=click.IntRange(1), help="Show only the newest so many.")


def plain(message: Any) -> Any:
    from netkiln.messages import to_dict

    return to_dict(message)


def show(document: object, *lines: str) -> None:
    if wants_json():
        print_json(document)
    else:
        click.echo("\n".join(map(printable, lines)))


def show_record(document: Mapping[str, Any]) -> None:
    import yaml

    filled = {key: value for key, value in document.items() if value not in ("", [], {})}
    text = yaml.safe_dump(filled, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)
    show(document, *text.splitlines())


def table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> list[str]:
    cells = [[printable(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells] if len(cells) > 1 else [empty]


def metrics_text(metrics: Mapping[str, float]) -> str:
    texts = {name: f"{value:.2%}" if name == "accuracy" else f"{value:.4g}" for name, value in metrics.items()}
    return ", ".join(f"{name.replace('_', ' ')} {text}" for name, text in sorted(texts.items()))


def local_time(time: Any) -> str:
    from datetime import datetime

    return f"{datetime.fromtimestamp(time.seconds):%Y-%m-%d %H:%M:%S}"
