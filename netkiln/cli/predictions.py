"""`predict`."""

import reprlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from netkiln.cli.command import client_command
from netkiln.cli.output import show, table
from netkiln.errors import InvalidInput

if TYPE_CHECKING:
    from netkiln import Client


@client_command()
@click.argument("model")
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path(exists=True, path_type=Path))
def predict(kiln: "Client", model: str, files: tuple[Path, ...]) -> None:
    """Predict images or arrays.

    FILE is an image, a folder or archive of them, or an IDX, .npy or .npz file of rows. For an imported model, an .npz
    file may hold one array for each input, by name.
    """
    from netkiln.client.local_files import read_inputs

    version = kiln.model(model)
    answers: list[dict[str, Any]] = []
    for names, inputs in read_inputs(files, [info.name for info in version.record.manifest.inputs]):
        found = kiln.predict(model, inputs)
        model = f"{found.model}:{found.version}"  # An alias may share its traffic, and one version should answer all.
        results = [one._asdict() for one in found] or _output_rows(found.outputs, len(names))
        names = names if len(results) == len(names) else [names[0].rpartition("[")[0]]  # It was one row, not a list.
        answers += [{"input": name, **result} for name, result in zip(names, results, strict=True)]
    if not answers:
        raise InvalidInput("NO_INPUT", "There are no images there.")
    if found:
        rows = ([one["input"], one["label"], f"{one['probabilities'][one['label']]:.1%}"] for one in answers)
        lines = table(["INPUT", "LABEL", "PROBABILITY"], rows)
    else:
        lines = table(["INPUT", "VALUE"], ([one["input"], reprlib.repr(one["value"])] for one in answers))
    show({"model": found.model, "version": found.version, "predictions": answers}, *lines, f"Answered by {model}.")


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
