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
    from netkiln import Client, Predictions
    from netkiln.client.local_files import NamedInputs


@client_command()
@click.argument("model")
@click.argument("files", nargs=-1, metavar="FILE...", type=click.Path(exists=True, path_type=Path))
@click.option("--text", "texts", multiple=True, help="A text to predict, in place of files.")
@click.option(
    "--top", type=click.IntRange(1), default=None, help="For a model of ratings: give each user's best N items."
)
@beams_option
@encoding_option
@click.option("--embedding", is_flag=True, help="Add each row's embedding: the output of the last hidden layer.")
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

    FILE is an image, or a folder or archive of them; a table; a .txt file with one text per line; or an IDX, .npy or
    .npz file of rows. For an imported model, an .npz file may hold one array for each input, by name.
    """
    if bool(files) == bool(texts):
        raise click.UsageError("Give either files or --text.")
    answers: list[dict[str, Any]] = []
    warnings: list[dict[str, str]] = []
    manifest = kiln.model(model).record.manifest
    for names, inputs in _read_inputs(manifest, files, texts, encoding):
        predictions = kiln.predict(model, inputs, top=top or 0, embedding=embedding, beams=beams, encoding=encoding)
        warnings += [warning for warning in map(as_json, predictions.warnings) if warning not in warnings]
        # An alias may split its traffic, so later calls name the exact version that answered the first.
        model = f"{predictions.model}:{predictions.version}"
        answers += _named_answers(names, predictions)
    if not answers:
        raise InvalidInput("NO_INPUT", "There are no files there that this model takes.")
    document = {
        "model": predictions.model,
        "version": predictions.version,
        "predictions": answers,
        "warnings": warnings,
    }
    show(document, *_answer_table(answers), f"Answered by {model}.")
    _report_bad_rows(answers)


def _read_inputs(manifest: Any, files: Sequence[Path], texts: Sequence[str], encoding: str) -> "Iterable[NamedInputs]":
    """Groups the command's files or texts into calls of `predict`, in the form that the model takes."""
    from netkiln.client.local_files import NamedInputs, read_inputs, read_text
    from netkiln.protocol.manifests import InputForm, reads_documents, takes_texts

    if texts and not takes_texts(manifest):
        raise InvalidInput("WRONG_INPUTS", "This model does not take text. Give it files.")
    if texts:
        return [NamedInputs(names=list(texts), inputs=list(texts))]
    if manifest.input_form == InputForm.PROMPT:
        return [NamedInputs([str(file)], read_text(file, encoding)) for file in files]
    if manifest.medium == "video":  # A folder or archive is one clip's frames.
        return [NamedInputs([str(file) for file in files], files)]
    if reads_documents(manifest):
        return [NamedInputs([str(file)], file) for file in files]
    input_names = [info.name for info in manifest.inputs]
    return read_inputs(files, input_names, audio=manifest.medium == "audio")


def _named_answers(names: list[str], predictions: "Predictions") -> list[dict[str, Any]]:
    """Each row's answer, with the row's name under "input"."""
    if predictions:
        answers = [prediction.as_dict() for prediction in predictions]
    else:
        answers = _output_rows(predictions.outputs, len(names))
    if len(names) != len(answers):
        if len(names) == 1:  # One file that turned out to have many rows, such as a table.
            names = [f"{names[0]}[{row}]" for row in range(len(answers))]
        else:  # An array that was named row by row, as in x.npy[0], but turned out to be a single input.
            names = [names[0].rpartition("[")[0]]
    return [{"input": name, **answer} for name, answer in zip(names, answers, strict=True)]


def _output_rows(outputs: dict[str, Any], rows: int) -> list[dict[str, Any]]:
    """An imported model's outputs as answers: one per row if every output has `rows` rows, and otherwise just one.

    An answer's "value" is the model's only output, or a mapping by name if there are several.
    """
    import numpy as np

    decode_elements = np.frompyfunc(bytes.decode, 1, 1)
    has_rows = all(array.shape[:1] == (rows,) for array in outputs.values())
    columns = []
    for array in outputs.values():
        if not has_rows:
            array = array[np.newaxis]
        if array.dtype.hasobject:  # A BYTES tensor.
            array = decode_elements(array)
        columns.append(array.tolist())
    if len(columns) == 1:
        return [{"value": value} for value in columns[0]]
    return [{"value": dict(zip(outputs, row, strict=True))} for row in zip(*columns, strict=True)]


def _answer_table(answers: list[dict[str, Any]]) -> list[str]:
    rows = [_display_cells(answer) for answer in answers]
    # Columns appear in the order in which they are first met, so taking the good rows first puts "error" last.
    good_rows_first = sorted(rows, key=lambda row: "error" in row)
    columns = list(dict.fromkeys(column for row in good_rows_first for column in row))
    header = [column.upper() for column in columns]
    return table(header, ([row.get(column, "") for column in columns] for row in rows))


def _display_cells(answer: dict[str, Any]) -> dict[str, Any]:
    """One answer as the cells of a table row, by column, with long values summarised."""
    cells = dict(answer)
    if "time" in cells:  # A forecast belongs to a time, and not to a row of the input.
        del cells["input"]
    if "probabilities" in cells:
        probabilities = cells.pop("probabilities")
        cells["probability"] = f"{probabilities[cells['label']]:.1%}"
    if "items" in cells:
        cells["items"] = ", ".join(f"{item} ({rating:.3g})" for item, rating in cells["items"].items())
    if "embedding" in cells:
        cells["embedding"] = f"{len(cells['embedding'])} numbers (see --json)"
    # Several targets get a column each, and a single one gets the column "value".
    values = {"value": cells.pop("value")} if "value" in cells else {}
    if "values" in cells:
        values = cells.pop("values")
    for column, value in values.items():
        cells[column] = f"{value:.6g}" if isinstance(value, float) else reprlib.repr(value)
    return cells


def _report_bad_rows(answers: list[dict[str, Any]]) -> None:
    """Prints a note if some rows have no answer, and fails if none has one."""
    bad_rows = [answer for answer in answers if "error" in answer]
    if not bad_rows:
        return
    first = bad_rows[0]
    message = f"{len(bad_rows):,} of {len(answers):,} rows have no answer. {first['input']}: {first['error']}"
    if len(bad_rows) == len(answers):
        raise InvalidInput("BAD_VALUES", message)
    note(message)
