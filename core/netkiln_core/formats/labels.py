"""Labels are text, exactly as written. Numbers become text without a decimal point."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from netkiln.errors import InvalidInput, OverLimit, listing
from netkiln.files.arrays import StoredArray, is_one_hot
from netkiln.protocol.limits import MAX_CLASSES
from netkiln.protocol.tensors import Array

_LONGEST_CODE, _RARE_SPELLING = 3, 0.1
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,(?![0-9]{3}$)[0-9]+")  # Not 1,000, which may be a thousand.


class Matcher:
    """Finds a value as written; or else the only one that differs in letter case, decimal mark or a last . or .0"""

    def __init__(self, values: Iterable[str], loose_zeros: bool = False) -> None:
        """With `loose_zeros`, leading zeros may differ too, since spreadsheets and JSON drop them."""
        self.exact = {value: position for position, value in enumerate(values)}
        self._number = re.compile(r"0*([0-9]+?)(?:\.0+|,00?)?" if loose_zeros else r"(-?[0-9]+)(?:\.0+|,00?)")

    def position(self, value: str) -> int:
        """-1 if there is none."""
        found = self.exact.get(value)
        return self._alike.get(self.plain(value), -1) if found is None else found

    @cached_property
    def _alike(self) -> dict[str, int]:
        alike: dict[str, int] = {}
        for value, position in self.exact.items():
            plain = self.plain(value)
            alike[plain] = -1 if plain in alike else position
        return alike

    def plain(self, value: str) -> str:
        number = len(value) < 40 and self._number.fullmatch(value)
        if number:
            return number[1]
        if _DECIMAL_COMMA.fullmatch(value):
            return value.replace(",", ".")
        return unicodedata.normalize("NFKC", value).casefold().removesuffix(".")


def other_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Maps each value that is only another spelling of a commoner one, as UP may be of up, to that one.

    In a short code, letter case may well matter: Co is not CO. There, only a rare spelling counts as a slip.
    """
    groups: dict[str, list[str]] = {}
    matcher = Matcher(())
    for value in sorted(counts, key=lambda value: (-counts[value], value)):
        groups.setdefault(matcher.plain(value), []).append(value)
    found: dict[str, str] = {}
    for plain, (usual, *others) in groups.items():
        differ_in_case = len({unicodedata.normalize("NFKC", one).rstrip(".0,") for one in (usual, *others)}) > 1
        is_slip = len(plain) > 1 and sum(counts[one] for one in others) < _RARE_SPELLING * counts[usual]
        if not differ_in_case or len(plain) > _LONGEST_CODE or is_slip:
            found |= dict.fromkeys(others, usual)
    return found


class Labels(NamedTuple):
    classes: list[str]
    codes: Array
    """Each row's position in `classes`."""

    @classmethod
    def of(cls, array: Array, name: str) -> "Labels":
        """Takes a list, a column or one-hot rows."""
        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        elif is_one_hot(array):
            array = array.argmax(axis=1)
        if array.ndim != 1:
            raise InvalidInput(
                "BAD_LABELS", f"{name} has the shape {list(array.shape)}, so it is neither labels nor one-hot rows."
            )
        if array.dtype.kind == "f" and (odd := np.flatnonzero(~np.isfinite(array) | (array != array.round()))).size:
            raise InvalidInput(
                "BAD_LABELS",
                f"Row {odd[0] + 1} of {name} is {array[odd[0]]}. A label is a whole number or text: netkiln cannot "
                "yet predict other numbers from images.",
            )
        values, codes = np.unique(array, return_inverse=True)
        if len(values) > MAX_CLASSES:
            raise OverLimit("TOO_MANY_CLASSES", f"{name} has {len(values):,} labels; the limit is {MAX_CLASSES:,}.")
        texts = [_text(value) for value in values.tolist()]
        classes = in_order(texts)
        return cls(classes, Labels(texts, codes).codes_in(classes))

    @classmethod
    def of_stored(cls, stored: StoredArray | None) -> "Labels | None":
        return cls.of(stored.read(), stored.name) if stored else None

    def codes_in(self, classes: Iterable[str]) -> Array:
        """Each row's position in another list of classes, or -1."""
        return np.array(list(map(Matcher(classes).position, self.classes)), np.int64)[self.codes]

    def respelt(self, spellings: Mapping[str, str]) -> "Labels":
        classes = [label for label in self.classes if label not in spellings]
        return Labels(classes, Labels([spellings.get(one, one) for one in self.classes], self.codes).codes_in(classes))

    def counts(self) -> dict[str, int]:
        return dict(zip(self.classes, np.bincount(self.codes, minlength=len(self.classes)).tolist(), strict=True))


def check_some_known(found: Sequence[str], data: str, classes: Sequence[str], model: str) -> None:
    if max(map(Matcher(classes).position, found), default=-1) < 0:
        raise InvalidInput(
            "LABELS_MISMATCH", f"{data} has the labels {listing(found)}, but {model} knows only {listing(classes)}."
        )


def in_order(labels: Iterable[str]) -> list[str]:
    """Whole numbers by their value, then the rest alphabetically."""
    return sorted(
        labels, key=lambda text: (0, int(text), text) if re.fullmatch(r"-?[0-9]{1,18}", text) else (1, 0, text)
    )


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode()
    return str(int(value) if isinstance(value, float) else value)
