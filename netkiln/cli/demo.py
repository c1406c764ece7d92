"""`demo`: the whole path, on a server of its own that leaves nothing behind."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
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

SHOWN = 4
PROMPT = "The value of "
_SHADES = " .:+#"
_UP = "from netkiln_core.system.processes import follow_parent; follow_parent(); from netkiln.cli import main; main()"


@contextmanager
def _private_server() -> Iterator[str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NETKILN_")}
    with TemporaryDirectory(prefix="netkiln-demo-") as home, open(f"{home}/log", "w+") as log:
        command = [sys.executable, "-P", "-c", _UP, "up", "--home", home, "--port", "0", "--http-port", "0"]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        with subprocess.Popen(command, env=environment, text=True, start_new_session=True, **pipes) as server:
            try:
                assert server.stdout
                if not (ready := re.match(rf"{READY}: gRPC on (\S+)", server.stdout.readline())):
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
        _write_like_python(kiln)
    click.echo("\nNext: run `netkiln up`, and then `netkiln train DATA --name NAME` in another terminal.")


def _recognise_digits(kiln: "netkiln.Client", digits: Any) -> None:
    held_out = [row % 5 == 4 for row in range(len(digits.target))]
    kept = [not held for held in held_out]
    images, labels = digits.images[held_out], digits.target[held_out]
    note(f"Training on {sum(kept):,} of scikit-learn's handwritten digits.")
    job = kiln.train(digits.images[kept], labels=digits.target[kept], name="digits")
    watch_to_end(job)
    predictions = job.wait().predict(images)

    click.echo("\nPredictions over gRPC, for digits that training never saw:\n")
    for row in range(images.shape[1]):
        drawn = ("".join(_SHADES[int(value) // 4] * 2 for value in image[row]) for image in images[:SHOWN])
        click.echo("   ".join(drawn).rstrip())
    click.echo("".join(f"  predicted {one.label}".ljust(19) for one in predictions[:SHOWN]).rstrip())
    click.echo("".join(f"  truly {label}".ljust(19) for label in labels[:SHOWN]).rstrip())
    right = sum(one.label == str(label) for one, label in zip(predictions, labels, strict=True))
    click.echo(f"\n{right} of {len(labels)} held-out digits are right ({right / len(labels):.1%}).\n")


def _write_like_python(kiln: "netkiln.Client") -> None:
    from pydoc_data.topics import topics

    note("Training on the help texts that come with Python.")
    with NamedTemporaryFile("w", encoding="utf-8", prefix="python-help-", suffix=".txt") as corpus:
        corpus.write("\n".join(topics.values()))
        corpus.flush()
        job = kiln.train(corpus.name, name="help", task="generate", epochs=2)
    watch_to_end(job)
    click.echo(f"\nNew text, streamed from the prompt {PROMPT!r}:\n")
    write_stream(job.wait().stream(PROMPT, max_tokens=400, temperature=0.6), PROMPT)
