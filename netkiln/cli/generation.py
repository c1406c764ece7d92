"""The `generate` command."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from netkiln.cli.command import client_command, print_warning, printable, wants_json
from netkiln.cli.options import beams_option
from netkiln.cli.output import as_json, show

if TYPE_CHECKING:
    from netkiln import Client


@client_command()
@click.argument("model")
@click.option("--prompt", default="", help="The text to continue.")
@click.option("--file", type=click.Path(exists=True, path_type=Path), help="A sound, image or video to write about.")
@beams_option
@click.option("--max-tokens", type=int, help="The most tokens to add.  [default: 200]")
@click.option("--temperature", type=float, help="0 always takes the likeliest token.  [default: 0.8]")
@click.option("--top-k", type=int, help="Draw only from this many of the likeliest tokens.")
@click.option("--top-p", type=float, help="Draw only from the likeliest tokens that together have this probability.")
@click.option("--stop", multiple=True, help="End before this string.")
@click.option("--seed", type=int, help="Makes the text repeatable.")
@click.option("--log-probabilities", is_flag=True, help="With --json, list the tokens.")
@click.option("--alternatives", type=int, help="With --json, list them with this many of the likeliest each.")
def generate(kiln: "Client", model: str, prompt: str, file: Path | None, **settings: Any) -> None:
    """Continue a text; or translate, transcribe or describe."""
    if wants_json():
        text = kiln.generate(model, file or prompt, **settings)
        facts = {"model": text.model, "version": text.version, "finish_reason": text.finish_reason}
        lists = {"tokens": list(map(as_json, text.tokens)), "warnings": list(map(as_json, text.warnings))}
        show({"text": text, **facts, **lists})
    else:
        write_stream(
            kiln.stream(model, file or prompt, **settings),
            prompt if sys.stdout.isatty() and kiln.model(model).record.manifest.task == "generate" else "",
        )


def write_stream(replies: Iterable[Any], prompt: str) -> None:
    """On a terminal, the prompt is shown too, and no text may steer it."""
    for reply in replies:
        for warning in reply.warnings:
            print_warning(warning.message)
        text, prompt = prompt + reply.text if sys.stdout.isatty() else reply.text, ""
        if sys.stdout.isatty():
            text = re.sub(r"[^\n\t]+", lambda line: printable(line[0]), text)
        print(text, end="", flush=True)
    print()
