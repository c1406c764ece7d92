"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from netkiln.cli.command import print_warning, printable
from netkiln.protocol.metric_text import headline

if TYPE_CHECKING:
    from netkiln import Job
    from netkiln.v1.jobs_pb2 import Progress

LOG_EVERY_S = 2


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def _bar(title: str) -> Iterator[Callable[[float, str], None]]:
    if not sys.stderr.isatty():
        yield lambda fraction, text: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.SpinnerColumn(), progress.BarColumn(20), progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=None)
        yield lambda fraction, text: bar.update(task, total=1, completed=fraction, description=text)


@contextmanager
def upload_progress() -> Iterator[Callable[[int, int], None]]:
    with _bar("Reading the data") as update:
        yield lambda sent, size: update(sent / size, f"Uploading {size / 1e6:,.1f} MB" if sent < size else "Checking")


def progress_text(progress: "Progress", metrics: Any) -> str:
    parts = [f"Epoch {progress.epoch}/{progress.epochs}", f"loss {progress.loss:.3f}"] if progress.epochs else []
    minutes, seconds = divmod(round(progress.remaining_s), 60)
    parts += [
        headline(metrics),
        f"{progress.samples_per_s:,.0f} samples/s" if progress.samples_per_s else f"{progress.fraction:.0%}",
        f"{minutes}:{seconds:02} left",
    ]
    return ", ".join(filter(None, parts))


def follow(job: "Job") -> None:
    """Shows a job's events until it ends. Ctrl-C stops the showing, not the job."""
    metrics: Any = {}
    last_line = 0.0
    try:
        with _bar("Waiting for a worker") as update:
            for event in job.events():
                if event.HasField("warning"):
                    print_warning(event.warning.message)
                elif event.message and event.state not in (job.record.FAILED, job.record.SUCCEEDED):
                    note(f"{job.id}: {event.message}")
                    update(0, "Loading" if event.state == job.record.RUNNING else "Waiting for a worker")
                elif event.HasField("progress"):
                    metrics = event.progress.metrics or metrics
                    update(event.progress.fraction, text := progress_text(event.progress, metrics))
                    if not sys.stderr.isatty() and time.monotonic() - last_line > LOG_EVERY_S:
                        note(text)
                        last_line = time.monotonic()
    except KeyboardInterrupt:
        note(f"The job goes on. Follow it with `netkiln jobs watch {job.id}`, or `netkiln jobs cancel {job.id}`.")
        raise click.exceptions.Exit(130) from None
