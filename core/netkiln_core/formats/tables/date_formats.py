"""Reads one date, with or without a time of day, from text.

dateutil reads the many ways to write a date with its month's name. It would misread some dates in digits and some times
of day, so those have exact patterns here. tests/formats/test_date_formats.py shows each case.
"""

import re
from datetime import datetime
from functools import lru_cache
from math import isnan, nan
from typing import NamedTuple

from dateutil import parser as dateutil_parser

DAY_FIRST = "day_first"
MONTH_FIRST = "month_first"
DAY_S = 86_400
_EPOCH = datetime(1970, 1, 1)
_MAX_CHARACTERS = 60

_YEAR_FIRST = re.compile(r"\d{4}(?:(?P<separator>[-/.])\d\d?(?P=separator)\d\d?|[-/]\d\d)")
_YEAR_LAST = re.compile(r"(?P<first>\d\d?)(?P<separator>[-/.])(?P<second>\d\d?)(?P=separator)(?P<year>\d{4}|\d\d)")
_QUARTER = re.compile(r"(?P<year>\d{4})[- ]?q(?P<quarter>[1-4])")  # dateutil knows no quarters.
_DAY_MONTH_SHORT_YEAR = re.compile(r"(?P<day_and_month>.*\d.*[- ][a-z]+[.,]*[- ])(?P<year>\d\d)")
_WORDS = dateutil_parser.parserinfo()

# dateutil turns the sign of GMT+02:00 round, drops a zone such as EST, and refuses 24:00 and 13:05 PM.
_TIME_OF_DAY = re.compile(
    r"(?:t|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<am_or_pm>[ap]m)?"
    r" ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<offset_hours>\d\d)(?::?(?P<offset_minutes>\d\d))?)?$"
)


class ParsedTime(NamedTuple):
    local_s: float
    """Seconds since 1970 on the clock that the text is written in. NaN if it is not a date."""
    offset_s: float
    """How far that clock is ahead of UTC. NaN if the text does not say."""


_NOT_A_TIME = ParsedTime(nan, nan)


def parse_time(text: str, order: str) -> ParsedTime:
    """`order` is DAY_FIRST or MONTH_FIRST. If it is empty, 25/01/2024 is still a date, but 01/02/2024 is not."""
    date, time_of_day = _split(text)
    midnight_s = _midnight_s(date, order)
    if isnan(midnight_s) or time_of_day is None:
        return ParsedTime(midnight_s, nan)

    hour = int(time_of_day["hour"])
    if time_of_day["am_or_pm"]:
        hour = hour % 12 + (12 if time_of_day["am_or_pm"] == "pm" else 0)
    minute = int(time_of_day["minute"])
    second = float((time_of_day["second"] or "0").replace(",", "."))
    offset_s = _offset_s(time_of_day)
    if hour > 24 or minute >= 60 or abs(offset_s) >= DAY_S:
        return _NOT_A_TIME
    return ParsedTime(midnight_s + 3600 * hour + 60 * minute + second, offset_s)


def looks_like_time(text: str) -> bool:
    """Whether it is written as a date. One in digits may still be ambiguous, or not exist, as 2024-02-30."""
    date, _ = _split(text)
    return bool(_YEAR_FIRST.fullmatch(date) or _YEAR_LAST.fullmatch(date)) or not isnan(_midnight_s(date, ""))


def is_ambiguous(text: str) -> bool:
    """Whether it is one date with the day first, and another with the month first."""
    date, _ = _split(text)
    year_last = _YEAR_LAST.fullmatch(date)
    return year_last is not None and not _evident_order(year_last)


def _split(text: str) -> tuple[str, re.Match[str] | None]:
    """The date in lower case, and the time of day if there is one."""
    if len(text) >= _MAX_CHARACTERS:
        return "", None
    text = " ".join(text.lower().split())
    time_of_day = _TIME_OF_DAY.search(text)
    return (text[: time_of_day.start()] if time_of_day else text), time_of_day


@lru_cache(1 << 14)  # The timestamps of a large file fall on few days.
def _midnight_s(date: str, order: str) -> float:
    try:
        return (_parse_date(date, order) - _EPOCH).total_seconds()
    except (ValueError, OverflowError):
        return nan


def _parse_date(date: str, order: str) -> datetime:
    # Told that the day is first, dateutil would still accept 03/25/2024, and would read 2024-03-04 as 3 April.
    if year_first := _YEAR_FIRST.fullmatch(date):
        year, month, *day = map(int, re.split("[-/.]", year_first[0]))
        return datetime(year, month, day[0] if day else 1)
    if year_last := _YEAR_LAST.fullmatch(date):
        year = _full_year(year_last["year"])
        first, second = int(year_last["first"]), int(year_last["second"])
        order = order or _evident_order(year_last)
        if order == DAY_FIRST:
            return datetime(year, month=second, day=first)
        if order == MONTH_FIRST:
            return datetime(year, month=first, day=second)
        raise ValueError("The day or the month could be first.")
    if quarter := _QUARTER.fullmatch(date):
        return datetime(int(quarter["year"]), 3 * int(quarter["quarter"]) - 2, 1)
    return _parse_date_in_words(date)


def _parse_date_in_words(date: str) -> datetime:
    if short_year := _DAY_MONTH_SHORT_YEAR.fullmatch(date):
        date = short_year["day_and_month"] + str(_full_year(short_year["year"]))

    # dateutil fills in whatever is left out, and so finds a date in "May", "3rd" or "1.5".
    year = re.search(r"(?<!\d)\d{4}$", date)
    if not year or ":" in date or not any(map(_WORDS.month, re.findall("[a-z]+", date))):
        raise ValueError("It needs a month, a year at its end, and no time of day that is left unread.")
    first_of_month = datetime(1, 1, 1)
    parsed = dateutil_parser.parse(date, default=first_of_month, ignoretz=True)
    if parsed.year != int(year[0]) or parsed.time() != first_of_month.time():
        raise ValueError("One of its numbers was taken for a time of day.")
    return parsed


def _full_year(digits: str) -> int:
    """By POSIX's rule. dateutil's rule moves with the current year, so a model's answers would change over time."""
    year = int(digits)
    if len(digits) == 4:
        return year
    return 2000 + year if year < 69 else 1900 + year


def _evident_order(year_last: re.Match[str]) -> str:
    """The order that a date shows by itself, or else nothing. Where dates have dots, the day is first."""
    first, second = int(year_last["first"]), int(year_last["second"])
    if second > 12:
        return MONTH_FIRST
    if first > 12 or first == second or year_last["separator"] == ".":
        return DAY_FIRST
    return ""


def _offset_s(time_of_day: re.Match[str]) -> float:
    if not time_of_day["sign"]:
        return 0 if time_of_day["utc"] else nan
    offset_s = 3600 * int(time_of_day["offset_hours"]) + 60 * int(time_of_day["offset_minutes"] or 0)
    return -offset_s if time_of_day["sign"] == "-" else offset_s
