"""Shows progress on stderr: as a bar on a terminal, and otherwise as a line every few seconds."""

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
# What a shell reports for a command that Ctrl-C has ended.
_INTERRUPTED_STATUS = 130


def note(text: str) -> None:
    """Prints a line on stderr, where it does not mix with a command's result."""
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def _bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yields a function that sets the bar's fraction and text. Unless stderr is a terminal, it does nothing."""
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
    """Shows a bar, and yields the callback to pass to the SDK's upload."""
    with _bar("Reading the data") as update:

        def on_progress(sent_bytes: int, size_bytes: int) -> None:
            text = f"Uploading {size_bytes / 1e6:,.1f} MB" if sent_bytes < size_bytes else "Checking"
            update(sent_bytes / size_bytes, text)

        yield on_progress


def progress_text(progress: "Progress", metrics: Any) -> str:
    parts = []
    if progress.epochs:
        parts += [f"Epoch {progress.epoch}/{progress.epochs}", f"loss {progress.loss:.3f}"]
    if scores := headline(metrics):
        parts.append(scores)
    if progress.samples_per_s:
        parts.append(f"{progress.samples_per_s:,.0f} samples/s")
    else:
        parts.append(f"{progress.fraction:.0%}")
    minutes, seconds = divmod(round(progress.remaining_s), 60)
    parts.append(f"{minutes}:{seconds:02} left")
    return ", ".join(parts)


def follow(job: "Job") -> None:
    """Shows a job's events until it ends. Ctrl-C ends the command, but the job keeps running."""
    latest_metrics: Any = {}
    last_logged_at = 0.0
    try:
        with _bar("Waiting for a worker") as update:
            for event in job.events():
                if event.HasField("warning"):
                    print_warning(event.warning.message)
                elif event.message and event.state not in (job.record.FAILED, job.record.SUCCEEDED):
                    note(f"{job.id}: {event.message}")
                    update(0, "Loading" if event.state == job.record.RUNNING else "Waiting for a worker")
                elif event.HasField("progress"):
                    latest_metrics = event.progress.metrics or latest_metrics  # Only some events carry metrics.
                    text = progress_text(event.progress, latest_metrics)
                    update(event.progress.fraction, text)
                    if not sys.stderr.isatty() and time.monotonic() - last_logged_at > LOG_EVERY_S:
                        note(text)
                        last_logged_at = time.monotonic()
    except KeyboardInterrupt:
        note(f"The job goes on. Follow it with `netkiln jobs watch {job.id}`, or `netkiln jobs cancel {job.id}`.")
        raise click.exceptions.Exit(_INTERRUPTED_STATUS) from None
