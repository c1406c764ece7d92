"""The regular grid of times that a forecaster works on: finding it, and putting a table's rows on it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from netkiln.errors import InvalidInput, refuse_bad_rows
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Manifest, SeriesFormat
from netkiln_core.formats.tables.parsing import number_column, read_times
from netkiln_core.formats.tables.table import Table
from netkiln_core.formats.tables.times import Times
from netkiln_core.kinds.forecast.calendars import find_calendars

HOUR_S, DAY_S, WEEK_S = 3600, 86_400, 7 * 86_400
_PERIODS: dict[str, list[float]] = {"seconds": [DAY_S, WEEK_S, 365.2425 * DAY_S], "months": [12]}
_FIRST_MONDAY_S = 4 * DAY_S
_SHORTEST_CALENDAR_STEP_S = 60


class Timeline(NamedTuple):
    """The time of each row of a table."""

    times: Times
    """For a column of plain numbers, or of none, `local_s` holds those numbers or the rows' own."""
    zone: str
    """That of the training data."""

    @classmethod
    def of(cls, table: Table, manifest: Manifest) -> "Timeline":
        names, zone = manifest.spec.time_column, ""
        if len(names) == 1 and table.reading(names[0]).role == "date":
            (times, errors), zone = read_times(table, names[0]), table.reading(names[0]).time_zone
            refuse_bad_rows(table.name, errors)
        else:
            parts, never = [number_column(table, name) for name in names], np.zeros(len(table), bool)
            values = (
                _from_parts(*parts[:6]) if len(parts) > 1 else next(iter(parts), np.arange(len(table), dtype=float))
            )
            times = Times(values, np.full(len(table), np.nan), never, never)
        if (lacking := np.isnan(times.local_s)).any():
            raise InvalidInput("BAD_VALUES", f"Row {lacking.argmax() + 1:,} of {table.name} has no time.")
        return cls(times, zone)

    def of_rows(self, rows: Array) -> "Timeline":
        return Timeline(self.times.of_rows(rows), self.zone)

    def moments(self, format: SeriesFormat) -> Array:
        """On the grid's clock, and in its unit."""
        if format.clock == "elapsed":
            return self.times.instants(self.zone)
        local_s = self.times.on_clock_of(self.zone if format.clock == "zone" else "")
        return months_of(local_s) if format.unit == "months" else local_s


def months_of(seconds: Array) -> Array:
    """Since 1970."""
    return seconds.astype("datetime64[s]").astype("datetime64[M]").astype(float)


def month_starts(months: Array) -> Array:
    """In seconds since 1970."""
    return months.astype("datetime64[M]").astype("datetime64[s]").astype(float)


def days_of_month(seconds: Array) -> Array:
    return np.asarray((seconds - month_starts(months_of(seconds))) // DAY_S + 1)


def grid_steps(moments: Array, format: SeriesFormat) -> Array:
    """The nearest. A moment halfway between two always takes the later, so that neighbours never fall together."""
    steps = np.floor((moments - format.origin) / format.step + 0.5)
    if np.abs(steps).max() > 2**53:
        raise InvalidInput("BAD_VALUES", "A time is absurdly far from the others.")
    return np.asarray(steps, np.int64)


def find_grid(timeline: Timeline, series: Mapping[str, Array], format: SeriesFormat) -> None:
    """Fills in `format`, which has only its unit so far. `series` has the rows of each that have a value."""
    format.clock = "zone" if format.unit == "seconds" else ""
    _fit(timeline, series, format)
    if not timeline.zone:
        return
    times = timeline.times
    is_long = format.unit == "months" or format.step > HOUR_S
    if is_long and not np.array_equal(times.on_clock_of(timeline.zone), times.local_s):
        clock = "written"  # No one zone fits, as with shops in several, and each has its own midnight.
    elif format.unit == "months":
        return
    elif is_long:
        off_in_utc = _share_off_grid(times.instants(timeline.zone), format.step)
        clock = "elapsed" if off_in_utc < _share_off_grid(times.local_s, format.step) else "zone"
    else:
        clock = "zone" if format.calendars else "elapsed"  # Opening hours follow the clock.
    if clock != format.clock:
        format.CopyFrom(SeriesFormat(unit="seconds", clock=clock))
        _fit(timeline, series, format)


def _fit(timeline: Timeline, series: Mapping[str, Array], format: SeriesFormat) -> None:
    moments, valued = timeline.moments(format), np.concatenate(list(series.values()))
    distinct = np.unique(moments[valued])
    if format.unit == "seconds" and len(distinct) > 1 and np.diff(distinct).min() >= 24.9 * DAY_S:
        days = days_of_month(distinct)
        at_the_start, at_the_end = days.max() <= 4, days.min() >= 26  # The first or last working day moves a little.
        if days.min() == days.max() or ((at_the_start or at_the_end) and np.diff(months_of(distinct)).all()):
            format.unit, format.day = "months", 31 if at_the_end and days.min() < days.max() else int(days.min())
            moments = months_of(moments)
    format.origin = moments[valued].min()
    gaps = np.concatenate([np.diff(np.unique(moments[rows])) for rows in series.values()])
    format.step = _usual_gap(gaps)
    if format.unit == "seconds" and format.step < WEEK_S:
        _fit_calendars({name: moments[rows] for name, rows in series.items()}, gaps, format)
    format.last_step = grid_steps(moments[valued], format).max()
    span = np.ptp(moments[valued])
    format.periods.extend(one for one in _PERIODS.get(format.unit, ()) if 2 * format.step < one < span / 1.5)


def _usual_gap(gaps: Array) -> float:
    """The shortest of the commonest times between neighbours, or the median if none is common."""
    if not len(gaps):
        return 1
    sizes, counts = np.unique(gaps.round(6), return_counts=True)
    return float(sizes[counts >= counts.max() / 2][0] if 4 * counts.max() > len(gaps) else np.median(gaps))


def _fit_calendars(moments: Mapping[str, Array], gaps: Array, format: SeriesFormat) -> None:
    """With a calendar, the step may be shorter than any gap: Mondays, Wednesdays and Fridays lie on a grid of days."""
    sizes, counts = np.unique(gaps.round().astype(np.int64), return_counts=True)
    common_divisor = float(np.gcd.reduce(sizes[counts >= len(gaps) / 10], initial=round(format.step)))
    for step in dict.fromkeys([common_divisor, format.step]):
        if step < _SHORTEST_CALENDAR_STEP_S or DAY_S % step:
            continue
        since_monday_s = (format.origin - _FIRST_MONDAY_S) % WEEK_S
        tried = SeriesFormat(origin=format.origin - since_monday_s // step * step, step=step)
        steps = {name: grid_steps(own, tried) for name, own in moments.items()}
        if calendars := find_calendars(steps, int(DAY_S // step)):
            format.origin, format.step = tried.origin, step
            format.calendars.extend(calendars)
            return


def _share_off_grid(moments: Array, step: float) -> float:
    places = (moments - moments.min()) / step
    return float(np.mean(np.abs(places - places.round()) > 0.01))


def _from_parts(
    years: Array,
    months: Array,
    days: Array | int = 1,
    hours: Array | int = 0,
    minutes: Array | int = 0,
    seconds: Array | int = 0,
) -> Array:
    count = (years - 1970) * 12 + months - 1
    starts = np.where(np.isnan(count), np.nan, month_starts(np.nan_to_num(count)))
    return np.asarray(starts + (days - 1) * DAY_S + hours * HOUR_S + minutes * 60 + seconds)
