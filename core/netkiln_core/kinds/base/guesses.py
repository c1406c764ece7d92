"""What was guessed about a job: said in its errors, since the guess may be the mistake, and in its warnings."""

from collections.abc import Iterator
from contextlib import contextmanager

from netkiln.errors import InvalidInput, OverLimit, listing
from netkiln.specs import TrainingSpec
from netkiln.v1.datasets_pb2 import Dataset
from netkiln.v1.models_pb2 import Manifest
from netkiln.v1.warnings_pb2 import ResultWarning

_WHY = {
    "generate": "the file is text and not a table",
    "forecast": "the table has only dates beside its target, or a key of forecasts is set",
    "rate": "the table seems to hold users, items and ratings",
    "transduce": "the target holds text",
    "classify": "the target holds labels, or only a few whole numbers",
    "regress": "the target holds many numbers, or fractions",
}


@contextmanager
def naming_guess(asked: TrainingSpec, task: str | None) -> Iterator[None]:
    """Adds to a refusal which `task` was taken, unless it was `asked` for or the data allows no other."""
    try:
        yield
    except (InvalidInput, OverLimit) as error:
        if asked.task or not task or (task == "classify" and not asked.target):
            raise
        guess = f"The task was taken to be {task}, because {_WHY[task]}. If that is wrong, set task."
        raise type(error)(error.reason, f"{error.message} {guess}") from None


def left_out(dataset: Dataset, asked: TrainingSpec, chosen: TrainingSpec, manifest: Manifest) -> list[ResultWarning]:
    """Warns of columns that could have told something, and that nobody asked to leave out."""
    if dataset.tables and not manifest.columns:
        message = (
            f"The classes are the folders' names, and the table {dataset.tables[0].name!r} is left out. To learn one "
            "of its columns, set target."
        )
        return [ResultWarning(reason="COLUMNS_LEFT_OUT", message=message)]
    used = {*chosen.target, *chosen.inputs, *chosen.time_column, chosen.series_column, *chosen.roles}
    silent_roles = {"id", *(["media"] if manifest.medium else []), *(["date"] if chosen.task == "rate" else [])}
    described = {column.name: column for part in (*dataset.parts, *dataset.tables) for column in part.columns}
    unused = [
        column
        for name in manifest.columns
        if name not in used
        and (column := described.get(name))
        and column.distinct > 1
        and column.role not in silent_roles
    ]
    if asked.inputs or not unused:
        return []
    message = f"This kind of model cannot use {listing(column.name for column in unused)}, so that is left out."
    if chosen.task == "forecast" and not chosen.series_column:
        message += " If a column tells several series apart, set series_column."
    if files := [column.name for column in unused if column.role == "media"]:
        message += f" To learn from the files that {files[0]!r} names, give the folder that holds them and the table."
    return [ResultWarning(reason="COLUMNS_LEFT_OUT", message=message)]
