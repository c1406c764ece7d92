"""Opening days and hours: the steps of a week at which a series has values.

A grid step counts every step from the grid's origin, and an open step only those that the calendar keeps.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Calendar as StoredCalendar

# A step of the week is closed if it has a value this rarely, beside the usual step...
_RARE = 0.1
# ...and if gaps at random would be this unlikely to leave any step of any series so empty.
_BY_CHANCE = 0.05


class Calendar:
    def __init__(self, open_steps: str = "1") -> None:
        self._is_open = np.array(list(open_steps)) == "1"
        self._open = np.flatnonzero(self._is_open)
        self._open_before = np.cumsum(self._is_open) - self._is_open

    def is_open(self, grid_steps: Array) -> Array:
        return np.asarray(self._is_open[grid_steps % len(self._is_open)])

    def open_steps(self, grid_steps: Array) -> Array:
        weeks, places = np.divmod(grid_steps, len(self._is_open))
        return np.asarray(weeks * len(self._open) + self._open_before[places])

    def grid_steps(self, open_steps: Array) -> Array:
        weeks, places = np.divmod(open_steps, len(self._open))
        return np.asarray(weeks * len(self._is_open) + self._open[places])


_calendar = lru_cache(256)(Calendar)


class Calendars:
    """By series. One that training never saw gets the usual calendar."""

    def __init__(self, stored: Sequence[StoredCalendar]) -> None:
        self._usual = stored[0].open_steps if stored else "1"
        self._own = {name: calendar.open_steps for calendar in stored for name in calendar.series}

    def __getitem__(self, name: str) -> Calendar:
        return _calendar(self._own.get(name, self._usual))


def find_calendars(series: Mapping[str, Array], steps_a_day: int) -> list[StoredCalendar]:
    """`series` has the grid steps at which each has a value, counted from a Monday. Nothing if all is always open."""
    week = 7 * steps_a_day
    span = max(map(np.max, series.values())) - min(map(np.min, series.values())) + 1
    seen, chances = np.zeros((2, week), np.int64)
    for steps in series.values():
        own_seen, own_chances = _tally(steps, week)
        seen, chances = seen + own_seen, chances + own_chances
    usually_closed = _closed(seen, chances, span, _BY_CHANCE)
    usually_closed &= ~np.all([_lately_open(steps, week) for steps in series.values()], axis=0)
    keeping: dict[str, list[str]] = {_as_text(usually_closed): []}
    for name, steps in series.items() if len(series) > 1 else ():
        seen, chances = _tally(steps, week)
        closed = _closed(seen, chances, np.ptp(steps) + 1, _BY_CHANCE / len(series))
        closed |= usually_closed & (seen <= _RARE * chances)
        closed &= ~_lately_open(steps, week)
        if not closed.all() and (closed != usually_closed).any():
            keeping.setdefault(_as_text(closed), []).append(name)
    if len(keeping) == 1 and not usually_closed.any():
        return []
    return [StoredCalendar(open_steps=open_steps, series=names) for open_steps, names in keeping.items()]


def _as_text(closed: Array) -> str:
    return "".join(np.where(closed, "0", "1"))


def _tally(steps: Array, week: int) -> tuple[Array, Array]:
    """For each step of the week: how often it has a value, and how often it falls within the series."""
    places = np.arange(week)
    chances = (steps.max() - places) // week - (steps.min() - 1 - places) // week
    return np.bincount(np.unique(steps) % week, minlength=week), chances


def _lately_open(steps: Array, week: int) -> Array:
    """The steps of the week that have a value in both of the last two weeks, as after a change of opening hours."""
    latest = np.unique(steps[steps > steps.max() - 2 * week])
    return np.asarray(np.bincount(latest % week, minlength=week) == 2)


def _closed(seen: Array, chances: Array, span: int, by_chance: float) -> Array:
    """The hours of all days are judged together first, which takes less data than judging each day's."""
    week, closed = len(seen), np.zeros(len(seen), bool)
    if week > 7 and span >= 2 * week // 7:
        closed = np.tile(_too_empty(seen.reshape(7, -1).sum(0), chances.reshape(7, -1).sum(0), by_chance), 7)
    if span >= 2 * week:
        closed[~closed] = _too_empty(seen[~closed], chances[~closed], by_chance)
    return closed


def _too_empty(seen: Array, chances: Array, by_chance: float) -> Array:
    shares = seen / chances.clip(1)
    rare = shares <= _RARE * np.median(shares[shares > 0])
    usual = (seen[~rare].sum() + 1) / (chances[~rare].sum() + 2)
    # Chernoff's bound on the probability of so few values, if each came with the usual probability.
    shares = shares.clip(1e-12, 1 - 1e-12)
    divergence = shares * np.log(shares / usual) + (1 - shares) * np.log((1 - shares) / (1 - usual))
    return np.asarray(rare & (np.exp(-chances * divergence) * len(seen) < by_chance))
