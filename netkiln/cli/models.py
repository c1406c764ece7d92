"""`models ...`"""

import sys
from typing import TYPE_CHECKING, Any

import click

from netkiln.cli.command import Group, client_command
from netkiln.cli.output import limit_option, local_time, metrics_text, plain, show, show_record, table
from netkiln.names import DEFAULT_ALIAS, ModelRef

if TYPE_CHECKING:
    from netkiln import Client, Model

_FILES = {".safetensors": "weights.safetensors", ".json": "manifest.json"}


def model_document(model: "Model") -> dict[str, Any]:
    """The version, with its manifest's fields at the top."""
    document: dict[str, Any] = plain(model.record)
    manifest = document.pop("manifest")
    return {**document, **manifest}


@click.group(cls=Group)
def models() -> None:
    """List, inspect, export and delete models.

    MODEL is NAME, NAME:VERSION or NAME@ALIAS. A bare NAME means the alias "default".
    """


@client_command(models, "list")
@click.argument("name", default="")
@limit_option
def list_models(kiln: "Client", name: str, limit: int | None) -> None:
    """List versions, newest first."""
    found = kiln.models(name, limit=limit)
    rows = [
        [one, " ".join(one.record.aliases), metrics_text(one.metrics), local_time(one.record.create_time)]
        for one in found
    ]
    lines = table(["MODEL", "ALIASES", "VALIDATION", "CREATED"], rows, "There are no models.")
    show({"models": list(map(model_document, found))}, *lines)


@client_command(models, "show")
@click.argument("model")
def show_model(kiln: "Client", model: str) -> None:
    """Show a version: its input, labels, spec and metrics."""
    show_record(model_document(kiln.model(model)))


@client_command(models)
@click.argument("model")
@click.argument("file", type=click.Path(dir_okay=False))
def export(kiln: "Client", model: str, file: str) -> None:
    """Save a version as ONNX. A FILE ending in .safetensors gets the weights, and .json the manifest."""
    found = kiln.model(model)
    found.export(file, next((name for suffix, name in _FILES.items() if file.endswith(suffix)), "model.onnx"))
    show({"name": found.name, "version": found.version, "file": file}, f"Saved {found} as {file}.")


@client_command(models)
@click.argument("alias", metavar="NAME@ALIAS")
@click.argument("version", type=click.IntRange(1, 2**31 - 1), required=False)
@click.option("--remove", is_flag=True, help="Remove the alias.")
def alias(kiln: "Client", alias: str, version: int | None, remove: bool) -> None:
    """Point an alias at a version."""
    ref = ModelRef.parse(alias)
    if ref.version is not None or remove == bool(version):
        raise click.UsageError("Give NAME@ALIAS, and then either a VERSION or --remove.")
    ref = ref._replace(alias=ref.alias or DEFAULT_ALIAS)
    kiln.set_alias(ref.name, str(ref.alias), version)
    show({**ref._asdict(), "version": version}, f"Removed {ref}." if remove else f"{ref} is now version {version}.")


@client_command(models)
@click.argument("model")
@click.option("--yes", is_flag=True, help="Do not ask before deleting every version.")
def delete(kiln: "Client", model: str, yes: bool) -> None:
    """Delete NAME:VERSION, or every version of NAME."""
    ref = ModelRef.parse(model)
    if ref == ModelRef(ref.name) and not yes and sys.stdin.isatty() and (count := len(kiln.models(ref.name))) > 1:
        click.confirm(f"Delete all {count} versions of {ref.name}?", abort=True, err=True)
    kiln.delete_model(model)
    show({"deleted": model}, f"Deleted {model}.")
