"""The `jobs` commands, and the waiting for a job that other commands share."""

from typing import TYPE_CHECKING, Any

import click

from netkiln.cli.command import Group, client_command, wants_json
from netkiln.cli.options import limit_option
from netkiln.cli.outcomes import outcome_lines
from netkiln.cli.output import as_json, local_time, show, show_record, table
from netkiln.cli.progress import follow, progress_text

if TYPE_CHECKING:
    from netkiln import Client, Job

STATES = ["queued", "running", "succeeded", "failed", "cancelled"]


def job_document(job: "Job") -> dict[str, Any]:
    """A job as a JSON document, with the fields of its result moved to the top level."""
    document: dict[str, Any] = as_json(job.record)
    result = document.pop("result", {})
    return {**document, **result}


def watch_to_end(job: "Job") -> None:
    """Follows a job and prints its outcome. Raises if it did not succeed."""
    follow(job)
    if job.state != "SUCCEEDED" and wants_json():
        show(job_document(job))
    job.finish()
    show(job_document(job), *outcome_lines(job))


def watch_or_detach(job: "Job", detach: bool) -> None:
    if detach:
        show(job_document(job), job.id)
    else:
        watch_to_end(job)


@click.group(cls=Group)
def jobs() -> None:
    """List, follow, cancel and resume jobs."""


@client_command(jobs, "list")
@click.option("--state", type=click.Choice(STATES, case_sensitive=False))
@limit_option
def list_jobs(kiln: "Client", state: str | None, limit: int | None) -> None:
    """List jobs, newest first."""
    listed = kiln.jobs(state=state, limit=limit)
    if wants_json():
        show({"jobs": [job_document(job) for job in listed]})
    else:
        rows = [_list_row(job) for job in listed]
        show({}, *table(["ID", "KIND", "MODEL", "STATE", "CREATED"], rows, "There are no jobs."))


def _list_row(job: "Job") -> list[object]:
    record = job.record
    kind = str(record.WhichOneof("work"))
    if job.state == "SUCCEEDED":
        model = f"{job.result.model}:{job.result.version}"
    elif kind == "training":
        model = record.training.name
    elif kind == "sweep":
        model = record.sweep.training.name
    else:
        model = getattr(record, kind).model
    state = f"RUNNING {record.progress.fraction:.0%}" if job.state == "RUNNING" else job.state
    return [job.id, kind, model, state, local_time(record.create_time)]


@client_command(jobs, "show")
@click.argument("id")
def show_job(kiln: "Client", id: str) -> None:
    """Show a job, including its spec with every default filled in."""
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
    lines = []
    for event in events:
        if event.message or event.progress.metrics:
            text = event.message or progress_text(event.progress, event.progress.metrics)
            lines.append(f"{local_time(event.time)}  {text}")
    show({"events": [as_json(event) for event in events]}, *lines)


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
