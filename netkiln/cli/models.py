"""The `models` commands."""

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

_EXPORTS_BY_EXTENSION = {".kiln": BUNDLE_FILE, ".safetensors": WEIGHTS_FILE, ".json": MANIFEST_FILE}
_COLUMN_VALUES_SHOWN = 50
_ALIAS_TARGET = re.compile(r"(?P<version>[0-9]{1,9})(?:=(?P<weight>[0-9]*\.?[0-9]+)%?)?")
_ALIAS_USAGE = "Give NAME@ALIAS, and then a VERSION, several VERSION=WEIGHT, --rollback or --remove."


def model_document(model: "Model") -> dict[str, Any]:
    """A version as a JSON document, with the fields of its manifest moved to the top level."""
    document: dict[str, Any] = as_json(model.record)
    manifest = document.pop("manifest")
    # Long lists are dropped or shortened. Exporting the manifest gives them in full.
    manifest.pop("vocabulary", None)
    manifest.pop("target_vocabulary", None)
    for column in manifest["table"]:
        column["values"] = column["values"][:_COLUMN_VALUES_SHOWN]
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
    versions = kiln.models(name, limit=limit)
    rows = [[model, _aliases(model), _score(model), local_time(model.record.create_time)] for model in versions]
    lines = table(["MODEL", "ALIASES", "VALIDATION", "CREATED"], rows, "There are no models.")
    show({"models": [model_document(model) for model in versions]}, *lines)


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

    The extension of FILE says what to save: .kiln is the whole version, for another server to import; .onnx is its
    graph; .safetensors is its weights; and .json is its manifest.
    """
    version = kiln.model(model)
    manifest = version.record.manifest
    part = _EXPORTS_BY_EXTENSION.get(Path(file).suffix.lower(), GRAPH_FILE)
    version.export(file, part)
    if part == GRAPH_FILE and manifest.HasField("target_vocabulary"):
        decoder_path = f"{file.removesuffix('.onnx')}.decoder.onnx"
        version.export(decoder_path, DECODER_FILE)
        note(f"That is the encoder. The decoder is in {decoder_path}.")
    warnings = []
    if part == GRAPH_FILE and manifest.input_form not in ("tensors", "images"):
        message = (
            "The graph alone does not prepare its inputs. To move the model to another server, export a .kiln file."
        )
        warnings.append({"reason": "NEEDS_BUNDLE", "message": message})
    document = {"name": version.name, "version": version.version, "file": file, "warnings": warnings}
    show(document, f"Saved {version} as {file}.")


@client_command(models, "import")
@click.argument("file")
@click.option("--name", required=True, help="The model to add a version to.")
@click.option("--classes", metavar="FILE", help="A text file with the model's class labels, one per line.")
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
    if not model.record.aliases:
        lines.append(not_default_hint(model.name, model.version))
    show(model_document(model), *lines)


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
    weights = _parse_targets(targets)
    actions = [bool(targets), remove, rollback]
    if ref.version is not None or actions.count(True) != 1:
        raise click.UsageError(_ALIAS_USAGE)
    ref = ref._replace(alias=ref.alias or DEFAULT_ALIAS)
    warnings = []
    if rollback:
        weights = kiln.roll_back(ref.name, str(ref.alias))
    else:
        warnings = kiln.set_alias(ref.name, str(ref.alias), weights)
    total_weight = sum(weights.values())
    shares = {version: weight / total_weight for version, weight in weights.items()}
    split = " and ".join(f"{100 * share:.4g}% to version {version}" for version, share in shares.items())
    show(
        {"name": ref.name, "alias": ref.alias, "traffic": shares, "warnings": list(map(as_json, warnings))},
        f"{ref} sends {split}." if shares else f"Removed {ref}.",
    )


def _parse_targets(targets: tuple[str, ...]) -> dict[int, float]:
    """Parses arguments such as "1=90" into a weight for each version. No version may be given twice."""
    weights: dict[int, float] = {}
    for target in targets:
        match = _ALIAS_TARGET.fullmatch(target)
        if not match or int(match["version"]) in weights:
            raise click.UsageError(_ALIAS_USAGE)
        weights[int(match["version"])] = float(match["weight"] or 1)
    return weights


@client_command(models)
@click.argument("model")
@click.option("--yes", is_flag=True, help="Do not ask before deleting every version.")
def delete(kiln: "Client", model: str, yes: bool) -> None:
    """Delete NAME:VERSION, or every version of NAME."""
    ref = ModelRef.parse(model)
    deletes_all = ref.version is None and ref.alias is None
    if deletes_all and not yes and sys.stdin.isatty():
        count = len(kiln.models(ref.name))
        if count > 1:
            click.confirm(f"Delete all {count} versions of {ref.name}?", abort=True, err=True)
    kiln.delete_model(model)
    show({"deleted": model}, f"Deleted {model}.")
