"""The `predict` command."""

import reprlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from netkiln.cli.command import client_command
from netkiln.cli.options import beams_option, encoding_option
from netkiln.cli.output import as_json, show, table
from netkiln.cli.progress import note
from netkiln.errors import InvalidInput

if TYPE_CHECKING:
    from netkiln import Client


@client_command()
@click.argument("model")
@click.argument("files", nargs=-1, metavar="FILE...", type=click.Path(exists=True, path_type=Path))
@click.option("--text", "texts", multiple=True, help="A text to predict, in place of files.")
@click.option("--top", type=click.IntRange(1), default=None, help="For a model that rates: each user's best items.")
@beams_option
@encoding_option
@click.option("--embedding", is_flag=True, help="Give each row's last hidden layer too.")
def predict(
    kiln: "Client",
    model: str,
    files: tuple[Path, ...],
    texts: tuple[str, ...],
    top: int | None,
    embedding: bool,
    beams: int,
    encoding: str,
) -> None:
    """Predict images, sounds, texts, tables or arrays.

    FILE is an image, or a folder or archive of them; a table; a .txt file with one text a line; or an IDX, .npy or .npz
    file of rows. For an imported model, an .npz file may hold one array for each input, by name.
    """
    if bool(files) == bool(texts):
        raise click.UsageError("Give either files or --text.")
    answers: list[dict[str, Any]] = []
    warnings: list[dict[str, str]] = []
    for names, inputs in _inputs(kiln.model(model).record.manifest, files, texts, encoding):
        found = kiln.predict(model, inputs, top=top or 0, embedding=embedding, beams=beams, encoding=encoding)
        warnings += [warning for warning in map(as_json, found.warnings) if warning not in warnings]
        model = f"{found.model}:{found.version}"  # An alias may share its traffic, and one version should answer all.
        results = [one.as_dict() for one in found] or _output_rows(found.outputs, len(names))
        if len(names) != len(results):  # A table's rows; or an array that turned out to be one row.
            names = (
                [f"{names[0]}[{n}]" for n in range(len(results))] if len(names) == 1 else [names[0].rpartition("[")[0]]
            )
        answers += [{"input": name, **result} for name, result in zip(names, results, strict=True)]
    if not answers:
        raise InvalidInput("NO_INPUT", "There are no files there that this model takes.")
    shown = list(map(_display_cells, answers))
    names = list(dict.fromkeys(name for one in sorted(shown, key=lambda one: "error" in one) for name in one))
    lines = table([name.upper() for name in names], ([one.get(name, "") for name in names] for one in shown))
    document = {"model": found.model, "version": found.version, "predictions": answers, "warnings": warnings}
    show(document, *lines, f"Answered by {model}.")
    if errors := [f"{one['input']}: {one['error']}" for one in answers if "error" in one]:
        message = f"{len(errors):,} of {len(answers):,} rows have no answer. {errors[0]}"
        if len(errors) == len(answers):
            raise InvalidInput("BAD_VALUES", message)
        note(message)


def _inputs(
    manifest: Any, files: Sequence[Path], texts: Sequence[str], encoding: str
) -> Iterable[tuple[list[str], Any]]:
    from netkiln.client.local_files import read_inputs, read_text
    from netkiln.protocol.manifests import reads_documents

    if texts and not manifest.HasField("vocabulary"):
        raise InvalidInput("WRONG_INPUTS", "This model does not take text. Give it files.")
    if texts:
        return [(list(texts), list(texts))]
    if manifest.task == "generate":
        return [([str(file)], read_text(file, encoding)) for file in files]
    if manifest.medium == "video":  # A folder or archive is one clip's frames.
        return [(list(map(str, files)), files)]
    if reads_documents(manifest) and not manifest.medium:
        return [([str(file)], file) for file in files]
    return read_inputs(files, [info.name for info in manifest.inputs], manifest.medium == "audio")


def _display_cells(answer: dict[str, Any]) -> dict[str, Any]:
    shown = {key: value for key, value in answer.items() if key != "input" or "time" not in answer}
    if "probabilities" in shown:
        shown["probability"] = f"{shown.pop('probabilities')[shown['label']]:.1%}"
    if "items" in shown:
        shown["items"] = ", ".join(f"{item} ({value:.3g})" for item, value in shown["items"].items())
    if "embedding" in shown:
        shown["embedding"] = f"{len(shown['embedding'])} numbers (see --json)"
    values = shown.pop("values", None) or ({"value": shown["value"]} if "value" in shown else {})
    shown.pop("value", None)
    return shown | {name: f"{one:.6g}" if isinstance(one, float) else reprlib.repr(one) for name, one in values.items()}


def _output_rows(outputs: dict[str, Any], rows: int) -> list[dict[str, Any]]:
    """An imported model's outputs, row by row if they have the input's rows. Several outputs go by name."""
    import numpy as np

    by_row = all(array.shape[:1] == (rows,) for array in outputs.values())
    lists = {name: (array if by_row else array[None]) for name, array in outputs.items()}
    lists = {
        name: (np.frompyfunc(bytes.decode, 1, 1)(array) if array.dtype.hasobject else array).tolist()
        for name, array in lists.items()
    }
    values = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return [{"value": value if len(value) > 1 else next(iter(value.values()))} for value in values]
