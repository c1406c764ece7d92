"""Finds the training or test part of a data set by its name, so that training never reads test rows by default."""

import re
from collections.abc import Sequence

from netkiln.errors import InvalidInput, quoted_list
from netkiln.v1.datasets_pb2 import Dataset, Part

# The splits that each purpose looks for, in order of preference.
TRAINING = ("train",)
EVALUATION = ("test", "val")
CALIBRATION = ("val", "train")
# In a layout such as cat/indoors and dog/indoors, the top folders could be either classes or parts. The part with this
# name takes them as classes.
TOP_FOLDERS_PART = "."
_ROLES_BY_WORD = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
}


def words(name: str) -> list[str]:
    """Splits a name into lower-case words: `xTrain`, `X_TRAIN` and `x-train` all give ["x", "train"]."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_role(name: str) -> str:
    """The split that a name suggests: "train", "test", "val", or "" for none. The last telling word decides."""
    for word in reversed(words(name)):
        if word in _ROLES_BY_WORD:
            return _ROLES_BY_WORD[word]
    return ""


def choose_part(dataset: Dataset, split: str, roles: Sequence[str]) -> Part:
    """The part called `split`.

    If `split` is empty, it is the data set's only part, or else the part for the first of `roles` that has exactly one.
    """
    parts = list(dataset.parts)
    if split:
        named = [part for part in parts if part.name == split]
        if len(named) == 1:
            return named[0]
    elif len(parts) == 1:
        return parts[0]
    else:
        for role in roles:
            with_role = [part for part in parts if split_role(part.name) == role]
            if len(with_role) == 1:
                return with_role[0]
    raise _no_such_part(dataset, split)


def _no_such_part(dataset: Dataset, split: str) -> InvalidInput:
    if len(dataset.parts) == 1:
        return InvalidInput("BAD_SPLIT", f"{dataset.name} is not split into parts. Leave split out.")
    problem = f"has no part {split[:80]!r}" if split else "has several parts, and it is unclear which to use"
    names = quoted_list(part.name for part in dataset.parts)
    hint = _ambiguous_layout_hint(dataset.parts)
    return InvalidInput("BAD_SPLIT", f"{dataset.name} {problem}. Set split to one of: {names}.{hint}")


def _ambiguous_layout_hint(parts: Sequence[Part]) -> str:
    """If either of two folder levels could be the classes, says which classes each choice of part gives."""
    outer = next((part for part in parts if part.name.endswith(TOP_FOLDERS_PART)), None)
    if not outer:
        return ""
    parent_path = outer.name.removesuffix(TOP_FOLDERS_PART)
    inner = next(part for part in parts if part.name.startswith(parent_path))
    return (
        f" With {outer.name!r}, the classes are {_some_classes(outer)}, each with its subfolders. "
        f"With {inner.name!r}, they are {_some_classes(inner)}."
    )


def _some_classes(part: Part) -> str:
    return quoted_list((count.label for count in part.classes), most=4)


def choose_media_part(dataset: Dataset, split: str, roles: Sequence[str], from_table: bool) -> Part:
    """Like `choose_part`. With `from_table`, it chooses among the tables that name media files, if there are any."""
    if from_table and dataset.tables:
        dataset = Dataset(name=dataset.name, parts=dataset.tables)
    return choose_part(dataset, split, roles)
