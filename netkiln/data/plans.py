"""What kind of job a spec and a data set make. It goes by the data's description, so it can run at submission."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Literal

from netkiln.data.column_names import find_column, match_name
from netkiln.errors import InvalidInput, listing
from netkiln.specs import Rnn, TrainingSpec
from netkiln.v1.datasets_pb2 import Column, Dataset

Kind = Literal["images", "corpus", "texts", "series"]

MAX_WHOLE_CLASSES = 20
MIN_CORPUS_CHARACTERS = 20
_CALENDAR = ("year", "month", "day", "hour", "minute")
# For each kind: its name in messages, its tasks, and the keys that only some kinds take.
_KINDS = {
    "images": ("images", {"classify"}, {"augmentation", "image_shape", "label_smoothing"}),
    "corpus": ("generate", {"generate"}, {"window", "tokens", "vocabulary_size"}),
    "texts": (
        "a text column",
        {"classify", "regress"},
        {"target", "inputs", "window", "tokens", "vocabulary_size", "label_smoothing"},
    ),
    "series": ("forecast", {"forecast"}, {"target", "inputs", "window", "time_column", "series_column", "horizon"}),
}


def plan(dataset: Dataset, spec: TrainingSpec) -> tuple[Kind, TrainingSpec]:
    """The spec comes back with its task, and with its columns by their exact names."""
    kind, planned = _plan(dataset, spec)
    title, tasks, keys = _KINDS[kind]
    if planned.task not in tasks:
        raise InvalidInput("BAD_SPEC", f"The task {planned.task} needs text or a table, but {dataset.name} is not one.")
    for key in sorted({key for *_, some in _KINDS.values() for key in some} - keys):
        if getattr(spec, key) not in (None, ()):
            raise InvalidInput("BAD_SPEC", f"spec.{key} has no meaning for {title}. Leave it out.")
    if spec.network and isinstance(spec.network, Rnn) == (kind == "images"):
        choices = "mlp or cnn" if kind == "images" else "lstm, gru or rnn"
        raise InvalidInput("BAD_SPEC", f"spec.network cannot be {spec.network.kind} for {title}. Use {choices}.")
    if kind == "corpus" and isinstance(spec.network, Rnn) and spec.network.bidirectional:
        raise InvalidInput("BAD_SPEC", "spec.network.bidirectional would let a model read the text it should predict.")
    if spec.tokens == "characters" and spec.vocabulary_size:
        raise InvalidInput("BAD_SPEC", "spec.vocabulary_size is for subwords. Leave it out.")
    return kind, planned


def _plan(dataset: Dataset, spec: TrainingSpec) -> tuple[Kind, TrainingSpec]:
    part = dataset.parts[0]
    if part.element_type != "cell":
        return "images", spec.filled(task="classify")
    if spec.task == "generate" or not (spec.task or spec.target or spec.horizon or _is_table(dataset)):
        if part.characters < MIN_CORPUS_CHARACTERS:
            found = f"has {part.characters} characters" if dataset.format == "text" else "is not plain text"
            raise InvalidInput(
                "CORPUS_TOO_SHORT",
                f"{dataset.name} {found}. To learn a style takes {MIN_CORPUS_CHARACTERS} at the least.",
            )
        return "corpus", spec.filled(task="generate")
    if part.table_problem:
        raise InvalidInput("BAD_TABLE", part.table_problem)
    columns = {column.name: column for column in part.columns}

    def named(key: str, wanted: Sequence[str]) -> tuple[str, ...]:
        if len(wanted) == 1 and not match_name(wanted[0], list(columns)):
            wanted = wanted[0].split(",")
        return tuple(dict.fromkeys(find_column(one.strip(), list(columns), dataset.name, key) for one in wanted))

    exact: dict[str, object] = {key: named(key, getattr(spec, key)) for key in ("target", "inputs", "time_column")}
    exact["series_column"] = spec.series_column and named("series_column", [spec.series_column])[0]
    spec = spec.model_copy(update=exact)
    if both := set(spec.target) & {*spec.inputs, *spec.time_column, spec.series_column}:
        raise InvalidInput("BAD_SPEC", f"{listing(both)} is the target, so it cannot be an input too.")
    roles = {column.role for column in columns.values() if column.name not in spec.target and column.role != "id"}
    if spec.task == "forecast" or (not spec.task and (spec.horizon or spec.time_column or roles == {"date"})):
        return "series", _series(dataset.name, columns, spec)
    return "texts", _texts(dataset.name, columns, spec)


def _is_table(dataset: Dataset) -> bool:
    return len(dataset.parts[0].columns) > 1 or dataset.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def _texts(file: str, columns: dict[str, Column], spec: TrainingSpec) -> TrainingSpec:
    if len(spec.target) != 1:
        raise InvalidInput(
            "NO_TARGET",
            f"{file} is a table, so it needs one column to predict. Set target to one of: {listing(columns, 30)}. "
            "To learn to write such text instead, set task to generate.",
        )
    target = columns[spec.target[0]]
    others = [column for column in columns.values() if column is not target]
    texts = [one.name for one in others if one.role == "text" or (len(others) == 1 and one.role in ("category", "id"))]
    if len(inputs := spec.inputs or texts) != 1:
        found = f"has the text columns {listing(inputs)}" if inputs else "seems to have no column of text"
        raise InvalidInput(
            "NO_INPUT",
            f"From a table, netkiln reads one column of text or forecasts a series, but {file} {found}. Set task to "
            f"forecast, or inputs to one of: {listing(one.name for one in others)}.",
        )
    is_quantity = target.role == "number" and (not target.whole or target.distinct > MAX_WHOLE_CLASSES)
    spec = spec.filled(task="regress" if is_quantity else "classify", inputs=tuple(inputs))
    if spec.task == "regress":
        _check_numbers(file, [target])
    return spec


def _series(file: str, columns: dict[str, Column], spec: TrainingSpec) -> TrainingSpec:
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
    return spec.filled(task="forecast", target=target, inputs=inputs, time_column=time, horizon=1)


def _check_numbers(file: str, columns: Sequence[Column]) -> None:
    for column in columns:
        if column.role != "number" and not column.whole:
            raise InvalidInput(
                "BAD_VALUES",
                f"{column.name!r} in {file} must hold numbers, not {listing(column.examples) or 'blanks'}.",
            )
