"""Dates and times, in their usual spellings, as seconds since 1970. One with an offset is taken to UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow.compute as pc

from netkiln.data.splits import words
from netkiln.data.tables.table import Cells
from netkiln.data.tables.values import Parsed, flags, is_missing, numbers
from netkiln.errors import InvalidInput
from netkiln.tensors import Array

_MONTHS = {name: number for number, name in enumerate("jan feb mar apr may jun jul aug sep oct nov dec".split(), 1)}  # noqa: SIM905
_NAME = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?P<offset>[+-]\d\d(?::?\d\d)?)?)?"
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


def _fields(text: str) -> dict[str, str] | None:
    text = " ".join(text.lower().split()) if len(text) < 60 else ""
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _PATTERNS)), None)
    return {key: value for key, value in match.groupdict().items() if value} if match else None


def looks_like_time(text: str) -> bool:
    return _fields(text) is not None


def times(cells: Cells, what: str, day_first: bool | None = None) -> tuple[Parsed, bool | None]:
    """Also says whether days come before months, if the column shows it. `day_first` is for one that does not."""
    if (plain := _from_numbers(cells)) is not None:
        return Parsed(plain, np.isnan(plain) & ~is_missing(cells)), day_first
    coded = pc.dictionary_encode(pc.utf8_normalize(cells, "NFKC"))
    texts = coded.dictionary.to_pylist()
    found = [_fields(text) for text in texts]
    unclear = [(text, fields) for text, fields in zip(texts, found, strict=True) if fields and "first" in fields]
    if any(int(fields["first"]) > 12 for _, fields in unclear):
        day_first = True
    elif any(int(fields["other"]) > 12 for _, fields in unclear):
        day_first = False
    elif unclear and day_first is None and unclear[0][1]["mark"] == ".":
        day_first = True
    elif day_first is None and (either := [text for text, f in unclear if int(f["first"]) != int(f["other"])]):
        raise InvalidInput(
            "AMBIGUOUS_DATE",
            f"In {what}, {either[0]!r} could have the day or the month first. Write dates as 2024-01-31.",
        )
    seconds = np.array([_seconds(fields, bool(day_first)) if fields else np.nan for fields in found], float)
    values = seconds[coded.indices.to_numpy()]
    return Parsed(values, np.isnan(values) & ~is_missing(cells)), day_first


def _from_numbers(cells: Cells) -> Array | None:
    """20240131 and 202401, a spreadsheet's count of days, or seconds or milliseconds since 1970."""
    values, bad = numbers(cells)
    if bad.any() or np.isnan(values).all():
        return None
    low, high = np.nanmin(values), np.nanmax(values)
    if 18000101 <= low <= high <= 21991231 or 180001 <= low <= high <= 219912:
        spelt = pc.replace_substring_regex(cells, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
        spelt = pc.replace_substring_regex(spelt, r"^(\d{4})(\d\d)$", r"\1-\2")
        fields = map(_fields, spelt.to_pylist())
        seconds = np.array([_seconds(one, False) if one else np.nan for one in fields])
        return seconds if np.array_equal(np.isnan(seconds), np.isnan(values)) else None
    for least, most, origin, unit_s in [(15_000, 75_000, 25_569, 86_400), (1e8, 5e9, 0, 1), (1e11, 5e12, 0, 1e-3)]:
        if least <= low <= high <= most:
            return np.asarray(((values - origin) * unit_s).round(3 if unit_s < 1 else 0))
    return None


def share_of_times(cells: Cells, name: str) -> float:
    """Among some of the cells that are not missing. Numbers only count in a column that is named as a time."""
    if _TIME_NAME.fullmatch(" ".join(words(name))) and _from_numbers(cells) is not None:
        return 1
    present = cells.filter(~is_missing(cells))
    sample = present[:: max(1, len(present) // 200)]
    if not flags(pc.match_substring_regex(sample, r"\d")).any():
        return 0
    return float(np.mean([looks_like_time(text) for text in sample.to_pylist()]))


def _seconds(fields: dict[str, str], day_first: bool) -> float:
    if "first" in fields:
        fields["day"], fields["month"] = [fields["first"], fields["other"]][:: 1 if day_first else -1]
    month = (
        3 * int(fields["quarter"]) - 2
        if "quarter" in fields
        else _MONTHS.get(fields["month"][:3]) or int(fields["month"])
    )
    year, day, hour, minute = (int(fields.get(key, key == "day")) for key in ("year", "day", "hour", "minute"))
    year += 0 if len(fields["year"]) == 4 else 2000 if year < 69 else 1900
    hour = hour % 12 + 12 * (fields["half"] == "pm") if "half" in fields else hour
    offset = fields.get("offset", "+00").replace(":", "").ljust(5, "0")
    ahead_s = int(offset[0] + "1") * (3600 * int(offset[1:3]) + 60 * int(offset[3:]))
    with suppress(ValueError):
        start = datetime(year, month, day, tzinfo=UTC).timestamp()
        if hour <= 24 and minute < 60:
            return start + 3600 * hour + 60 * minute + float(fields.get("second", "0").replace(",", ".")) - ahead_s
    return np.nan
