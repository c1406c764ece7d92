"""Opening days and hours: the steps of a week at which a series has values.

A grid step counts every step from the grid's origin, and an open step only those that the calendar keeps.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Calendar as StoredCalendar

# A step of the week counts as closed if it has a value at most this often, relative to the median step...
_RARE_SHARE = 0.1
# ...and if gaps at random would leave some step of some series so empty with at most this probability.
_SIGNIFICANCE = 0.05


class Calendar:
    def __init__(self, open_steps: str = "1") -> None:
        """`open_steps` has "1" or "0" for each step of the week."""
        self._is_open = np.array(list(open_steps)) == "1"
        self._open_places = np.flatnonzero(self._is_open)
        self._open_count_before = np.cumsum(self._is_open) - self._is_open

    def is_open(self, grid_steps: Array) -> Array:
        return np.asarray(self._is_open[grid_steps % len(self._is_open)])

    def open_steps(self, grid_steps: Array) -> Array:
        weeks, places = np.divmod(grid_steps, len(self._is_open))
        return np.asarray(weeks * len(self._open_places) + self._open_count_before[places])

    def grid_steps(self, open_steps: Array) -> Array:
        weeks, places = np.divmod(open_steps, len(self._open_places))
        return np.asarray(weeks * len(self._is_open) + self._open_places[places])


_cached_calendar = lru_cache(256)(Calendar)


class Calendars:
    """Each series' calendar by its name. A series that training never saw gets the usual one."""

    def __init__(self, stored: Sequence[StoredCalendar]) -> None:
        self._usual = stored[0].open_steps if stored else "1"
        self._own = {name: calendar.open_steps for calendar in stored for name in calendar.series}

    def __getitem__(self, name: str) -> Calendar:
        return _cached_calendar(self._own.get(name, self._usual))


class _Tally(NamedTuple):
    """Two counts for each step of the week."""

    with_value: Array
    occurrences: Array
    """How often the step falls between a series' first and last value."""


def find_calendars(series: Mapping[str, Array], steps_a_day: int) -> list[StoredCalendar]:
    """The usual calendar, and then any that some series keep instead. There are none if every step is open.

    `series` has, for each name, the grid steps at which it has a value, counted from a Monday.
    """
    week = 7 * steps_a_day
    usually_closed = _usually_closed(list(series.values()), week)
    series_by_calendar: dict[str, list[str]] = {_as_text(usually_closed): []}
    if len(series) > 1:
        for name, steps in series.items():
            tally = _tally(steps, week)
            closed = _closed(tally, np.ptp(steps) + 1, _SIGNIFICANCE / len(series))
            closed |= usually_closed & (tally.with_value <= _RARE_SHARE * tally.occurrences)
            closed &= ~_lately_open(steps, week)
            if not closed.all() and (closed != usually_closed).any():
                series_by_calendar.setdefault(_as_text(closed), []).append(name)
    if len(series_by_calendar) == 1 and not usually_closed.any():
        return []
    return [StoredCalendar(open_steps=open_steps, series=names) for open_steps, names in series_by_calendar.items()]


def _usually_closed(all_series: Sequence[Array], week: int) -> Array:
    """Judged from all the series together."""
    total = _Tally(np.zeros(week, np.int64), np.zeros(week, np.int64))
    for steps in all_series:
        own = _tally(steps, week)
        total = _Tally(total.with_value + own.with_value, total.occurrences + own.occurrences)
    span = max(map(np.max, all_series)) - min(map(np.min, all_series)) + 1
    lately_open_in_all = np.all([_lately_open(steps, week) for steps in all_series], axis=0)
    return np.asarray(_closed(total, span, _SIGNIFICANCE) & ~lately_open_in_all)


def _as_text(closed: Array) -> str:
    return "".join(np.where(closed, "0", "1"))


def _tally(steps: Array, week: int) -> _Tally:
    places = np.arange(week)
    occurrences = (steps.max() - places) // week - (steps.min() - 1 - places) // week
    return _Tally(np.bincount(np.unique(steps) % week, minlength=week), occurrences)


def _lately_open(steps: Array, week: int) -> Array:
    """The steps of the week that have a value in both of the last two weeks, as after a change of opening hours."""
    latest = np.unique(steps[steps > steps.max() - 2 * week])
    return np.asarray(np.bincount(latest % week, minlength=week) == 2)


def _closed(tally: _Tally, span: int, significance: float) -> Array:
    """A flag for each step of the week. `span` is the number of grid steps that the data covers."""
    week = len(tally.with_value)
    steps_a_day = week // 7
    closed = np.zeros(week, bool)
    # The hours of all days are judged together first, which takes less data than judging each day's.
    if steps_a_day > 1 and span >= 2 * steps_a_day:
        by_time_of_day = _Tally(*(counts.reshape(7, steps_a_day).sum(axis=0) for counts in tally))
        closed = np.tile(_too_empty(by_time_of_day, significance), 7)
    if span >= 2 * week:
        undecided = ~closed
        closed[undecided] = _too_empty(_Tally(*(counts[undecided] for counts in tally)), significance)
    return closed


def _too_empty(tally: _Tally, significance: float) -> Array:
    with_value, occurrences = tally
    shares = with_value / occurrences.clip(1)
    is_rare = shares <= _RARE_SHARE * np.median(shares[shares > 0])
    usual_share = (with_value[~is_rare].sum() + 1) / (occurrences[~is_rare].sum() + 2)
    # Chernoff's bound on the probability of so few values, if each came with the usual probability.
    shares = shares.clip(1e-12, 1 - 1e-12)
    divergence = shares * np.log(shares / usual_share) + (1 - shares) * np.log((1 - shares) / (1 - usual_share))
    probability_for_any_step = np.exp(-occurrences * divergence) * len(with_value)
    return np.asarray(is_rare & (probability_for_any_step < significance))
