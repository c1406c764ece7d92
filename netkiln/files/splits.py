"""Finds the training or test part of a data set by its name, so that training never reads test rows by default."""

import re
from collections.abc import Sequence

from netkiln.errors import InvalidInput, listing
from netkiln.v1.datasets_pb2 import Dataset, Part

TRAINING = ("train",)
EVALUATION = ("test", "val")
CALIBRATION = ("val", "train")
# The part that takes the top folders as its classes, where they could as well be parts.
TOP_FOLDERS_PART = "."
_ROLES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
}


def words(name: str) -> list[str]:
    """`xTrain`, `X_TRAIN` and `x-train` are all x, train."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_role(name: str) -> str:
    """The last word of `name` that marks a split, as "train", "test" or "val"; or nothing."""
    return next((_ROLES[word] for word in reversed(words(name)) if word in _ROLES), "")


def choose_part(dataset: Dataset, split: str, roles: Sequence[str]) -> Part:
    """The part called `split`; without one, the only part, or the only one with the first of `roles` that occurs."""
    parts = list(dataset.parts)
    if split:
        choices = [[part for part in parts if part.name == split]]
    else:
        choices = [parts, *([part for part in parts if split_role(part.name) == wanted] for wanted in roles)]
    if found := next((choice for choice in choices if len(choice) == 1), None):
        return found[0]
    if len(parts) == 1:
        raise InvalidInput("BAD_SPLIT", f"{dataset.name} is not split into parts. Leave split out.")
    problem = f"has no part {split[:80]!r}" if split else "has several parts, and it is unclear which to use"
    names = listing(part.name for part in parts)
    raise InvalidInput("BAD_SPLIT", f"{dataset.name} {problem}. Set split to one of: {names}.{_both_readings(parts)}")


def _both_readings(parts: Sequence[Part]) -> str:
    if not (whole := next((part for part in parts if part.name.endswith(TOP_FOLDERS_PART)), None)):
        return ""
    inner = next(part for part in parts if part.name.startswith(whole.name.removesuffix(TOP_FOLDERS_PART)))
    outer_classes, inner_classes = (listing((one.label for one in part.classes), 4) for part in (whole, inner))
    return (
        f" With {whole.name!r}, the classes are {outer_classes}, each with its subfolders. With {inner.name!r}, they "
        f"are {inner_classes}."
    )


def choose_media_part(dataset: Dataset, split: str, roles: Sequence[str], from_table: bool) -> Part:
    """Where there are both class folders and tables that name their files, `from_table` says which is meant."""
    return choose_part(
        Dataset(name=dataset.name, parts=dataset.tables) if from_table and dataset.tables else dataset, split, roles
    )
