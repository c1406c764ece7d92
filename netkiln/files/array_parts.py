"""Works out which arrays in a file are images and which are labels, and which split each belongs to."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from netkiln.errors import InvalidInput, quoted_list
from netkiln.files.archives import check_size
from netkiln.files.arrays import StoredArray, is_one_hot
from netkiln.files.splits import EVALUATION, choose_part, split_role, words
from netkiln.v1.datasets_pb2 import Dataset, Part

_IMAGE_WORDS = {"x", "image", "images", "data"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
_ONE_HOT_SAMPLE_ROWS = 1000


class ArrayPart(NamedTuple):
    """The arrays of one split. At least one of the two is present."""

    images: StoredArray | None
    labels: StoredArray | None


class ArraySource:
    """An IDX, .npy or .npz file. The lone array of an IDX or .npy file has the key ""."""

    def __init__(self, format: str, name: str, arrays: Mapping[str, StoredArray], max_bytes: int) -> None:
        check_size(sum(array.size_bytes for array in arrays.values()), max_bytes)
        self.format = format
        self.name = name
        self.arrays = arrays

    @cached_property
    def parts(self) -> dict[str, ArrayPart]:
        """The images and labels of each split: "train", "test", "val", or "" for arrays whose keys name none."""
        by_split: dict[str, dict[str, StoredArray]] = {}
        for key, array in self.arrays.items():
            has_rows = array.shape and array.size_bytes
            if has_rows:
                by_split.setdefault(split_role(key), {})[key] = array
        # Next to keys such as x_train and x_test, 1-D arrays outside any split are metadata, such as class names.
        outside_splits = by_split.get("", {})
        if len(by_split) > 1 and all(len(array.shape) == 1 for array in outside_splits.values()):
            by_split.pop("", None)
        if not by_split:
            raise InvalidInput("BAD_DATA", f"{self.name} has no rows.")
        return {split: _images_and_labels(self.name, arrays) for split, arrays in by_split.items()}

    def inputs(self, names: Sequence[str]) -> dict[str, StoredArray]:
        """The arrays to predict from, for a model whose inputs have these `names`.

        A model with several inputs gets arrays by name. Any other gets the test split's images, under the key "".
        """
        if len(names) > 1:
            matching = {name: array for name, array in self.arrays.items() if name in names}
            return matching or dict(self.arrays)
        outline = Dataset(name=self.name, parts=[Part(name=name) for name in self.parts])
        part = self.parts[choose_part(outline, "", EVALUATION).name]
        array = part.images or part.labels  # A lone column of numbers looks like labels, but here it is the input.
        assert array
        return {"": array}


def _images_and_labels(file_name: str, arrays: Mapping[str, StoredArray]) -> ArrayPart:
    """The images are the array with the most axes. The labels have one or two axes, and preferably as many rows."""
    if len(arrays) == 1:
        [array] = arrays.values()
        if _looks_like_labels(array):
            return ArrayPart(images=None, labels=array)
        return ArrayPart(images=array, labels=None)

    most_axes = max(len(array.shape) for array in arrays.values())
    image_candidates = {key: array for key, array in arrays.items() if len(array.shape) == most_axes}
    images = _choose_by_key(file_name, image_candidates, _IMAGE_WORDS, "images")

    label_candidates = {key: array for key, array in arrays.items() if array is not images and len(array.shape) <= 2}
    if not label_candidates:
        return ArrayPart(images, labels=None)
    same_length = {key: array for key, array in label_candidates.items() if array.shape[0] == images.shape[0]}
    labels = _choose_by_key(file_name, same_length or label_candidates, _LABEL_WORDS, "labels")
    check_rows(images.name, images.shape[0], labels.name, labels.shape[0])
    return ArrayPart(images, labels)


def _looks_like_labels(array: StoredArray) -> bool:
    has_one_value_per_row = math.prod(array.shape[1:]) == 1
    if has_one_value_per_row:
        return True
    return len(array.shape) == 2 and is_one_hot(array.read(_ONE_HOT_SAMPLE_ROWS))


def _choose_by_key(
    file_name: str, candidates: Mapping[str, StoredArray], usual_words: set[str], what: str
) -> StoredArray:
    """The only candidate, or else the only one whose key contains one of `usual_words`."""
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    matches = [array for key, array in candidates.items() if usual_words.intersection(words(key))]
    if len(matches) != 1:
        raise InvalidInput(
            "BAD_DATA",
            f"It is unclear which of {quoted_list(candidates)} in {file_name} holds the {what}. Save it with the keys "
            "x and y, or x_train, y_train, x_test and y_test.",
        )
    return matches[0]


def check_rows(images: str, image_rows: int, labels: str, label_rows: int) -> None:
    if image_rows != label_rows:
        raise InvalidInput(
            "LABELS_MISMATCH",
            f"{images} has {image_rows:,} images, but {labels} has {label_rows:,} labels. Give one label an image.",
        )
