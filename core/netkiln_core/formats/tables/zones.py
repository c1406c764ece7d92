"""Time zones. An instant is seconds since 1970 in UTC, and a local time the same count on a zone's own clock."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from netkiln.errors import InvalidInput
from netkiln.protocol.tensors import Array

_EPOCH = datetime(1970, 1, 1)
_QUARTER_HOUR_S = 900  # Clocks change on the quarter hour, so a zone is only asked once for each.
# Times are clipped to years that `datetime` can hold.
_EARLIEST_S = -6e10
_LATEST_S = 2.5e11
_MAX_CLOCK_CHANGES_TRIED = 50
# Many zones change their clocks at the same instants. These are tried first, so that users see a familiar name.
_WELL_KNOWN = (
    "Europe/Berlin",
    "Europe/London",
    "Europe/Athens",
    "Australia/Sydney",
    "Pacific/Auckland",
    "America/New_York",
    "America/Chicago",
    "America/Denver",
    "America/Los_Angeles",
)


def offset_text(offset_s: float) -> str:
    """Such as +01:00."""
    hours, minutes = divmod(round(abs(offset_s) / 60), 60)
    return f"{'-' if offset_s < 0 else '+'}{hours:02}:{minutes:02}"


@lru_cache(1024)
def zone_named(name: str) -> tzinfo:
    """From an offset such as +01:00, or a name such as Europe/Berlin."""
    try:
        if name.startswith(("+", "-")):
            return timezone(datetime.strptime(name, "%z").utcoffset() or timedelta())
        return UTC if name == "UTC" else ZoneInfo(name)
    except (LookupError, OSError, ValueError):
        raise InvalidInput("BAD_VALUES", f"There is no time zone {name[:80]!r}.") from None


def offsets_at(instants: Array, name: str) -> Array:
    """How many seconds the zone `name` is ahead of UTC at each instant."""
    zone = zone_named(name)
    return _by_quarter_hour(instants, zone, lambda time: time.replace(tzinfo=UTC).astimezone(zone))


def offsets_of_local(local_times: Array, name: str) -> Array:
    """Like `offsets_at`, for local times. One that a clock change repeats is taken to be its first occurrence."""
    zone = zone_named(name)
    return _by_quarter_hour(local_times, zone, lambda time: time.replace(tzinfo=zone))


def has_offsets(instants: Array, offsets_s: Array, name: str) -> bool:
    return bool(np.array_equal(offsets_at(instants, name), offsets_s))


def find_zone(instants: Array, offsets_s: Array) -> str:
    """The one offset that these times have, or else a zone whose clock changes explain them all. Empty if none does."""
    if (offsets_s == offsets_s[0]).all():
        return offset_text(offsets_s[0])
    by_time = np.argsort(instants)
    changes = np.flatnonzero(np.diff(offsets_s[by_time]))[:_MAX_CLOCK_CHANGES_TRIED]
    around_first_change = by_time[changes[0] : changes[0] + 2]
    trials = (around_first_change, by_time[changes], by_time)  # A few rows rule out most zones cheaply.
    for name in _zone_names():
        if all(has_offsets(instants[rows], offsets_s[rows], name) for rows in trials):
            return name
    return ""


def are_repeated_by_clock_changes(local_times: Array) -> bool:
    """Whether some zone's clock shows each of these times twice."""
    times = [_as_datetime(seconds) for seconds in local_times.clip(_EARLIEST_S, _LATEST_S).tolist()]

    def repeats(zone: tzinfo, time: datetime) -> bool:
        return _offset_s(time.replace(tzinfo=zone)) > _offset_s(time.replace(tzinfo=zone, fold=1))

    return any(all(repeats(zone, time) for time in times) for zone in map(zone_named, _zone_names()))


@cache
def _zone_names() -> list[str]:
    return [*_WELL_KNOWN, *sorted(available_timezones() - {"localtime", *_WELL_KNOWN})]


def _as_datetime(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=seconds)


def _offset_s(time: datetime) -> float:
    return (time.utcoffset() or timedelta()).total_seconds()


def _by_quarter_hour(seconds: Array, zone: tzinfo, in_zone: Callable[[datetime], datetime]) -> Array:
    """The offset at each time, which `in_zone` turns from a naive datetime into one in `zone`."""
    if isinstance(zone, timezone):
        return np.full(seconds.shape, zone.utcoffset(None).total_seconds())
    known = np.nan_to_num(seconds).clip(_EARLIEST_S, _LATEST_S)
    quarters, quarter_of_row = np.unique(known // _QUARTER_HOUR_S * _QUARTER_HOUR_S, return_inverse=True)
    return np.array([_offset_s(in_zone(_as_datetime(quarter))) for quarter in quarters.tolist()])[quarter_of_row]
