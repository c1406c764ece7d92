"""Refuses to guess that a target holds classes when it plainly does not. Setting the task overrides that."""

import re
from collections.abc import Sequence

from netkiln.errors import InvalidInput, quoted_list
from netkiln.v1.datasets_pb2 import Column
from netkiln_core.formats.column_names import is_named_as_key, normalised_name

# Numbers with more different values than this are a quantity, unless something shows them to be codes.
MAX_WHOLE_CLASSES = 20
# Column names that suggest class codes, such as label_id, y, or a headerless file's position.
_CLASS_NAME = re.compile(r".*(label|class|category|code|type|species)s?(id|idx|index)?|target|y|[0-9]+")
_HOW_TO_CLASSIFY = "To take each different value as a class, set task to classify."
_NO_MEDIA_REGRESSION = "netkiln cannot yet predict a number from an image, a sound or a video."


def check_one_label(file: str, target: Column) -> None:
    if target.several_labels or target.role == "list":
        example = f", as in {target.several_labels!r}" if target.several_labels else ""
        raise InvalidInput(
            "SEVERAL_LABELS",
            f"{target.name!r} in {file} seems to hold several labels a row{example}, which netkiln cannot learn yet. "
            f"Give each label a column of yes and no, and train a model for each. {_HOW_TO_CLASSIFY}",
        )


def check_classes(file: str, rows: int, target: Column) -> None:
    """Refuses a target that is not plainly a number, but whose values are too many to be classes."""
    if target.distinct <= MAX_WHOLE_CLASSES:
        return
    are_codes = target.whole and target.number_share == 1  # Such as 007, or a store_id.
    if target.number_share >= 0.5 and not are_codes:
        raise InvalidInput(
            "UNCLEAR_TARGET",
            f"{target.name!r} in {file} seems to hold numbers, but too many of its cells also have a unit or a word: "
            f"it starts {quoted_list(target.examples)}. Leave only numbers and blanks in it. {_HOW_TO_CLASSIFY}",
        )
    if target.distinct > rows / 2:
        raise InvalidInput(
            "UNCLEAR_TARGET",
            f"{target.name!r} in {file} has {target.distinct:,} different values in {rows:,} rows, such as "
            f"{quoted_list(target.examples)}, which are neither numbers nor classes that repeat. {_HOW_TO_CLASSIFY}",
        )


def check_media_classes(file: str, rows: int, target: Column) -> None:
    """Images, sounds and videos can only be classified, so a number must be a class's code."""
    if target.role != "number":
        check_classes(file, rows, target)
        return
    is_named_as_class = is_named_as_key(target.name) or _CLASS_NAME.fullmatch(normalised_name(target.name))
    if not target.whole:
        most_classes = min(MAX_WHOLE_CLASSES, rows / 2)
    elif is_named_as_class:
        most_classes = max(MAX_WHOLE_CLASSES, rows / 2)
    else:
        most_classes = MAX_WHOLE_CLASSES
    if target.distinct > most_classes:
        raise _quantity(f"{target.name!r} in {file}", target.distinct, rows)


def check_image_labels(file: str, rows: int, classes: Sequence[str]) -> None:
    """For labels from folders, an array or a file of their own."""
    if len(classes) > MAX_WHOLE_CLASSES and all(re.fullmatch(r"-?[0-9]+([.,][0-9]+)?", label) for label in classes):
        are_whole = all(re.fullmatch(r"-?[0-9]+([.,]0+)?", label) for label in classes)
        if not are_whole or len(classes) > rows / 2:
            raise _quantity(f"The labels of {file}", len(classes), rows)


def _quantity(what: str, distinct: int, rows: int) -> InvalidInput:
    return InvalidInput(
        "NOT_SUPPORTED",
        f"{what}: {distinct:,} different numbers in {rows:,} rows are a quantity, not classes. "
        f"{_NO_MEDIA_REGRESSION} {_HOW_TO_CLASSIFY}",
    )


def no_media_regression() -> InvalidInput:
    return InvalidInput("NOT_SUPPORTED", f"{_NO_MEDIA_REGRESSION} {_HOW_TO_CLASSIFY}")
