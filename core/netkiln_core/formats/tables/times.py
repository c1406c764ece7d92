"""Dates and times, in their usual spellings."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netkiln.files.splits import words
from netkiln.protocol.tensors import Array
from netkiln_core.formats.tables import zones
from netkiln_core.formats.tables.date_formats import DAY_FIRST, MONTH_FIRST, looks_like_time, parse_time
from netkiln_core.formats.tables.table import Cells
from netkiln_core.formats.tables.values import is_missing, matches, numbers

_TIME_NAME = re.compile(r"(.* )?(date|datetime|timestamp)( .*)?|time|day|month|ds")
_MONTH, _LATE_DAY, _YEAR = r"(0?[1-9]|1[0-2])", r"(1[3-9]|2\d|3[01])", r"(\d{4}|\d\d)($|\D)"
_PROOFS = {DAY_FIRST: rf"^{_LATE_DAY}[-/.]{_MONTH}[-/.]{_YEAR}", MONTH_FIRST: rf"^{_MONTH}[-/.]{_LATE_DAY}[-/.]{_YEAR}"}
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class _NumberForm(NamedTuple):
    """Dates written as numbers. The forms' ranges do not overlap, so each cell shows its own."""

    least: float
    most: float


_NUMBER_FORMS = [
    _NumberForm(15_000, 75_000),  # A spreadsheet's count of days.
    _NumberForm(1800_01, 2199_12),  # A year and a month.
    _NumberForm(1800_01_01, 2199_12_31),  # The same, with a day.
    _NumberForm(1e8, 5e9),  # Unix time in seconds.
    _NumberForm(1e11, 5e12),  # Unix time in milliseconds.
]


class Times(NamedTuple):
    local_s: Array
    """Seconds since 1970 on the clock that each is written in. NaN where a cell is missing or bad."""
    offset_s: Array
    """How far that clock is ahead of UTC. NaN where a cell does not say."""
    is_unix: Array
    """Such a time is in UTC, though it shows no offset."""
    bad: Array
    """True where a cell is neither missing nor a date."""
    zone: str = ""
    """Of a typed column that names one."""

    def of_rows(self, rows: Array) -> "Times":
        return Times(self.local_s[rows], self.offset_s[rows], self.is_unix[rows], self.bad[rows], self.zone)

    def instants(self, zone: str) -> Array:
        """A time without an offset is taken to be in `zone`, or else in UTC."""
        unsaid = np.isnan(self.offset_s)
        assumed = zones.offsets_of_local(self.local_s, zone or "UTC") if unsaid.any() else 0
        return np.asarray(self.local_s - np.where(unsaid, assumed, self.offset_s))

    def on_clock_of(self, zone: str) -> Array:
        """A time without an offset stays as it is written, as do all if there is no `zone`."""
        if not zone or (unsaid := np.isnan(self.offset_s)).all():
            return self.local_s
        instants = self.local_s - self.offset_s
        return np.where(unsaid, self.local_s, instants + zones.offsets_at(instants, zone))

    def own_zone(self, likely: str = "") -> str:
        """Empty if no time has an offset, and UTC if no one zone explains their offsets."""
        said = ~np.isnan(self.offset_s)
        if self.zone or not said.any():
            return self.zone
        instants, offsets_s = (self.local_s - self.offset_s)[said], self.offset_s[said]
        if likely and zones.has_offsets(instants, offsets_s, likely):
            return likely
        return zones.find_zone(instants, offsets_s) or "UTC"


def count_date_orders(cells: Cells) -> dict[str, int]:
    """By date order: the cells that are dates only in it, as 25/01/2024 is."""
    return {order: int(matches(cells, pattern).sum()) for order, pattern in _PROOFS.items()}


def times(cells: Cells, order: str) -> Times:
    """Each cell is read by itself. Without an `order`, a date such as 01/02/2024 is bad, and 25/01/2024 is not."""
    coded = pc.dictionary_encode(cells)
    distinct = pc.utf8_normalize(coded.dictionary, "NFKC")
    local_s, offset_s = np.full((2, len(distinct)), np.nan)
    is_unix = np.zeros(len(distinct), bool)
    if (is_number := matches(distinct, r"^\d+([.,]\d+)?([eE]\+?\d+)?$")).any():
        values = numbers(pc.replace_substring(distinct.filter(is_number), ",", "."), ".").values
        local_s[is_number], is_unix[is_number] = _from_numbers(values)
        offset_s[is_unix] = 0
    for row, text in zip(np.flatnonzero(~is_number).tolist(), distinct.filter(~is_number).to_pylist(), strict=True):
        local_s[row], offset_s[row] = parse_time(text, order)
    offset_s[np.isnan(local_s)] = np.nan
    found = Times(local_s, offset_s, is_unix, np.isnan(local_s) & ~is_missing(distinct))
    return found.of_rows(coded.indices.to_numpy())


def typed_times(column: Any) -> Times:
    """From Arrow's timestamps or dates."""
    column = column if pa.types.is_timestamp(column.type) else pc.cast(column, pa.timestamp("s"))
    ticks = pc.cast(column, pa.int64())
    whole, fraction = np.divmod(ticks.fill_null(0).to_numpy(), per_second := _TICKS_PER_SECOND[column.type.unit])
    seconds = np.where(ticks.is_valid().to_numpy(zero_copy_only=False), whole + fraction / per_second, np.nan)
    never, zone = np.zeros(len(column), bool), column.type.tz or ""
    if not zone:
        return Times(seconds, np.full(len(column), np.nan), never, never)
    offset_s = np.where(np.isnan(seconds), np.nan, zones.offsets_at(seconds, zone))
    return Times(seconds + offset_s, offset_s, never, never, zone)


def share_of_times(cells: Cells, name: str) -> float:
    """Among some of the cells that are not missing. Numbers only count in a column that is named as a time."""
    if _TIME_NAME.fullmatch(" ".join(words(name))) and _are_dates_as_numbers(cells):
        return 1
    present = cells.filter(~is_missing(cells))
    sample = present[:: max(1, len(present) // 200)]
    if not matches(sample, r"\d").any():
        return 0
    return float(np.mean([looks_like_time(text) for text in sample.to_pylist()]))


def _are_dates_as_numbers(cells: Cells) -> bool:
    found = numbers(pc.replace_substring(pc.unique(cells), ",", "."), ".")
    values = found.values[~np.isnan(found.values)]
    if found.bad.any() or not len(values):
        return False
    in_one_form = any(form.least <= values.min() <= values.max() <= form.most for form in _NUMBER_FORMS)
    return in_one_form and not np.isnan(_from_numbers(values)[0]).any()


def _from_numbers(values: Array) -> tuple[Array, Array]:
    """Seconds since 1970, and which were Unix times."""
    spreadsheet, months, days, seconds, milliseconds = (
        (values >= form.least) & (values <= form.most) for form in _NUMBER_FORMS
    )
    found = np.full(len(values), np.nan)
    found[spreadsheet] = ((values[spreadsheet] - 25_569) * 86_400).round()  # A spreadsheet's day 25,569 is 1970-01-01.
    found[seconds], found[milliseconds] = values[seconds].round(), (values[milliseconds] / 1000).round(3)
    for row in np.flatnonzero((months | days) & (values == values.round())):
        digits = f"{values[row]:.0f}"
        found[row] = parse_time(f"{digits[:4]}-{digits[4:6]}-{digits[6:] or 1}", "").local_s
    return found, seconds | milliseconds
