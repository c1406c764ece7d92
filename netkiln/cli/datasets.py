"""The `datasets` commands."""

from typing import TYPE_CHECKING

import click

from netkiln.cli.command import Group, client_command
from netkiln.cli.options import encoding_option, limit_option
from netkiln.cli.output import as_json, local_time, show, show_record, table
from netkiln.cli.progress import upload_progress

if TYPE_CHECKING:
    from netkiln import Client


@click.group(cls=Group)
def datasets() -> None:
    """List, inspect and delete stored data."""


@client_command(datasets)
@click.argument("data")
@encoding_option
def upload(kiln: "Client", data: str, encoding: str) -> None:
    """Store a file, folder or URI, and print its id."""
    with upload_progress() as on_progress:
        dataset = kiln.upload(data, on_progress, encoding=encoding)
    dataset.ClearField("parts")
    show(as_json(dataset), dataset.id)


@client_command(datasets, "list")
@limit_option
def list_datasets(kiln: "Client", limit: int | None) -> None:
    """List data sets, newest first."""
    listed = kiln.datasets(limit=limit)
    rows = [
        [dataset.id, dataset.name, dataset.format, f"{dataset.size_bytes:,}", local_time(dataset.create_time)]
        for dataset in listed
    ]
    lines = table(["ID", "NAME", "FORMAT", "BYTES", "CREATED"], rows, "There are no data sets.")
    show({"datasets": [as_json(dataset) for dataset in listed]}, *lines)


@client_command(datasets, "show")
@click.argument("id")
def show_dataset(kiln: "Client", id: str) -> None:
    """Show what a data set holds."""
    document = as_json(kiln.dataset(id))
    for part in document["parts"]:
        del part["preview"]
        part["classes"] = {count["label"]: count["rows"] for count in part["classes"]}
    show_record(document)


@client_command(datasets)
@click.argument("id")
def delete(kiln: "Client", id: str) -> None:
    """Delete a data set. Models trained on it are kept."""
    kiln.delete_dataset(id)
    show({"deleted": id}, f"Deleted {id}.")
