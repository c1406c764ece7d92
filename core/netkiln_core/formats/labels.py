"""Class labels: reading them from arrays, ordering them, and matching different spellings of one label.

A label is always text, exactly as it was written. A number becomes text without a decimal point.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from netkiln.errors import InvalidInput, OverLimit, quoted_list
from netkiln.files.arrays import StoredArray, is_one_hot
from netkiln.protocol.limits import MAX_CLASSES
from netkiln.protocol.tensors import Array

# A value this short may be a code in which letter case matters, as with the chemical symbols Co and CO.
_MAX_CODE_LENGTH = 3
# Other spellings of such a code count as typing errors only if they are rarer than this, relative to the usual one.
_RARE_SPELLING_SHARE = 0.1

_DECIMAL_COMMA = re.compile(r"-?[0-9]+,(?![0-9]{3}$)[0-9]+")  # Excludes 1,000, which may be a thousand.
# A whole number with a redundant fraction, such as 7.0 or 7,00. The group is the number without it.
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(?:\.0+|,00?)")
# A whole number with optional leading zeros and an optional redundant fraction. The group is the number without both.
_PADDED_WHOLE_NUMBER = re.compile(r"0*([0-9]+?)(?:\.0+|,00?)?")
_MAX_NUMBER_LENGTH = 39


class SpellingMatcher:
    """Looks up a value's position in a list of known values, and tolerates small differences in spelling.

    An exact match wins. Otherwise a value matches if just one known value differs from it only in letter case, in the
    decimal mark, or by a trailing "." or ".0".
    """

    def __init__(self, values: Iterable[str], loose_zeros: bool = False) -> None:
        """With `loose_zeros`, leading zeros may differ too, since spreadsheets and JSON drop them."""
        self.exact = {value: position for position, value in enumerate(values)}
        self._whole_number = _PADDED_WHOLE_NUMBER if loose_zeros else _WHOLE_NUMBER

    def position(self, value: str) -> int:
        """The position of the known value that matches, or -1 if none does."""
        position = self.exact.get(value)
        if position is not None:
            return position
        return self._by_canonical_form.get(self.canonical_form(value), -1)

    @cached_property
    def _by_canonical_form(self) -> dict[str, int]:
        """A form that several known values share is ambiguous, and maps to -1."""
        positions: dict[str, int] = {}
        for value, position in self.exact.items():
            form = self.canonical_form(value)
            positions[form] = -1 if form in positions else position
        return positions

    def canonical_form(self, value: str) -> str:
        """The form that all tolerated spellings of a value have in common."""
        if len(value) <= _MAX_NUMBER_LENGTH and (number := self._whole_number.fullmatch(value)):
            return number[1]
        if _DECIMAL_COMMA.fullmatch(value):
            return value.replace(",", ".")
        return unicodedata.normalize("NFKC", value).casefold().removesuffix(".")


def variant_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Maps each value that is a variant spelling of a more frequent value to that value, as in {"YES": "yes"}.

    `counts` has the number of rows of each value. Short values that differ in letter case are kept apart, as Co and CO
    must be, unless the variants are rare enough to be typing errors.
    """
    matcher = SpellingMatcher(())
    spellings_by_form: dict[str, list[str]] = {}
    most_frequent_first = sorted(counts, key=lambda value: (-counts[value], value))
    for value in most_frequent_first:
        spellings_by_form.setdefault(matcher.canonical_form(value), []).append(value)

    corrections: dict[str, str] = {}
    for form, spellings in spellings_by_form.items():
        usual, *variants = spellings
        without_endings = {unicodedata.normalize("NFKC", spelling).rstrip(".0,") for spelling in spellings}
        may_be_distinct_codes = len(without_endings) > 1 and len(form) <= _MAX_CODE_LENGTH
        variant_rows = sum(counts[variant] for variant in variants)
        are_typing_errors = len(form) > 1 and variant_rows < _RARE_SPELLING_SHARE * counts[usual]
        if are_typing_errors or not may_be_distinct_codes:
            corrections |= dict.fromkeys(variants, usual)
    return corrections


class Labels(NamedTuple):
    """The label of every row, stored as an index into the list of classes."""

    classes: list[str]
    codes: Array
    """Each row's position in `classes`."""

    @classmethod
    def of(cls, array: Array, name: str) -> "Labels":
        """Reads labels from a 1-D array, a single column, or one-hot rows. `name` is the array's name in errors."""
        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        elif is_one_hot(array):
            array = array.argmax(axis=1)
        if array.ndim != 1:
            raise InvalidInput(
                "BAD_LABELS", f"{name} has the shape {list(array.shape)}, so it is neither labels nor one-hot rows."
            )
        if array.dtype.kind == "f":
            _check_whole_numbers(array, name)
        values, codes = np.unique(array, return_inverse=True)
        if len(values) > MAX_CLASSES:
            raise OverLimit("TOO_MANY_CLASSES", f"{name} has {len(values):,} labels; the limit is {MAX_CLASSES:,}.")
        texts = [_label_text(value) for value in values.tolist()]
        classes = in_order(texts)
        return cls(classes, Labels(texts, codes).codes_in(classes))

    @classmethod
    def of_stored(cls, stored: StoredArray | None) -> "Labels | None":
        return cls.of(stored.read(), stored.name) if stored else None

    def codes_in(self, classes: Iterable[str]) -> Array:
        """Each row's position in another list of classes, or -1 where that list lacks the row's label."""
        matcher = SpellingMatcher(classes)
        new_positions = np.array([matcher.position(label) for label in self.classes], np.int64)
        return new_positions[self.codes]

    def with_spellings_merged(self, spellings: Mapping[str, str]) -> "Labels":
        """Merges each class that is a key of `spellings` into the class that it maps to."""
        corrected = Labels([spellings.get(label, label) for label in self.classes], self.codes)
        classes = [label for label in self.classes if label not in spellings]
        return Labels(classes, corrected.codes_in(classes))

    def counts(self) -> dict[str, int]:
        """The number of rows in each class."""
        rows_per_class = np.bincount(self.codes, minlength=len(self.classes))
        return dict(zip(self.classes, rows_per_class.tolist(), strict=True))


def check_some_known(found: Sequence[str], data: str, classes: Sequence[str], model: str) -> None:
    """Refuses the data set `data` if none of the labels `found` in it is among the model's `classes`."""
    matcher = SpellingMatcher(classes)
    if not any(matcher.position(label) >= 0 for label in found):
        raise InvalidInput(
            "LABELS_MISMATCH",
            f"{data} has the labels {quoted_list(found)}, but {model} knows only {quoted_list(classes)}.",
        )


def in_order(labels: Iterable[str]) -> list[str]:
    """Sorts labels: first the whole numbers, by value, and then the rest alphabetically."""
    numbers = []
    others = []
    for label in sorted(labels):
        if re.fullmatch(r"-?[0-9]{1,18}", label):
            numbers.append(label)
        else:
            others.append(label)
    return sorted(numbers, key=int) + others


def _check_whole_numbers(array: Array, name: str) -> None:
    bad_rows = np.flatnonzero(~np.isfinite(array) | (array != array.round()))
    if bad_rows.size:
        row = bad_rows[0]
        raise InvalidInput(
            "BAD_LABELS",
            f"Row {row + 1} of {name} is {array[row]}. A label is a whole number or text: netkiln cannot yet predict "
            "other numbers from images.",
        )


def _label_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode()
    return str(int(value) if isinstance(value, float) else value)
