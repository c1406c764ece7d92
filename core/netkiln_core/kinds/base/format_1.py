"""Works out the readings of a table's columns for a manifest of format 1, which stored none.

Format 1 took every time to UTC. It did not keep a decimal mark, so that is left for each file to show.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.tables.booleans import boolean_spellings


def add_readings(manifest: Manifest, number_targets: bool) -> None:
    """For the targets, and for the columns in `manifest.table`."""
    targets = manifest.spec.target
    if number_targets:
        add_numbers(manifest, targets)
    elif manifest.classes and targets:
        _add_truth_spellings(manifest, targets[0], manifest.classes[:])
    for column in manifest.table:
        if column.role == "number":
            add_numbers(manifest, [column.name])
        elif column.role == "date":
            add_date(manifest, column.name, column)
        elif column.role == "category":
            column.has_gaps = "" in column.values
            _add_truth_spellings(manifest, column.name, [value for value in column.values if value])


def add_numbers(manifest: Manifest, names: Iterable[str]) -> None:
    for name in names:
        manifest.readings.add(column=name, role="number")


def add_date(manifest: Manifest, name: str, stored: Any) -> None:
    """`stored` is the message in which format 1 kept the column's `day_first`."""
    reading = manifest.readings.add(column=name, role="date", time_zone="UTC")
    if stored.HasField("day_first"):
        reading.date_order = "day_first" if stored.day_first else "month_first"
        stored.ClearField("day_first")


def _add_truth_spellings(manifest: Manifest, name: str, values: Sequence[str]) -> None:
    """Only if training saw one spelling of true and one of false, since it learnt any others as separate values."""
    spellings = boolean_spellings(list(values))
    if spellings and set(values) <= set(spellings):
        true, false = spellings
        manifest.readings.add(column=name, role="category", true_spelling=true, false_spelling=false)
