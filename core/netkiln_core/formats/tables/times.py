"""Columns of dates and times, which may be text, numbers or Arrow's timestamps."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netkiln.files.splits import words
from netkiln.protocol.tensors import Array
from netkiln_core.formats.tables import zones
from netkiln_core.formats.tables.column_values import ColumnValues
from netkiln_core.formats.tables.date_formats import DAY_FIRST, DAY_S, MONTH_FIRST, looks_like_time, parse_time
from netkiln_core.formats.tables.table import Cells
from netkiln_core.formats.tables.values import as_mask, is_missing, matches, numbers

_TIME_NAME = re.compile(r"(.* )?(date|datetime|timestamp)( .*)?|time|day|month|ds")
_MONTH = r"(0?[1-9]|1[0-2])"
_DAY_ABOVE_12 = r"(1[3-9]|2\d|3[01])"
_YEAR = r"(\d{4}|\d\d)($|\D)"
_FITS_ONLY_ORDER = {
    DAY_FIRST: rf"^{_DAY_ABOVE_12}[-/.]{_MONTH}[-/.]{_YEAR}",
    MONTH_FIRST: rf"^{_MONTH}[-/.]{_DAY_ABOVE_12}[-/.]{_YEAR}",
}
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SAMPLE_CELLS = 200


class _Range(NamedTuple):
    low: float
    high: float

    def contains(self, values: Array) -> Array:
        return (values >= self.low) & (values <= self.high)


# The ways to write a date as one number. Their ranges do not overlap, so a cell's size shows which it uses.
_SPREADSHEET_DAYS = _Range(15_000, 75_000)
_YYYYMM = _Range(1800_01, 2199_12)
_YYYYMMDD = _Range(1800_01_01, 2199_12_31)
_UNIX_SECONDS = _Range(1e8, 5e9)
_UNIX_MILLISECONDS = _Range(1e11, 5e12)
_DATE_RANGES = (_SPREADSHEET_DAYS, _YYYYMM, _YYYYMMDD, _UNIX_SECONDS, _UNIX_MILLISECONDS)
_SPREADSHEET_DAY_OF_1970 = 25_569


class _NumericTimes(NamedTuple):
    local_s: Array
    is_unix: Array


class Times(NamedTuple):
    local_s: Array
    """Seconds since 1970 on the clock that each is written in. NaN where a cell is missing or bad."""
    offset_s: Array
    """How far that clock is ahead of UTC. NaN where a cell does not say."""
    is_unix: Array
    """True where a cell is a Unix time, which is in UTC though it shows no offset."""
    bad: Array
    """True where a cell is neither missing nor a date."""
    zone: str = ""
    """The time zone, if the column is a typed one that names it."""

    def take(self, rows: Array) -> "Times":
        return Times(self.local_s[rows], self.offset_s[rows], self.is_unix[rows], self.bad[rows], self.zone)

    def instants(self, zone: str) -> Array:
        """Seconds since 1970 in UTC. A time without an offset is taken to be in `zone`, or in UTC if that is empty."""
        lacks_offset = np.isnan(self.offset_s)
        assumed_offset_s = zones.offsets_of_local(self.local_s, zone or "UTC") if lacks_offset.any() else 0
        return np.asarray(self.local_s - np.where(lacks_offset, assumed_offset_s, self.offset_s))

    def local_times_in(self, zone: str) -> Array:
        """Local times in `zone`. A time without an offset stays as it is written, as do all if `zone` is empty."""
        lacks_offset = np.isnan(self.offset_s)
        if not zone or lacks_offset.all():
            return self.local_s
        instants = self.local_s - self.offset_s
        return np.where(lacks_offset, self.local_s, instants + zones.offsets_at(instants, zone))

    def infer_zone(self, likely: str = "") -> str:
        """A zone with all these times' offsets: `likely` if it fits, and UTC if none does. Empty without offsets."""
        has_offset = ~np.isnan(self.offset_s)
        if self.zone or not has_offset.any():
            return self.zone
        offsets_s = self.offset_s[has_offset]
        instants = self.local_s[has_offset] - offsets_s
        if likely and zones.has_offsets(instants, offsets_s, likely):
            return likely
        return zones.find_zone(instants, offsets_s) or "UTC"


def count_date_orders(cells: Cells) -> dict[str, int]:
    """By date order: how many cells are dates only in that order, as 25/01/2024 is."""
    return {order: int(matches(cells, pattern).sum()) for order, pattern in _FITS_ONLY_ORDER.items()}


def times(cells: Cells, order: str) -> Times:
    """Each cell is read by itself. Without an `order`, a date such as 01/02/2024 is bad, and 25/01/2024 is not."""
    encoded = pc.dictionary_encode(cells)
    distinct = pc.utf8_normalize(encoded.dictionary, "NFKC")
    local_s = np.full(len(distinct), np.nan)
    offset_s = np.full(len(distinct), np.nan)
    is_unix = np.zeros(len(distinct), bool)

    is_number = matches(distinct, r"^\d+([.,]\d+)?([eE]\+?\d+)?$")
    if is_number.any():
        values = numbers(pc.replace_substring(distinct.filter(is_number), ",", "."), ".").values
        local_s[is_number], is_unix[is_number] = _from_numbers(values)
        offset_s[is_unix] = 0
    text_rows = np.flatnonzero(~is_number).tolist()
    for row, text in zip(text_rows, distinct.filter(~is_number).to_pylist(), strict=True):
        local_s[row], offset_s[row] = parse_time(text, order)

    is_bad = np.isnan(local_s) & ~is_missing(distinct)
    return Times(local_s, offset_s, is_unix, is_bad).take(encoded.indices.to_numpy())


def typed_times(column: Any) -> Times:
    """From Arrow's timestamps or dates."""
    if not pa.types.is_timestamp(column.type):
        column = pc.cast(column, pa.timestamp("s"))
    ticks = pc.cast(column, pa.int64())
    ticks_per_second = _TICKS_PER_SECOND[column.type.unit]
    # A float cannot hold nanoseconds since 1970 exactly, so the whole seconds are split off first.
    whole_s, extra_ticks = np.divmod(ticks.fill_null(0).to_numpy(), ticks_per_second)
    seconds = np.where(as_mask(ticks.is_valid()), whole_s + extra_ticks / ticks_per_second, np.nan)

    all_false = np.zeros(len(column), bool)
    zone = column.type.tz
    if not zone:
        return Times(seconds, np.full(len(column), np.nan), is_unix=all_false, bad=all_false)
    offset_s = np.where(np.isnan(seconds), np.nan, zones.offsets_at(seconds, zone))
    return Times(seconds + offset_s, offset_s, is_unix=all_false, bad=all_false, zone=zone)


def share_of_times(cells: Cells, name: str) -> float:
    """The share of dates in a sample of the cells that have a value. Numbers count only under a name such as date."""
    values = ColumnValues()
    values.add(cells.filter(~is_missing(cells)))
    return share_of_times_in(values, name)


def share_of_times_in(values: ColumnValues, name: str) -> float:
    if _TIME_NAME.fullmatch(" ".join(words(name))) and _are_dates_as_numbers(values):
        return 1
    sample = values.sample(_SAMPLE_CELLS)
    if not matches(sample, r"\d").any():
        return 0
    return float(np.mean([looks_like_time(text) for text in sample.to_pylist()]))


def _are_dates_as_numbers(column: ColumnValues) -> bool:
    has_numbers = False
    fitting_ranges = list(_DATE_RANGES)
    for distinct in column.distinct_by_piece():
        parsed = numbers(pc.replace_substring(distinct, ",", "."), ".")
        values = parsed.values[~np.isnan(parsed.values)]
        fitting_ranges = [date_range for date_range in fitting_ranges if date_range.contains(values).all()]
        if parsed.bad.any() or not fitting_ranges or np.isnan(_from_numbers(values).local_s).any():
            return False
        has_numbers |= len(values) > 0
    return has_numbers


def _from_numbers(values: Array) -> _NumericTimes:
    local_s = np.full(len(values), np.nan)

    is_spreadsheet = _SPREADSHEET_DAYS.contains(values)
    local_s[is_spreadsheet] = ((values[is_spreadsheet] - _SPREADSHEET_DAY_OF_1970) * DAY_S).round()

    is_seconds = _UNIX_SECONDS.contains(values)
    local_s[is_seconds] = values[is_seconds].round()
    is_milliseconds = _UNIX_MILLISECONDS.contains(values)
    local_s[is_milliseconds] = (values[is_milliseconds] / 1000).round(3)

    is_calendar_date = (_YYYYMM.contains(values) | _YYYYMMDD.contains(values)) & (values == values.round())
    for row in np.flatnonzero(is_calendar_date):
        digits = f"{values[row]:.0f}"
        year, month, day = digits[:4], digits[4:6], digits[6:] or "01"
        local_s[row] = parse_time(f"{year}-{month}-{day}", "").local_s
    return _NumericTimes(local_s, is_unix=is_seconds | is_milliseconds)
