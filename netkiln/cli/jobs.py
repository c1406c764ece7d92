"""`jobs ...`"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from netkiln.cli.command import Group, client_command, wants_json
from netkiln.cli.options import limit_option
from netkiln.cli.output import as_json, local_time, per_class_table, show, show_record, table
from netkiln.cli.progress import follow, progress_text
from netkiln.errors import listing
from netkiln.protocol.metric_text import HEADLINE_METRICS, metrics_text

if TYPE_CHECKING:
    from netkiln import Client, Job

STATES = ["queued", "running", "succeeded", "failed", "cancelled"]


def job_document(job: "Job") -> dict[str, Any]:
    """The job, with its result's fields at the top."""
    document: dict[str, Any] = as_json(job.record)
    result = document.pop("result", {})
    return {**document, **result}


def watch_to_end(job: "Job") -> None:
    """Follows a job and prints its outcome. Raises if it did not succeed."""
    follow(job)
    if job.state != "SUCCEEDED" and wants_json():
        show(job_document(job))
    job.finish()
    show(job_document(job), *_outcome(job))


def watch_or_detach(job: "Job", detach: bool) -> None:
    if detach:
        show(job_document(job), job.id)
    else:
        watch_to_end(job)


def not_default_hint(name: str, version: int) -> str:
    promote = f"netkiln models alias {name}@default {version}"
    return f"It is not the default version. Call it as {name}:{version}, or promote it with: {promote}"


def _outcome(job: "Job") -> list[str]:
    result = job.result
    version, scores = f"{result.model}:{result.version}", metrics_text(result.metrics)
    if job.record.HasField("batch"):
        where = result.output or f"the server; save them with: netkiln jobs download {job.id} FILE"
        bad = [f"{result.bad_rows:,} of them are bad. The first: {result.first_error}"] * bool(result.bad_rows)
        return [f"{result.rows:,} rows from {version} are in {where}", *bad]
    rows = "characters" if job.record.HasField("evaluation") else "tokens"
    rows = rows if "nats_per_char" in result.metrics and "exact_match" not in result.metrics else "rows"
    if not job.record.HasField("evaluation"):
        lines = [
            *_leaderboard(result.trials),
            f"{version} is ready" + (f": {scores} on {result.rows:,} validation {rows}." if scores else "."),
        ]
        return lines if result.promoted else [*lines, not_default_hint(result.model, result.version)]
    lines = [f"{version}: {scores} on {result.rows:,} {rows}."]
    if result.bad_rows:
        lines.append(f"{result.bad_rows:,} rows cannot be read, and count as mistakes. {result.first_error}")
    if unknown := result.unknown_labels:
        count, labels = sum(unknown.values()), listing(sorted(unknown))
        lines.append(f"{count:,} {rows} count as mistakes, because training never saw {labels}.")
    return [*lines, "", *per_class_table(result.per_class)] if result.per_class else lines


def _leaderboard(trials: Sequence[Any]) -> list[str]:
    def row(trial: Any) -> list[object]:
        score = metrics_text(
            {name: value for name, value in trial.metrics.items() if name in (*HEADLINE_METRICS, "log_loss")}
        )
        settings = " ".join(f"{key}={value}" for key, value in sorted(as_json(trial.settings).items()))
        return [trial.number, settings, f"{trial.epochs}{' (pruned)' * (trial.share < 1)}", trial.error or score]

    return [*table(["TRIAL", "SETTINGS", "EPOCHS", "VALIDATION"], map(row, trials[:20])), ""] if trials else []


@click.group(cls=Group)
def jobs() -> None:
    """List, follow and steer jobs."""


@client_command(jobs, "list")
@click.option("--state", type=click.Choice(STATES, case_sensitive=False))
@limit_option
def list_jobs(kiln: "Client", state: str | None, limit: int | None) -> None:
    """List jobs, newest first."""
    found = kiln.jobs(state=state, limit=limit)
    if wants_json():
        show({"jobs": list(map(job_document, found))})
    else:
        show({}, *table(["ID", "KIND", "MODEL", "STATE", "CREATED"], map(_row, found), "There are no jobs."))


def _row(job: "Job") -> list[object]:
    record = job.record
    kind = str(record.WhichOneof("work"))
    model = record.training.name or record.sweep.training.name or getattr(record, kind).model
    if job.state == "SUCCEEDED":
        model = f"{job.result.model}:{job.result.version}"
    state = f"RUNNING {record.progress.fraction:.0%}" if job.state == "RUNNING" else job.state
    return [job.id, kind, model, state, local_time(record.create_time)]


@client_command(jobs, "show")
@click.argument("id")
def show_job(kiln: "Client", id: str) -> None:
    """Show a job, with the spec that it resolved to."""
    show_record(job_document(kiln.job(id)))


@client_command(jobs)
@click.argument("id")
def watch(kiln: "Client", id: str) -> None:
    """Follow a job until it ends."""
    watch_to_end(kiln.job(id))


@client_command(jobs)
@click.argument("id")
def logs(kiln: "Client", id: str) -> None:
    """Print what has happened to a job so far."""
    events = list(kiln.job(id).events(follow=False))
    lines = [
        f"{local_time(event.time)}  {event.message or progress_text(event.progress, event.progress.metrics)}"
        for event in events
        if event.message or event.progress.metrics
    ]
    show({"events": list(map(as_json, events))}, *lines)


@client_command(jobs)
@click.argument("id")
@click.argument("file", type=click.Path(dir_okay=False))
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
def download(kiln: "Client", id: str, file: str, overwrite: bool) -> None:
    """Save a batch job's output."""
    kiln.job(id).download(file, overwrite=overwrite)
    show({"id": id, "file": file}, f"Saved the output of {id} as {file}.")


@client_command(jobs)
@click.argument("id")
def cancel(kiln: "Client", id: str) -> None:
    """Stop a job. It can be resumed later."""
    show(job_document(kiln.job(id).cancel()), f"Cancelled {id}.")


@client_command(jobs)
@click.argument("id")
def resume(kiln: "Client", id: str) -> None:
    """Queue a failed or cancelled job again, from its last checkpoint."""
    job = kiln.job(id).resume()
    show(job_document(job), f"{id} is {job.state.lower()}. Follow it with: netkiln jobs watch {id}")


@client_command(jobs)
@click.argument("id")
def delete(kiln: "Client", id: str) -> None:
    """Delete an ended job. A model that it made is kept."""
    kiln.job(id).delete()
    show({"deleted": id}, f"Deleted {id}.")
