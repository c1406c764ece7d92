"""`predict`."""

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
    """Predict image files, folders of them, or the rows of IDX, .npy and .npz files."""
    from netkiln.client.local_files import read_inputs

    documents: list[dict[str, Any]] = []
    for names, inputs in read_inputs(files):
        found = kiln.predict(model, inputs)
        model = f"{found.model}:{found.version}"
        names = names if len(found) > 1 or len(names) == 1 else [names[0].rpartition("[")[0]]
        documents += [{"input": name, **one._asdict()} for name, one in zip(names, found, strict=True)]
    if not documents:
        raise InvalidInput("NO_INPUT", "There are no images there.")
    rows = ([one["input"], one["label"], f"{one['probabilities'][one['label']]:.1%}"] for one in documents)
    document = {"model": found.model, "version": found.version, "predictions": documents}
    show(document, *table(["INPUT", "LABEL", "PROBABILITY"], rows), f"Answered by {model}.")
