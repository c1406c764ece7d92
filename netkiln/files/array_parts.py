"""Tells images from labels, and training rows from test rows, among the arrays of a file."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from netkiln.errors import InvalidInput, listing
from netkiln.files.archives import check_size
from netkiln.files.arrays import StoredArray, is_one_hot
from netkiln.files.splits import EVALUATION, choose_part, split_role, words
from netkiln.v1.datasets_pb2 import Dataset, Part

_IMAGE_WORDS = {"x", "image", "images", "data"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


class ArrayPart(NamedTuple):
    images: StoredArray | None
    labels: StoredArray | None


class ArraySource:
    def __init__(self, format: str, name: str, arrays: Mapping[str, StoredArray], max_bytes: int) -> None:
        check_size(sum(array.size_bytes for array in arrays.values()), max_bytes)
        self.format, self.name, self.arrays = format, name, arrays

    @cached_property
    def parts(self) -> dict[str, ArrayPart]:
        name, arrays = self.name, self.arrays
        groups: dict[str, dict[str, StoredArray]] = {}
        for key, array in arrays.items():
            if array.shape and array.size_bytes:
                groups.setdefault(split_role(key), {})[key] = array
        if len(groups) > 1 and all(len(array.shape) == 1 for array in groups.get("", {}).values()):
            groups.pop("", None)  # Class names and the like, beside x_train and x_test.
        if not groups:
            raise InvalidInput("BAD_DATA", f"{name} has no rows.")
        return {split: _pair(name, group) for split, group in groups.items()}

    def inputs(self, names: Sequence[str]) -> dict[str, StoredArray]:
        """What to predict: arrays by name for a model of several inputs, and otherwise the test images."""
        if len(names) > 1:
            return {name: array for name, array in self.arrays.items() if name in names} or dict(self.arrays)
        outline = Dataset(name=self.name, parts=[Part(name=name) for name in self.parts])
        return {"": next(filter(None, self.parts[choose_part(outline, "", EVALUATION).name]))}


def _pair(name: str, arrays: Mapping[str, StoredArray]) -> ArrayPart:
    if len(arrays) == 1:
        [only] = arrays.values()
        is_labels = math.prod(only.shape[1:]) == 1 or (len(only.shape) == 2 and is_one_hot(only.read(1000)))
        return ArrayPart(None, only) if is_labels else ArrayPart(only, None)
    most_axes = max(len(array.shape) for array in arrays.values())
    images = _pick(name, {key: a for key, a in arrays.items() if len(a.shape) == most_axes}, _IMAGE_WORDS, "images")
    others = {key: array for key, array in arrays.items() if array is not images and len(array.shape) <= 2}
    as_long = {key: array for key, array in others.items() if array.shape[0] == images.shape[0]}
    labels = _pick(name, as_long or others, _LABEL_WORDS, "labels") if others else None
    if labels:
        check_rows(images.name, images.shape[0], labels.name, labels.shape[0])
    return ArrayPart(images, labels)


def _pick(name: str, arrays: Mapping[str, StoredArray], usual: set[str], what: str) -> StoredArray:
    named = [array for key, array in arrays.items() if len(arrays) == 1 or usual.intersection(words(key))]
    if len(named) != 1:
        raise InvalidInput(
            "BAD_DATA",
            f"It is unclear which of {listing(arrays)} in {name} holds the {what}. Save it with the keys x and y, "
            "or x_train, y_train, x_test and y_test.",
        )
    return named[0]


def check_rows(images: str, image_rows: int, labels: str, label_rows: int) -> None:
    if image_rows != label_rows:
        raise InvalidInput(
            "LABELS_MISMATCH",
            f"{images} has {image_rows:,} images, but {labels} has {label_rows:,} labels. Give one label an image.",
        )
