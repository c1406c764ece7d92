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
@click.option("--max-tokens", type=int, help="The most tokens to generate.  [default: 200]")
@click.option(
    "--temperature", type=float, help="The sampling temperature; 0 takes the likeliest token.  [default: 0.8]"
)
@click.option("--top-k", type=int, help="Draw only from this many of the likeliest tokens.")
@click.option("--top-p", type=float, help="Draw only from the likeliest tokens that together have this probability.")
@click.option("--stop", multiple=True, help="End the text before this string.")
@click.option("--seed", type=int, help="Makes the text repeatable.")
@click.option("--log-probabilities", is_flag=True, help="With --json, list each token with its log probability.")
@click.option("--alternatives", type=int, help="With --json, list this many of the likeliest tokens at each position.")
def generate(kiln: "Client", model: str, prompt: str, file: Path | None, **settings: Any) -> None:
    """Continue a text; or translate, transcribe or describe."""
    if wants_json():
        generation = kiln.generate(model, file or prompt, **settings)
        document = {
            "text": generation,
            "model": generation.model,
            "version": generation.version,
            "finish_reason": generation.finish_reason,
            "tokens": [as_json(token) for token in generation.tokens],
            "warnings": [as_json(warning) for warning in generation.warnings],
        }
        show(document)
    else:
        shows_prompt = sys.stdout.isatty() and kiln.model(model).record.manifest.input_form == "prompt"
        write_stream(kiln.stream(model, file or prompt, **settings), prompt if shows_prompt else "")


def write_stream(replies: Iterable[Any], prompt: str) -> None:
    """Prints generated text as it arrives. On a terminal, the prompt comes first and control characters are escaped."""
    for index, reply in enumerate(replies):
        for warning in reply.warnings:
            print_warning(warning.message)
        text = reply.text
        if sys.stdout.isatty():
            if index == 0:
                text = prompt + text
            text = _printable_except_layout(text)
        print(text, end="", flush=True)
    print()


def _printable_except_layout(text: str) -> str:
    """Escapes every control character except newlines and tabs."""
    return re.sub(r"[^\n\t]+", lambda match: printable(match[0]), text)
