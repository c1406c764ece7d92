"""Results on stdout: a JSON document with --json, and otherwise text for people."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from netkiln.cli.command import print_json, printable, wants_json

HEADLINE_METRICS = ("accuracy", "rmse", "nats_per_char")

limit_option = click.option("--limit", type=click.IntRange(1), help="Show only the newest so many.")


def plain(message: Any) -> Any:
    from netkiln.messages import to_dict

    return to_dict(message)


def show(document: object, *lines: str) -> None:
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

    filled = _without_blanks(document)
    text = yaml.safe_dump(filled, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)
    show(document, *text.splitlines())


def table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> list[str]:
    cells = [[printable(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells] if len(cells) > 1 else [empty]


def metrics_text(metrics: Mapping[str, float]) -> str:
    def number(name: str, value: float) -> str:
        return (
            f"{value:.2%}"
            if name.endswith(("accuracy", "agreement"))
            else f"{value:,.0f}"
            if value >= 1e4
            else f"{value:.4g}"
        )

    texts = {name: f"{name.replace('_', ' ')} {number(name, value)}" for name, value in sorted(metrics.items())}
    before = {name: texts.pop(f"original_{name}").split()[-1] for name in metrics if f"original_{name}" in metrics}
    return ", ".join(f"{text} (was {before[name]})" if name in before else text for name, text in texts.items())


def local_time(time: Any) -> str:
    from datetime import datetime

    return f"{datetime.fromtimestamp(time.seconds):%Y-%m-%d %H:%M:%S}"
