"""How each column writes its values: learnt in training, and the default for all that the model is given later.

Only a whole file can prove that it follows another convention, and only if none of its cells follows training's.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace

import pyarrow.compute as pc

from netkiln.errors import InvalidInput, listing
from netkiln.v1.models_pb2 import ColumnReading
from netkiln_core.formats.column_names import plain_name
from netkiln_core.formats.findings import Findings
from netkiln_core.formats.tables.date_formats import DAY_FIRST, is_ambiguous
from netkiln_core.formats.tables.parsing import flagged_cells, read_times
from netkiln_core.formats.tables.table import Table, cells, text_part
from netkiln_core.formats.tables.times import count_date_orders
from netkiln_core.formats.tables.truth import FALSE, TRUE, truth_spellings
from netkiln_core.formats.tables.values import (
    DECIMAL_MARKS,
    count_decimal_marks,
    is_missing,
    not_numbers,
    other_decimal_mark,
    starts_with_proof,
)

# By role, the field of a reading that cells can prove.
_CONVENTIONS = {"number": "decimal_mark", "date": "date_order"}
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 5000, 100


class Evidence:
    """What the cells of one file prove. It may be gathered a block at a time."""

    def __init__(self, complete: bool = False) -> None:
        """Unless it must be `complete`, it stops looking at columns once a cell has proved training's convention."""
        self._complete = complete
        self.has_text = False
        """Whether any of the columns has cells that need parsing."""
        self._name, self._default_decimal_mark = "", "."
        self._readings: dict[str, ColumnReading] = {}
        self._proofs: dict[str, Counter[str]] = {}
        self._settled: set[tuple[str, str]] = set()
        self._unclear_marks: dict[str, set[str]] = {}

    def add(self, table: Table) -> None:
        self._name, self._default_decimal_mark = table.name, table.default_decimal_mark
        for name, reading in table.readings.items():
            if reading.role not in _CONVENTIONS:
                continue
            self._readings[name] = reading
            proofs, group = self._proofs.setdefault(name, Counter()), (reading.role, expected := _convention(reading))
            if group in self._settled or (text := text_part(table.column(name))) is None:
                continue
            self.has_text = True
            if not self._complete and expected in DECIMAL_MARKS and starts_with_proof(text, expected):
                proofs[expected] += 1
            elif reading.role == "date":
                proofs += count_date_orders(text)
            else:
                counts = count_decimal_marks(text)
                proofs += counts.proofs
                self._unclear_marks.setdefault(name, set()).update(counts.unclear)
            if proofs[expected] and not self._complete:
                self._settled.add(group)

    def is_settled(self) -> bool:
        """Whether no further cell could change how the file is read."""
        return self._settled >= self._groups().keys()

    def for_prediction(self, findings: Findings) -> list[ColumnReading]:
        """The readings that differ from training's."""
        changed = []
        for (role, expected), names in self._groups().items():
            if not expected:
                changed += [self._filled_in(name, _only_one(self._proven([name])), findings) for name in names]
            elif (proven := _only_one(self._proven(names))) not in ("", expected):
                changed += [_with_convention(self._readings[name], proven) for name in names]
                proving = [name for name in names if self._proofs[name]]
                findings.add(f"OTHER_{_CONVENTIONS[role].upper()}", _switch_message(self._name, proving, proven))
        return changed

    def for_training(self, file_mark: str, findings: Findings) -> list[ColumnReading]:
        """A column follows most of its own cells. If they prove nothing, it keeps any convention that it has.

        `file_mark` is the decimal mark that the whole file shows, unused columns included.
        """
        found = []
        for name, reading in self._readings.items():
            commonest = [convention for convention, _ in self._proofs[name].most_common(1)]
            fallback = _convention(reading) or (file_mark if reading.role == "number" else "")
            found.append(self._filled_in(name, next(iter(commonest), fallback), findings))
        return found

    def _groups(self) -> dict[tuple[str, str], list[str]]:
        """The columns, by their role and the convention that is expected of them."""
        groups: dict[tuple[str, str], list[str]] = {}
        for name, reading in self._readings.items():
            groups.setdefault((reading.role, _convention(reading)), []).append(name)
        return groups

    def _proven(self, names: Iterable[str]) -> set[str]:
        return {convention for name in names for convention in self._proofs[name]}

    def _filled_in(self, name: str, convention: str, findings: Findings) -> ColumnReading:
        """Without a `convention` of its own, a column follows the file's other columns, or else its separator."""
        reading = self._readings[name]
        if not convention and (reading.role == "date" or self._unclear_marks.get(name)):
            alike = (other for other, one in self._readings.items() if one.role == reading.role)
            convention = _only_one(self._proven(alike))
        if not convention and (unclear := self._unclear_marks.get(name)):
            convention = self._default_decimal_mark
            if other_decimal_mark(convention) in unclear:
                findings.add(
                    "DECIMAL_MARK_GUESSED",
                    f"Nothing in {self._name} shows whether {other_decimal_mark(convention)!r} in {name!r} parts "
                    "thousands or decimals. It was taken to part thousands. If that is wrong, give one number a fourth "
                    "decimal.",
                )
        return _with_convention(reading, convention)


def _only_one(conventions: set[str]) -> str:
    """Empty if there are none, or several."""
    return next(iter(conventions)) if len(conventions) == 1 else ""


def _convention(reading: ColumnReading) -> str:
    return str(getattr(reading, _CONVENTIONS[reading.role]))


def _with_convention(reading: ColumnReading, convention: str) -> ColumnReading:
    changed = deepcopy(reading)
    setattr(changed, _CONVENTIONS[reading.role], convention)
    return changed


def _switch_message(file: str, columns: list[str], convention: str) -> str:
    how = {
        ".": "'.' as the decimal mark",
        ",": "',' as the decimal mark",
        DAY_FIRST: "the day first",
    }.get(convention, "the month first")
    return f"{file} has {how} in {listing(columns)}, unlike the training data. The whole file was read that way."


def with_readings(table: Table, readings: Iterable[ColumnReading]) -> Table:
    return replace(table, readings={**table.readings, **{reading.column: reading for reading in readings}})


def by_own_conventions(table: Table) -> Table:
    """For a whole table that has training's readings."""
    if table.as_rows:
        return table
    (evidence := Evidence()).add(table)
    return with_readings(table, evidence.for_prediction(table.findings))


def learn_readings(table: Table, roles: Mapping[str, str], earlier: Iterable[ColumnReading] = ()) -> Table:
    """Gives a training table readings for the columns in `roles`. `earlier` are those of a version to start from."""
    before = {plain_name(reading.column): reading for reading in earlier}
    readings = {}
    for name, role in roles.items():
        readings[name] = reading = deepcopy(before.get(plain_name(name))) or _first_reading(table, name, role)
        reading.column, reading.role = name, role
    (evidence := Evidence(complete=True)).add(with_readings(table, readings.values()))
    file_mark = evident_decimal_mark(table) if "number" in roles.values() else ""
    readings |= {reading.column: reading for reading in evidence.for_training(file_mark, table.findings)}
    for reading in readings.values():
        if reading.role == "number" and not reading.decimal_mark:
            reading.decimal_mark = "."
    table = with_readings(table, readings.values())
    for name in (name for name, role in roles.items() if role == "date"):
        times = read_times(table, name).times
        _refuse_ambiguous_dates(table, name, flagged_cells(table, name, times.bad).values())
        if plain_name(name) not in before:
            readings[name].time_zone = times.own_zone()
    return table


def evident_decimal_mark(table: Table) -> str:
    """The decimal mark that the start of a table proves, in any of its columns of numbers. Empty if it proves none."""
    proven = set()
    for column in table.columns[:_SAMPLE_COLUMNS]:
        text = text_part(column[:_SAMPLE_ROWS])
        if text is not None and not not_numbers(text).any():
            proven |= {mark for mark, count in count_decimal_marks(text).proofs.items() if count}
    return _only_one(proven)


def _first_reading(table: Table, name: str, role: str) -> ColumnReading:
    """With the commonest spellings of true and false, if the column holds nothing else."""
    start = cells(table.column(name)[:100])
    if role == "date" or not {text.lower() for text in start.filter(~is_missing(start)).to_pylist()} <= TRUE | FALSE:
        return ColumnReading()
    counted = pc.value_counts(table[name].filter(~is_missing(table[name])))
    commonest_first = counted.field("values").take(pc.array_sort_indices(counted.field("counts"), "descending"))
    if not (spellings := truth_spellings(commonest_first.to_pylist())):
        return ColumnReading()
    true, false = ("1", "0") if role == "number" else spellings
    return ColumnReading(true_spelling=true, false_spelling=false)


def _refuse_ambiguous_dates(table: Table, name: str, bad: Iterable[str]) -> None:
    if not table.reading(name).date_order and (text := next(filter(is_ambiguous, bad), None)):
        raise InvalidInput(
            "AMBIGUOUS_DATE",
            f"In {name!r} of {table.name}, {text!r} could have the day or the month first. Write dates as 2024-01-31.",
        )
