"""The `demo` command, which trains, serves and calls two models on a temporary server."""

import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any

import click

import netkiln
from netkiln.cli.generation import write_stream
from netkiln.cli.jobs import watch_to_end
from netkiln.cli.progress import note
from netkiln.cli.servers import READY
from netkiln.errors import FailedPrecondition, needs_extras

DIGITS_SHOWN = 4
PROMPT = "The value of "
# One character for every four of the digits' grey levels, which run from 0 to 16.
_SHADES = " .:+#"
# A drawn digit is 16 characters wide, with 3 spaces after it.
_CAPTION_WIDTH = 19
# Runs the CLI in a process that exits when the demo does, however the demo ends.
_RUN_CLI_AS_CHILD = (
    "from netkiln_core.system.processes import exit_with_parent; exit_with_parent(); "
    "from netkiln.cli import main; main()"
)


@contextmanager
def _private_server() -> Iterator[str]:
    """Runs `netkiln up` in a temporary home and on free ports, and yields its gRPC address."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NETKILN_")}
    with TemporaryDirectory(prefix="netkiln-demo-") as home, open(f"{home}/log", "w+") as log:
        command = [
            sys.executable,
            "-P",
            "-c",
            _RUN_CLI_AS_CHILD,
            "up",
            "--home",
            home,
            "--port",
            "0",
            "--http-port",
            "0",
        ]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        with subprocess.Popen(command, env=environment, text=True, start_new_session=True, **pipes) as server:
            try:
                assert server.stdout
                ready = re.match(rf"{READY}: gRPC on (\S+)", server.stdout.readline())
                if not ready:
                    log.seek(0)
                    raise FailedPrecondition("NO_SERVER", log.read().strip().removeprefix("Error: "))
                yield ready[1]
            finally:
                server.terminate()
                server.wait()


@click.command()
def demo() -> None:
    """Train, serve and try two models, on a temporary server."""
    with needs_extras("service,workers,cpu"):
        from sklearn.datasets import load_digits
    note("Starting a service and a worker.")
    with _private_server() as address, netkiln.Client(address) as kiln:
        _recognise_digits(kiln, load_digits())
        _generate_help_text(kiln)
    click.echo("\nNext: run `netkiln up`, and then `netkiln train DATA --name NAME` in another terminal.")


def _recognise_digits(kiln: "netkiln.Client", digits: Any) -> None:
    is_test = [row % 5 == 4 for row in range(len(digits.target))]
    is_training = [not held_out for held_out in is_test]
    note(f"Training on {sum(is_training):,} of scikit-learn's handwritten digits.")
    job = kiln.train(digits.images[is_training], labels=digits.target[is_training], name="digits")
    watch_to_end(job)

    images = digits.images[is_test]
    labels = [str(label) for label in digits.target[is_test]]
    predicted = job.wait().predict(images).labels
    click.echo("\nPredictions over gRPC, for digits that training never saw:\n")
    _draw_side_by_side(images[:DIGITS_SHOWN])
    _print_captions(f"predicted {label}" for label in predicted[:DIGITS_SHOWN])
    _print_captions(f"truly {label}" for label in labels[:DIGITS_SHOWN])
    correct = sum(guess == label for guess, label in zip(predicted, labels, strict=True))
    click.echo(f"\n{correct} of {len(labels)} held-out digits are right ({correct / len(labels):.1%}).\n")


def _draw_side_by_side(images: Any) -> None:
    """Draws each pixel as two characters, which makes it about square."""
    for row in range(images.shape[1]):
        strips = ["".join(_SHADES[int(grey) // 4] * 2 for grey in image[row]) for image in images]
        click.echo("   ".join(strips).rstrip())


def _print_captions(captions: Iterable[str]) -> None:
    click.echo("".join(f"  {caption}".ljust(_CAPTION_WIDTH) for caption in captions).rstrip())


def _generate_help_text(kiln: "netkiln.Client") -> None:
    from pydoc_data.topics import topics

    note("Training on the help texts that come with Python.")
    with NamedTemporaryFile("w", encoding="utf-8", prefix="python-help-", suffix=".txt") as corpus:
        corpus.write("\n".join(topics.values()))
        corpus.flush()
        job = kiln.train(corpus.name, name="help", task="generate", epochs=2)
    watch_to_end(job)
    click.echo(f"\nNew text, streamed from the prompt {PROMPT!r}:\n")
    write_stream(job.wait().stream(PROMPT, max_tokens=400, temperature=0.6), PROMPT)
