"""`models ...`"""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from netkiln.cli.command import Group, client_command
from netkiln.cli.jobs import watch_or_detach
from netkiln.cli.options import (
    detach_option,
    encoding_option,
    labels_option,
    limit_option,
    promote_option,
    split_option,
)
from netkiln.cli.outcomes import not_default_hint
from netkiln.cli.output import as_json, local_time, show, show_record, table
from netkiln.cli.progress import note, upload_progress
from netkiln.protocol.metric_text import headline
from netkiln.protocol.names import DEFAULT_ALIAS, ModelRef
from netkiln.protocol.version_files import BUNDLE_FILE, DECODER_FILE, GRAPH_FILE, MANIFEST_FILE, WEIGHTS_FILE

if TYPE_CHECKING:
    from netkiln import Client, Model

_FILES = {".kiln": BUNDLE_FILE, ".safetensors": WEIGHTS_FILE, ".json": MANIFEST_FILE}


def model_document(model: "Model") -> dict[str, Any]:
    """The version, with its manifest's fields at the top."""
    document: dict[str, Any] = as_json(model.record)
    manifest = document.pop("manifest")
    for long in ("vocabulary", "target_vocabulary"):  # The exported manifest has them.
        manifest.pop(long, None)
    for column in manifest["table"]:
        column["values"] = column["values"][:50]
    return {**document, **manifest, "warnings": document["warnings"]}


@click.group(cls=Group)
def models() -> None:
    """List, import, export, roll out and delete models.

    MODEL is NAME, NAME:VERSION or NAME@ALIAS. A bare NAME means the alias "default".
    """


@client_command(models, "list")
@click.argument("name", default="")
@limit_option
def list_models(kiln: "Client", name: str, limit: int | None) -> None:
    """List versions, newest first."""
    found = kiln.models(name, limit=limit)
    rows = [[one, _aliases(one), _score(one), local_time(one.record.create_time)] for one in found]
    lines = table(["MODEL", "ALIASES", "VALIDATION", "CREATED"], rows, "There are no models.")
    show({"models": list(map(model_document, found))}, *lines)


def _score(model: "Model") -> str:
    text = headline(model.metrics)
    return f"{text} (int8)".lstrip() if model.record.manifest.quantised_from else text


def _aliases(model: "Model") -> str:
    shares = sorted(model.record.traffic.items())
    return " ".join(alias if share == 1 else f"{alias}={100 * share:.4g}%" for alias, share in shares)


@client_command(models, "show")
@click.argument("model")
def show_model(kiln: "Client", model: str) -> None:
    """Show a version: its input, labels, spec and metrics."""
    show_record(model_document(kiln.model(model)))


@client_command(models)
@click.argument("model")
@click.argument("file", type=click.Path(dir_okay=False))
def export(kiln: "Client", model: str, file: str) -> None:
    """Save a version.

    FILE.kiln gets all of it, for another server to import. FILE.onnx gets its graph, FILE.safetensors its weights and
    FILE.json its manifest.
    """
    found, warnings = kiln.model(model), []
    part, manifest = _FILES.get(Path(file).suffix.lower(), GRAPH_FILE), found.record.manifest
    found.export(file, part)
    if part == GRAPH_FILE and manifest.task == "transduce":
        found.export(decoder := f"{file.removesuffix('.onnx')}.decoder.onnx", DECODER_FILE)
        note(f"That is the encoder. The decoder is in {decoder}.")
    if part == GRAPH_FILE and manifest.task and not manifest.HasField("image"):
        message = (
            "The graph alone does not prepare its inputs. To move the model to another server, export a .kiln file."
        )
        warnings.append({"reason": "NEEDS_BUNDLE", "message": message})
    show(
        {"name": found.name, "version": found.version, "file": file, "warnings": warnings}, f"Saved {found} as {file}."
    )


@client_command(models, "import")
@click.argument("file")
@click.option("--name", required=True, help="The model to add a version to.")
@click.option("--classes", metavar="FILE", help="Its labels, one a line.")
@encoding_option
@promote_option
def import_model(kiln: "Client", file: str, name: str, classes: str | None, encoding: str, promote: bool) -> None:
    """Serve any ONNX model, or a .kiln bundle from another server."""
    from netkiln.client.local_files import read_text

    labels = read_text(classes, encoding).rstrip().splitlines() if classes else ()
    with upload_progress() as on_upload:
        model = kiln.import_model(file, name=name, classes=labels, promote=promote, on_upload=on_upload)
    lines = [f"{model} is ready."]
    if (cause := model.record.manifest.unbatched_because) and not model.record.manifest.task:
        lines.append(f"Its requests will run one by one, because {cause}.")
    show(
        model_document(model), *lines, *([] if model.record.aliases else [not_default_hint(model.name, model.version)])
    )


@client_command(models)
@click.argument("model")
@click.argument("data")
@labels_option
@split_option
@encoding_option
@promote_option
@detach_option
def quantise(kiln: "Client", detach: bool, **options: Any) -> None:
    """Add an int8 copy of a version, calibrated on DATA, and compare the two."""
    with upload_progress() as on_upload:
        job = kiln.quantise(on_upload=on_upload, **options)
    watch_or_detach(job, detach)


@client_command(models)
@click.argument("alias", metavar="NAME@ALIAS")
@click.argument("targets", metavar="VERSION[=WEIGHT]...", nargs=-1)
@click.option("--remove", is_flag=True, help="Remove the alias.")
@click.option("--rollback", is_flag=True, help="Undo the alias's last change.")
def alias(kiln: "Client", alias: str, targets: tuple[str, ...], remove: bool, rollback: bool) -> None:
    """Point an alias at a version, or at several for a canary: digits@default 1=90 2=10."""
    ref = ModelRef.parse(alias)
    matches = [re.fullmatch(r"([0-9]{1,9})(?:=([0-9]*\.?[0-9]+)%?)?", target) for target in targets]
    weights = {int(match[1]): float(match[2] or 1) for match in matches if match}
    if ref.version is not None or len(weights) < len(targets) or remove + rollback + bool(targets) != 1:
        raise click.UsageError("Give NAME@ALIAS, and then a VERSION, several VERSION=WEIGHT, --rollback or --remove.")
    ref = ref._replace(alias=ref.alias or DEFAULT_ALIAS)
    warnings = []
    if rollback:
        weights = kiln.roll_back(ref.name, str(ref.alias))
    else:
        warnings = kiln.set_alias(ref.name, str(ref.alias), weights)
    shares = {version: weight / sum(weights.values()) for version, weight in weights.items()}
    split = " and ".join(f"{100 * share:.4g}% to version {version}" for version, share in shares.items())
    show(
        {"name": ref.name, "alias": ref.alias, "traffic": shares, "warnings": list(map(as_json, warnings))},
        f"{ref} sends {split}." if shares else f"Removed {ref}.",
    )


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
