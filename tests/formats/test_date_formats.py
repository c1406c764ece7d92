"""Dates that dateutil reads for us, and those that it would misread."""

from datetime import UTC, datetime
from math import isnan

import pytest
from dateutil import parser as dateutil_parser

from netkiln_core.formats.tables.date_formats import DAY_FIRST, looks_like_time, parse_time

pytestmark = pytest.mark.filterwarnings("ignore::dateutil.parser.UnknownTimezoneWarning")


def by_netkiln(text):
    local_s, offset_s = parse_time(text, DAY_FIRST)
    if isnan(local_s):
        return None
    return datetime.fromtimestamp(local_s - (0 if isnan(offset_s) else offset_s), UTC)


def by_dateutil_alone(text):
    try:
        parsed = dateutil_parser.parse(text, default=datetime(2001, 1, 1), dayfirst=True)
    except ValueError:
        return None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        "14 March 2024",
        "Thu, 14 Mar 2024",
        "Mar. 14th, 2024",
        "14-Mar-24",
        "14/Mar/2024",
        "14MAR2024",
        "14th of March 2024",
    ],
)
def test_dates_with_the_name_of_their_month(text):
    assert by_netkiln(text) == datetime(2024, 3, 14, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-03-04", "2024-03-04T00:00Z"),
        ("03/25/2024", None),
        ("2024Q3", "2024-07-01T00:00Z"),
        ("14/03/69", "1969-03-14T00:00Z"),
        ("14-Mar-69", "1969-03-14T00:00Z"),
        ("2024-03-14 13:05 GMT+02:00", "2024-03-14T11:05Z"),
        ("14 March 2024 13:05 EST", None),
        ("2024-03-14 24:00", "2024-03-15T00:00Z"),
        ("2024-03-14 13:05 PM", "2024-03-14T13:05Z"),
    ],
)
def test_times_that_dateutil_alone_would_misread(text, expected):
    expected = expected and datetime.fromisoformat(expected)
    assert by_dateutil_alone(text) != expected
    assert by_netkiln(text) == expected


@pytest.mark.parametrize("text", ["May", "Monday", "3rd", "1.5", "1.2.3", "12:30", "5 m May 2024", "May 2023-24"])
def test_what_dateutil_alone_would_take_for_a_date(text):
    assert by_dateutil_alone(text)
    assert not looks_like_time(text)
