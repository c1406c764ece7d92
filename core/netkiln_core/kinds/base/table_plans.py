"""What a table is for, and which of its columns play which part."""

import math
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Literal

from netkiln.errors import InvalidInput, listing
from netkiln.specs import Cnn, Rnn, TrainingSpec
from netkiln.v1.datasets_pb2 import Column, Part
from netkiln_core.formats.column_names import find_column, is_named_as_id, match_name, plain_name
from netkiln_core.formats.media.image_arrays import flat_shape
from netkiln_core.kinds.base.class_checks import MAX_WHOLE_CLASSES, check_classes, check_media_classes, check_one_label
from netkiln_core.kinds.base.guesses import naming_guess

Kind = Literal["images", "corpus", "texts", "table", "ratings", "series", "sequences"]
ColumnsByName = dict[str, Column]
_CALENDAR = ("year", "month", "day", "hour", "minute")
_RATING_NAMES = (
    r"(user|customer|member|reviewer|reader|listener)(id|name)?|uid",
    r"(item|movie|film|product|book|song|track|artist|game|business)(id|name|title)?|iid|isbn|asin|sku",
    r"rating|score|stars",
)


def plan_table(file: str, part: Part, spec: TrainingSpec) -> tuple[Kind, TrainingSpec]:
    columns = {column.name: Column.FromString(column.SerializeToString()) for column in part.columns}
    names = list(columns)

    def named(key: str, wanted: Sequence[str]) -> tuple[str, ...]:
        if len(wanted) == 1 and not match_name(wanted[0], names):
            wanted = wanted[0].split(",")
        return tuple(dict.fromkeys(find_column(one.strip(), names, file, key) for one in wanted))

    spec = spec.but(
        **{key: named(key, getattr(spec, key)) for key in ("target", "inputs", "time_column")},
        series_column=spec.series_column and named("series_column", [spec.series_column])[0],
        roles={find_column(name, names, file, "the keys of roles"): role for name, role in spec.roles.items()},
    )
    for name, role in spec.roles.items():
        columns[name].role = role
    if both := set(spec.target) & {*spec.inputs, *spec.time_column, spec.series_column}:
        raise InvalidInput("BAD_SPEC", f"{listing(both)} is the target, so it cannot be an input too.")
    others = [column for column in columns.values() if column.name not in spec.target]
    only_dates = {column.role for column in others} - {"id"} == {"date"}
    if spec.task == "forecast" or (not spec.task and (spec.horizon or spec.time_column or only_dates)):
        with naming_guess(spec, "forecast"):
            return "series", _series(file, columns, spec)
    if spec.task == "rate" or (not spec.task and _holds_ratings(others, spec)):
        with naming_guess(spec, "rate"):
            return "ratings", _ratings(file, columns, spec)
    if spec.task == "transduce" and not spec.target and len(names) == 2:
        spec, others = spec.but(target=(names[1],)), others[:1]
    if not spec.target:
        raise InvalidInput(
            "NO_TARGET",
            f"{file} is a table, so it needs a column to predict. Set target to one of: {listing(columns, 30)}. "
            "To learn to write such text instead, set task to generate.",
        )
    inputs, target = [columns[name] for name in spec.inputs] or _usual_inputs(file, others), columns[spec.target[0]]
    _check_readable(file, inputs)
    is_guessed = not spec.task and target.name not in spec.roles
    if is_guessed:
        check_one_label(file, target)
    if spec.image_shape or isinstance(spec.network, Cnn):
        if is_guessed:
            check_media_classes(file, part.rows, target)
        return "images", _pixels(file, inputs, spec)
    if spec.task == "transduce" or (not spec.task and target.role == "text" and [*map(_is_text, inputs)] == [True]):
        if len(spec.target) > 1:
            raise InvalidInput("BAD_SPEC", "transduce writes one column of text, so it takes one target.")
        return "sequences", _texts(file, inputs, spec.but(task="transduce"))
    spec = _with_task(file, part.rows, [columns[name] for name in spec.target], spec)
    if is_guessed and spec.task == "classify":
        check_classes(file, part.rows, target)
    if isinstance(spec.network, Rnn) or spec.tokens or (not spec.network and [*map(_is_text, inputs)] == [True]):
        return "texts", _texts(file, inputs, spec)
    roles = {one.name: one.role if one.role != "id" else "number" if one.whole else "category" for one in inputs}
    return "table", spec.but(inputs=tuple(roles), roles={**spec.roles, **roles})


def _usual_inputs(file: str, others: Sequence[Column]) -> list[Column]:
    """A lone column is used even if all its values differ, as names do, unless it is called an id."""
    if usable := [one for one in others if one.role not in ("id", "media", "list") and one.distinct]:
        return usable
    _check_readable(file, others)
    if not others:
        raise InvalidInput("NO_INPUT", f"{file} has no column besides the target.")
    if len(others) == 1 and others[0].distinct and not is_named_as_id(others[0].name):
        return list(others)
    raise InvalidInput(
        "NO_INPUT",
        f"Besides the target, {file} has only what was taken for ids and empty columns: "
        f"{listing(one.name for one in others)}. If ids name files, give the folder or archive that holds "
        "both the table and the files. Otherwise, set inputs to use them anyway.",
    )


def _check_readable(file: str, inputs: Sequence[Column]) -> None:
    for column in inputs:
        if column.role == "media" and column.examples:
            raise InvalidInput(
                "FILES_MISSING",
                f"{column.name!r} in {file} names files, such as {column.examples[0]!r}, but the table came without "
                "them. Give the folder or archive that holds both. To learn from the names themselves, set the "
                "column's role to text.",
            )
        if column.role in ("media", "list"):
            raise InvalidInput(
                "NOT_SUPPORTED",
                f"{column.name!r} in {file} holds files or lists, which netkiln cannot train on inside a table. Save "
                "files in a folder beside a table of their names, and give each number of a list its own column.",
            )


def _is_text(column: Column) -> bool:
    return column.role == "text" or (column.role == "id" and not column.whole)


def _with_task(file: str, rows: int, targets: Sequence[Column], spec: TrainingSpec) -> TrainingSpec:
    target, is_quantity = targets[0], len(targets) > 1
    if target.role == "number":
        many = target.distinct > min(MAX_WHOLE_CLASSES, max(2, rows / 2))
        is_quantity |= many or not target.whole or target.name in spec.roles
    spec = spec.filled(task="regress" if is_quantity else "classify")
    if spec.task == "regress":
        _check_numbers(file, targets)
    elif len(targets) > 1:
        raise InvalidInput("BAD_SPEC", "A classifier has one target. Train a model for each.")
    return spec


def _texts(file: str, inputs: Sequence[Column], spec: TrainingSpec) -> TrainingSpec:
    texts = inputs if len(inputs) == 1 or spec.inputs else [one for one in inputs if one.role == "text"]
    if len(texts) != 1:
        raise InvalidInput(
            "NO_INPUT",
            f"A recurrent network reads one column of text, but {file} seems to have {len(texts)}. Set inputs to one "
            f"of: {listing(one.name for one in inputs)}.",
        )
    return spec.but(inputs=(texts[0].name,))


def _pixels(file: str, inputs: Sequence[Column], spec: TrainingSpec) -> TrainingSpec:
    if len(spec.target) > 1:
        raise InvalidInput("BAD_SPEC", "Images have one label each, so they take one target.")
    side = math.isqrt(len(inputs))
    spec = spec.filled(task="classify", image_shape=f"{side}x{side}")
    flat_shape(len(inputs), spec.image_shape or "", file)
    return spec.but(inputs=tuple(one.name for one in inputs))


def _called(pattern: str, columns: Sequence[Column]) -> list[str]:
    return [column.name for column in columns if re.fullmatch(pattern, plain_name(column.name))]


def _holds_ratings(others: Sequence[Column], spec: TrainingSpec) -> bool:
    if spec.network:
        return spec.network.kind == "factors"
    used = [one for one in others if (one.name in spec.inputs if spec.inputs else one.role not in ("date", "id"))]
    is_rating = any(re.fullmatch(_RATING_NAMES[2], plain_name(name)) for name in spec.target)
    return is_rating and len(used) == 2 and all(_called(pattern, used) for pattern in _RATING_NAMES[:2])


def _ratings(file: str, columns: ColumnsByName, spec: TrainingSpec) -> TrainingSpec:
    """What neither the spec nor the names settle goes by the usual order: user, item, rating."""
    given = [*(spec.inputs or (None, None)), *(spec.target or [None])]
    if len(given) != 3 or len(columns) < 3:
        raise InvalidInput("BAD_SPEC", f"rate needs two inputs in {file}, the user and the item, and one target.")
    for place, pattern in enumerate(_RATING_NAMES):
        found = _called(pattern, [one for one in columns.values() if one.name not in given])
        given[place] = given[place] or next(iter(found), None)
    rest = (name for name in sorted(columns, key=lambda name: columns[name].role == "id") if name not in given)
    user, item, rating = (name or next(rest) for name in given)
    _check_numbers(file, [columns[rating]])
    return spec.but(task="rate", inputs=(user, item), target=(rating,))


def _series(file: str, columns: ColumnsByName, spec: TrainingSpec) -> TrainingSpec:
    free = [name for name in columns if name not in (*spec.target, *spec.inputs, spec.series_column)]
    calendar = list(takewhile(bool, (match_name(part, free) or "" for part in _CALENDAR)))
    dates = [name for name in free if columns[name].role == "date"]
    counters = [name for part in ("date", "time", "timestamp", "ds", "t", "step") if (name := match_name(part, free))]
    if len(dates) > 1 and not spec.time_column:
        raise InvalidInput("BAD_SPEC", f"{file} has the dates {listing(dates)}. Set time_column to one of them.")
    time = spec.time_column or tuple(dates or calendar or counters[:1])
    numbers = [name for name in free if name not in time and columns[name].role == "number"]
    target = spec.target or tuple(numbers)
    if not target:
        raise InvalidInput("NO_TARGET", f"{file} has no column of numbers to forecast.")
    inputs = spec.inputs or tuple(name for name in numbers if name not in target)
    _check_numbers(file, [columns[name] for name in (*target, *inputs)])
    return spec.filled(task="forecast", target=target, inputs=inputs, time_column=time)


def _check_numbers(file: str, columns: Sequence[Column]) -> None:
    for column in columns:
        if column.role != "number" and not column.whole:
            raise InvalidInput(
                "BAD_VALUES",
                f"{column.name!r} in {file} must hold numbers, not {listing(column.examples) or 'blanks'}.",
            )
