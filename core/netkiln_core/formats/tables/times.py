"""Dates and times, in their usual spellings."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netkiln.files.splits import words
from netkiln.protocol.tensors import Array
from netkiln_core.formats.tables import zones
from netkiln_core.formats.tables.table import Cells
from netkiln_core.formats.tables.values import is_missing, matches, numbers

DAY_FIRST, MONTH_FIRST = "day_first", "month_first"
_MONTHS = {name: number for number, name in enumerate("jan feb mar apr may jun jul aug sep oct nov dec".split(), 1)}  # noqa: SIM905
_NAME = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?P<utc>z|utc|gmt)?(?P<offset>[+-]\d\d(?::?\d\d)?)?)?"
)
_DAYS = [
    r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
    r"(?P<year>\d{4})[-/](?P<month>\d\d)",
    r"(?P<year>\d{4})[- ]?q(?P<quarter>[1-4])",
    r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<other>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)",
    rf"(?:[a-z]+,? )?(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- ](?P<month>{_NAME}),?[- ](?P<year>\d{{4}}|\d\d)",
    rf"(?:[a-z]+,? )?(?P<month>{_NAME})[- ](?:(?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ])?(?P<year>\d{{4}})",
]
_TIME_NAME = re.compile(r"(.* )?(date|datetime|timestamp)( .*)?|time|day|month|ds")
_PATTERNS = [re.compile(day + _CLOCK) for day in _DAYS]
_MONTH, _LATE_DAY, _YEAR = r"(0?[1-9]|1[0-2])", r"(1[3-9]|2\d|3[01])", r"(\d{4}|\d\d)($|\D)"
_PROOFS = {DAY_FIRST: rf"^{_LATE_DAY}[-/.]{_MONTH}[-/.]{_YEAR}", MONTH_FIRST: rf"^{_MONTH}[-/.]{_LATE_DAY}[-/.]{_YEAR}"}
_UNITS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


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
        if likely and zones.fits(instants, offsets_s, likely):
            return likely
        return zones.find_zone(instants, offsets_s) or "UTC"


def _fields(text: str) -> dict[str, str] | None:
    text = " ".join(text.lower().split()) if len(text) < 60 else ""
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _PATTERNS)), None)
    return {key: value for key, value in match.groupdict().items() if value} if match else None


def looks_like_time(text: str) -> bool:
    return _fields(text) is not None


def count_orders(cells: Cells) -> dict[str, int]:
    """By date order: the cells that are dates only in it, as 25/01/2024 is."""
    return {order: int(matches(cells, pattern).sum()) for order, pattern in _PROOFS.items()}


def is_ambiguous(text: str) -> bool:
    """Whether it is a date in either order, but another one."""
    fields = _fields(text) or {}
    return "first" in fields and not _own_order(fields)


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
        if fields := _fields(text):
            local_s[row], offset_s[row] = _local_s(fields, order or _own_order(fields)), _offset_s(fields)
    offset_s[np.isnan(local_s)] = np.nan
    found = Times(local_s, offset_s, is_unix, np.isnan(local_s) & ~is_missing(distinct))
    return found.of_rows(coded.indices.to_numpy())


def typed_times(column: Any) -> Times:
    """From Arrow's timestamps or dates."""
    column = column if pa.types.is_timestamp(column.type) else pc.cast(column, pa.timestamp("s"))
    ticks = pc.cast(column, pa.int64())
    whole, fraction = np.divmod(ticks.fill_null(0).to_numpy(), per_second := _UNITS_A_SECOND[column.type.unit])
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
        found[row] = _local_s({"year": digits[:4], "month": digits[4:6], "day": digits[6:] or "1"}, "")
    return found, seconds | milliseconds


def _own_order(fields: dict[str, str]) -> str:
    """What a date shows by itself. One with dots, such as 01.02.2024, has the day first wherever it is usual."""
    first, other = int(fields.get("first", 0)), int(fields.get("other", 0))
    if other > 12:
        return MONTH_FIRST
    return DAY_FIRST if first > 12 or first == other or fields["mark"] == "." else ""


def _local_s(fields: dict[str, str], order: str) -> float:
    if "first" in fields:
        if not order:
            return np.nan
        day_key, month_key = ("first", "other") if order == DAY_FIRST else ("other", "first")
        fields = {**fields, "day": fields[day_key], "month": fields[month_key]}
    if "quarter" in fields:
        month = 3 * int(fields["quarter"]) - 2
    else:
        month = _MONTHS.get(fields["month"][:3]) or int(fields["month"])
    year, day = int(fields["year"]), int(fields.get("day", 1))
    if len(fields["year"]) == 2:
        year += 2000 if year < 69 else 1900
    hour, minute = int(fields.get("hour", 0)), int(fields.get("minute", 0))
    if "half" in fields:
        hour = hour % 12 + 12 * (fields["half"] == "pm")
    with suppress(ValueError):
        start = datetime(year, month, day, tzinfo=UTC).timestamp()
        offset_is_absurd = abs(_offset_s(fields)) >= 86_400
        if hour <= 24 and minute < 60 and not offset_is_absurd:
            return start + 3600 * hour + 60 * minute + float(fields.get("second", "0").replace(",", "."))
    return np.nan


def _offset_s(fields: dict[str, str]) -> float:
    if "offset" not in fields:
        return 0 if "utc" in fields else np.nan
    sign, digits = fields["offset"][0], fields["offset"][1:].replace(":", "").ljust(4, "0")
    return (-1 if sign == "-" else 1) * (3600 * int(digits[:2]) + 60 * int(digits[2:]))
