"""The regular grid of times that a forecaster works on: finding it, and putting a table's rows on it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netkiln.errors import InvalidInput, refuse_bad_rows
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Manifest, SeriesFormat
from netkiln_core.formats.tables.parsing import number_column, read_times
from netkiln_core.formats.tables.table import Table
from netkiln_core.formats.tables.times import Times
from netkiln_core.kinds.forecast.calendars import find_calendars

HOUR_S = 3600
DAY_S = 24 * HOUR_S
WEEK_S = 7 * DAY_S
# The cycles of the calendar, by the unit of the grid.
_PERIODS: dict[str, list[float]] = {"seconds": [DAY_S, WEEK_S, 365.2425 * DAY_S], "months": [12]}
_FIRST_MONDAY_S = 4 * DAY_S  # 5 January 1970.
_SHORTEST_CALENDAR_STEP_S = 60
# Monthly data may be dated on the first or the last working day, which moves by a few days.
LAST_START_DAY = 4
FIRST_END_DAY = 26
_SHORTEST_MONTH_GAP_S = 24.9 * DAY_S


class Timeline(NamedTuple):
    """The time of each row of a table."""

    times: Times
    """If the time column holds plain numbers, `local_s` has those. Without a time column, it has the rows' numbers."""
    zone: str
    """The time zone of the training data."""

    @classmethod
    def of(cls, table: Table, manifest: Manifest) -> "Timeline":
        names = manifest.spec.time_column
        zone = ""
        if len(names) == 1 and table.reading(names[0]).role == "date":
            times, errors = read_times(table, names[0])
            refuse_bad_rows(table.name, errors)
            zone = table.reading(names[0]).time_zone
        else:
            no_offsets, all_false = np.full(len(table), np.nan), np.zeros(len(table), bool)
            times = Times(_times_from_numbers(table, names), no_offsets, all_false, all_false)
        if (lacking := np.isnan(times.local_s)).any():
            raise InvalidInput("BAD_VALUES", f"Row {lacking.argmax() + 1:,} of {table.name} has no time.")
        return cls(times, zone)

    def take(self, rows: Array) -> "Timeline":
        return Timeline(self.times.take(rows), self.zone)

    def moments(self, format: SeriesFormat) -> Array:
        """On the grid's clock, and in its unit."""
        if format.clock == "elapsed":
            return self.times.instants(self.zone)
        local_s = self.times.local_times_in(self.zone if format.clock == "zone" else "")
        return months_of(local_s) if format.unit == "months" else local_s


def _times_from_numbers(table: Table, names: Sequence[str]) -> Array:
    """Several columns are the year, the month and so on. One is the time itself. Without any, rows are counted."""
    columns = [number_column(table, name) for name in names]
    if len(columns) > 1:
        return _from_parts(*columns[:6])
    return columns[0] if columns else np.arange(len(table), dtype=float)


def months_of(seconds: Array) -> Array:
    """In whole months since 1970."""
    return seconds.astype("datetime64[s]").astype("datetime64[M]").astype(float)


def month_starts(months: Array) -> Array:
    """In seconds since 1970."""
    return months.astype("datetime64[M]").astype("datetime64[s]").astype(float)


def days_of_month(seconds: Array) -> Array:
    return np.asarray((seconds - month_starts(months_of(seconds))) // DAY_S + 1)


def grid_steps(moments: Array, format: SeriesFormat) -> Array:
    """The nearest steps. A moment halfway between two takes the later, so that neighbours never fall together."""
    steps = np.floor((moments - format.origin) / format.step + 0.5)
    if np.abs(steps).max() > 2**53:
        raise InvalidInput("BAD_VALUES", "A time is absurdly far from the others.")
    return np.asarray(steps, np.int64)


def find_grid(timeline: Timeline, series: Mapping[str, Array], format: SeriesFormat) -> None:
    """Fills in `format`, which has only its unit so far. `series` has, for each name, its rows that have a value."""
    format.clock = "zone" if format.unit == "seconds" else ""
    _fit(timeline, series, format)
    if timeline.zone and (clock := _best_clock(timeline, format)) != format.clock:
        format.CopyFrom(SeriesFormat(unit="seconds", clock=clock))
        _fit(timeline, series, format)


def _best_clock(timeline: Timeline, format: SeriesFormat) -> str:
    """For times with a zone, given the grid that fits them on that zone's clock."""
    times = timeline.times
    if format.unit != "months" and format.step <= HOUR_S:
        return "zone" if format.calendars else "elapsed"  # Opening hours follow the clock, and other data real time.
    if not np.array_equal(times.local_times_in(timeline.zone), times.local_s):
        return "written"  # No one zone fits, as with shops in several, and each has its own midnight.
    if format.unit == "months":
        return format.clock
    off_grid_in_utc = _share_off_grid(times.instants(timeline.zone), format.step)
    return "elapsed" if off_grid_in_utc < _share_off_grid(times.local_s, format.step) else "zone"


def _fit(timeline: Timeline, series: Mapping[str, Array], format: SeriesFormat) -> None:
    moments = timeline.moments(format)
    rows_with_value = np.concatenate(list(series.values()))
    if format.unit == "seconds" and (day := _day_of_monthly_data(np.unique(moments[rows_with_value]))):
        format.unit = "months"
        format.day = day
        moments = months_of(moments)
    used_moments = moments[rows_with_value]
    format.origin = used_moments.min()
    gaps = np.concatenate([np.diff(np.unique(moments[rows])) for rows in series.values()])
    format.step = _usual_gap(gaps)
    if format.unit == "seconds" and format.step < WEEK_S:
        _fit_calendars({name: moments[rows] for name, rows in series.items()}, gaps, format)
    format.last_step = grid_steps(used_moments, format).max()
    # A cycle can be learnt if it is longer than two steps, and the data covers it one and a half times.
    longest_period = np.ptp(used_moments) / 1.5
    format.periods.extend(
        period for period in _PERIODS.get(format.unit, ()) if 2 * format.step < period < longest_period
    )


def _day_of_monthly_data(distinct_s: Array) -> int | None:
    """The day of the month that these times are dated on, with 31 for the last. None if they are not monthly."""
    if len(distinct_s) < 2 or np.diff(distinct_s).min() < _SHORTEST_MONTH_GAP_S:
        return None
    days = days_of_month(distinct_s)
    if days.min() == days.max():
        return int(days.min())
    if not np.diff(months_of(distinct_s)).all():
        return None
    if days.min() >= FIRST_END_DAY:
        return 31
    return int(days.min()) if days.max() <= LAST_START_DAY else None


def _usual_gap(gaps: Array) -> float:
    """The shortest of the commonest times between neighbours, or the median if none is common."""
    if not len(gaps):
        return 1
    sizes, counts = np.unique(gaps.round(6), return_counts=True)
    if counts.max() <= len(gaps) / 4:
        return float(np.median(gaps))
    return float(sizes[counts >= counts.max() / 2].min())


def _fit_calendars(moments: Mapping[str, Array], gaps: Array, format: SeriesFormat) -> None:
    """With a calendar, the step may be shorter than any gap: Mondays, Wednesdays and Fridays lie on a grid of days."""
    sizes, counts = np.unique(gaps.round().astype(np.int64), return_counts=True)
    common_sizes = sizes[counts >= len(gaps) / 10]
    common_divisor = float(np.gcd.reduce(common_sizes, initial=round(format.step)))
    for step in dict.fromkeys([common_divisor, format.step]):
        if step < _SHORTEST_CALENDAR_STEP_S or DAY_S % step:
            continue
        # A calendar starts on Monday, so the origin moves back to that week's first step.
        since_monday_s = (format.origin - _FIRST_MONDAY_S) % WEEK_S
        tried = SeriesFormat(origin=format.origin - since_monday_s // step * step, step=step)
        steps = {name: grid_steps(own, tried) for name, own in moments.items()}
        if calendars := find_calendars(steps, int(DAY_S // step)):
            format.origin = tried.origin
            format.step = step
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
    months_since_1970 = (years - 1970) * 12 + months - 1
    starts = np.where(np.isnan(months_since_1970), np.nan, month_starts(np.nan_to_num(months_since_1970)))
    return np.asarray(starts + (days - 1) * DAY_S + hours * HOUR_S + minutes * 60 + seconds)
