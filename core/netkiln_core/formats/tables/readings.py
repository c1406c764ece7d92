"""How each column writes its values, such as its decimal mark or its date order. These are called its conventions.

Training learns them and stores them as a `ColumnReading`, by which all later data is read. A cell *proves* a convention
if it can only be read with that one, as 2,5 and 25/01/2024 can. Only a whole file can override what training learnt,
and only if none of its cells proves training's convention.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import pyarrow.compute as pc

from netkiln.errors import InvalidInput, quoted_list
from netkiln.v1.models_pb2 import ColumnReading
from netkiln_core.formats.column_names import normalised_name
from netkiln_core.formats.findings import Findings
from netkiln_core.formats.tables.booleans import FALSE, TRUE, boolean_spellings
from netkiln_core.formats.tables.date_formats import DAY_FIRST, MONTH_FIRST, is_ambiguous
from netkiln_core.formats.tables.parsing import flagged_cells, read_times
from netkiln_core.formats.tables.table import Table, cells, text_part
from netkiln_core.formats.tables.times import count_date_orders
from netkiln_core.formats.tables.values import (
    DECIMAL_MARKS,
    count_decimal_marks,
    is_missing,
    not_numbers,
    other_decimal_mark,
    starts_with_proof,
)

# By role, the field of a ColumnReading that holds its convention.
_CONVENTION_FIELDS = {"number": "decimal_mark", "date": "date_order"}
_CONVENTION_DESCRIPTIONS = {
    ".": "'.' as the decimal mark",
    ",": "',' as the decimal mark",
    DAY_FIRST: "the day first",
    MONTH_FIRST: "the month first",
}
_SAMPLE_ROWS = 5000
_SAMPLE_COLUMNS = 100


class _ColumnGroup(NamedTuple):
    """Columns that training read alike. A file switches all of them to another convention, or none."""

    role: str
    expected: str
    """Training's convention. Empty if the training data showed none."""


class ConventionEvidence:
    """Which conventions the cells of one file prove. It may be gathered a block at a time."""

    def __init__(self, complete: bool = False) -> None:
        """Unless `complete`, it stops reading a group of columns once a cell has proved training's convention."""
        self._complete = complete
        self.has_text = False
        """Whether any of the columns has cells that need parsing."""
        self._file_name = ""
        self._default_decimal_mark = "."
        self._readings: dict[str, ColumnReading] = {}
        self._proofs: dict[str, Counter[str]] = {}
        """By column, and then by convention: how many cells prove it."""
        self._settled_groups: set[_ColumnGroup] = set()
        self._unclear_marks: dict[str, set[str]] = {}
        """By column: the marks in cells such as 3.125, which could separate either thousands or decimals."""

    def add(self, table: Table) -> None:
        self._file_name = table.name
        self._default_decimal_mark = table.default_decimal_mark
        for name, reading in table.readings.items():
            if reading.role not in _CONVENTION_FIELDS:
                continue
            self._readings[name] = reading
            proofs = self._proofs.setdefault(name, Counter())
            group = _ColumnGroup(reading.role, _convention(reading))
            if group in self._settled_groups:
                continue
            text = text_part(table.column(name))
            if text is None:
                continue

            self.has_text = True
            if not self._complete and group.expected in DECIMAL_MARKS and starts_with_proof(text, group.expected):
                proofs[group.expected] += 1
            elif reading.role == "date":
                proofs += count_date_orders(text)
            else:
                counts = count_decimal_marks(text)
                proofs += counts.proofs
                self._unclear_marks.setdefault(name, set()).update(counts.unclear)
            if proofs[group.expected] and not self._complete:
                self._settled_groups.add(group)

    def is_settled(self) -> bool:
        """Whether no further cell could change how the file is read."""
        return self._settled_groups.issuperset(self._columns_by_group())

    def for_prediction(self, findings: Findings) -> list[ColumnReading]:
        """The readings that differ from training's."""
        changed = []
        for group, names in self._columns_by_group().items():
            if not group.expected:
                changed += [self._reading_with(name, self._proven_by([name]), findings) for name in names]
                continue
            proven = self._proven_by(names)
            if proven and proven != group.expected:
                changed += [_with_convention(self._readings[name], proven) for name in names]
                proving_columns = [name for name in names if self._proofs[name]]
                findings.add(
                    f"OTHER_{_CONVENTION_FIELDS[group.role].upper()}",
                    f"{self._file_name} has {_CONVENTION_DESCRIPTIONS[proven]} in {quoted_list(proving_columns)}, "
                    "unlike the training data. The whole file was read that way.",
                )
        return changed

    def for_training(self, file_mark: str, findings: Findings) -> list[ColumnReading]:
        """A column takes the convention that most of its cells prove. If they prove none, it keeps any that it has.

        `file_mark` is the decimal mark that the whole file shows, unused columns included.
        """
        readings = []
        for name, reading in self._readings.items():
            if self._proofs[name]:
                [(convention, _)] = self._proofs[name].most_common(1)
            else:
                convention = _convention(reading)
            if not convention and reading.role == "number":
                convention = file_mark
            readings.append(self._reading_with(name, convention, findings))
        return readings

    def _columns_by_group(self) -> dict[_ColumnGroup, list[str]]:
        groups: dict[_ColumnGroup, list[str]] = {}
        for name, reading in self._readings.items():
            groups.setdefault(_ColumnGroup(reading.role, _convention(reading)), []).append(name)
        return groups

    def _proven_by(self, names: Iterable[str]) -> str:
        """The convention that these columns prove. Empty if they prove none, or both."""
        return _only_one({convention for name in names for convention in self._proofs[name]})

    def _reading_with(self, name: str, convention: str, findings: Findings) -> ColumnReading:
        """If `convention` is empty, the column follows the file's other columns, or else the default decimal mark."""
        reading = self._readings[name]
        unclear_marks = self._unclear_marks.get(name)
        if not convention and (reading.role == "date" or unclear_marks):
            same_role = [column for column, other in self._readings.items() if other.role == reading.role]
            convention = self._proven_by(same_role)
        if not convention and unclear_marks:
            convention = self._default_decimal_mark
            thousands_mark = other_decimal_mark(convention)
            if thousands_mark in unclear_marks:
                findings.add(
                    "DECIMAL_MARK_GUESSED",
                    f"Nothing in {self._file_name} shows whether {thousands_mark!r} in {name!r} parts thousands or "
                    "decimals. It was taken to part thousands. If that is wrong, give one number a fourth decimal.",
                )
        return _with_convention(reading, convention)


def _only_one(conventions: set[str]) -> str:
    """The set's only member. Empty if it has none, or several."""
    return next(iter(conventions)) if len(conventions) == 1 else ""


def _convention(reading: ColumnReading) -> str:
    return str(getattr(reading, _CONVENTION_FIELDS[reading.role]))


def _with_convention(reading: ColumnReading, convention: str) -> ColumnReading:
    changed = deepcopy(reading)
    setattr(changed, _CONVENTION_FIELDS[reading.role], convention)
    return changed


def with_readings(table: Table, readings: Iterable[ColumnReading]) -> Table:
    return replace(table, readings={**table.readings, **{reading.column: reading for reading in readings}})


def with_file_conventions(table: Table) -> Table:
    """Replaces training's readings, which `table` has, wherever the whole table proves other conventions."""
    if table.as_rows:
        return table
    evidence = ConventionEvidence()
    evidence.add(table)
    return with_readings(table, evidence.for_prediction(table.findings))


def learn_readings(table: Table, roles: Mapping[str, str], earlier: Iterable[ColumnReading] = ()) -> Table:
    """Gives a training table readings for the columns in `roles`. `earlier` are those of a version to start from."""
    earlier_by_name = {normalised_name(reading.column): reading for reading in earlier}
    readings = {}
    for name, role in roles.items():
        inherited = earlier_by_name.get(normalised_name(name))
        reading = _new_reading(table, name, role) if inherited is None else deepcopy(inherited)
        reading.column = name
        reading.role = role
        readings[name] = reading

    evidence = ConventionEvidence(complete=True)
    evidence.add(with_readings(table, readings.values()))
    file_mark = evident_decimal_mark(table) if "number" in roles.values() else ""
    for reading in evidence.for_training(file_mark, table.findings):
        if reading.role == "number" and not reading.decimal_mark:
            reading.decimal_mark = "."
        readings[reading.column] = reading
    table = with_readings(table, readings.values())

    date_columns = [name for name, role in roles.items() if role == "date"]
    for name in date_columns:
        times = read_times(table, name).times
        _refuse_ambiguous_dates(table, name, flagged_cells(table, name, times.bad).values())
        if normalised_name(name) not in earlier_by_name:
            table.readings[name].time_zone = times.infer_zone()
    return table


def evident_decimal_mark(table: Table) -> str:
    """The decimal mark that the start of a table proves, in any of its columns of numbers. Empty if it proves none."""
    proven = set()
    for column in table.columns[:_SAMPLE_COLUMNS]:
        text = text_part(column[:_SAMPLE_ROWS])
        if text is not None and not not_numbers(text).any():
            proven |= {mark for mark, count in count_decimal_marks(text).proofs.items() if count}
    return _only_one(proven)


def _new_reading(table: Table, name: str, role: str) -> ColumnReading:
    """It has the commonest spellings of true and false if the column holds nothing else, and is otherwise empty."""
    first_cells = cells(table.column(name)[:100])  # These rule out most columns without counting all their values.
    first_values = {text.lower() for text in first_cells.filter(~is_missing(first_cells)).to_pylist()}
    if role == "date" or not first_values <= TRUE | FALSE:
        return ColumnReading()
    counted = pc.value_counts(table[name].filter(~is_missing(table[name])))
    commonest_first = counted.field("values").take(pc.array_sort_indices(counted.field("counts"), "descending"))
    spellings = boolean_spellings(commonest_first.to_pylist())
    if not spellings:
        return ColumnReading()
    true, false = ("1", "0") if role == "number" else spellings
    return ColumnReading(true_spelling=true, false_spelling=false)


def _refuse_ambiguous_dates(table: Table, name: str, bad_cells: Iterable[str]) -> None:
    if table.reading(name).date_order:
        return
    for text in bad_cells:
        if is_ambiguous(text):
            raise InvalidInput(
                "AMBIGUOUS_DATE",
                f"In {name!r} of {table.name}, {text!r} could have the day or the month first. Write dates as "
                "2024-01-31.",
            )
