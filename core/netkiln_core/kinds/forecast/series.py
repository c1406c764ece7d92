"""Turns a table into series on a regular grid of times. A time without a row is a gap, held as NaN."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from netkiln.errors import InvalidInput, refuse_bad_rows
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Manifest, SeriesFormat
from netkiln_core.formats.tables import zones
from netkiln_core.formats.tables.parsing import number_column, warn_of_rows
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.forecast.calendars import Calendar, Calendars
from netkiln_core.kinds.forecast.time_grid import HOUR_S, Timeline, grid_steps
from netkiln_core.kinds.forecast.time_texts import time_texts

# Times are too irregular for a grid if it would have more steps than this for each row.
MAX_STEPS_PER_ROW = 50
# For each cycle of the calendar, the network gets the sine and the cosine of the first two harmonics.
_HARMONICS = (1, 2)
INPUTS_PER_PERIOD = 2 * len(_HARMONICS)


class Series(NamedTuple):
    name: str
    steps: Array
    """Grid steps, rising, up to the last that has a target."""
    values: Array
    """A column for each target, and then for each other input."""
    future: Array
    """The grid steps of the rows after that, which ask for a forecast."""
    calendar: Calendar
    timeline: Timeline
    """The times of all its rows, in order."""

    @property
    def first_open_step(self) -> int:
        return int(self.calendar.open_steps(self.steps[0]))

    @property
    def last_open_step(self) -> int:
        return int(self.calendar.open_steps(self.steps[-1]))

    def steps_ahead(self) -> Array:
        """How far ahead each future row is. The step right after the last value is 1."""
        return self.calendar.open_steps(self.future) - self.last_open_step


class LaidOut(NamedTuple):
    """All series end to end, with room for a window before each and a horizon after."""

    grid: Array
    """A row for each open step, as `dense` gives it."""
    steps: Array
    """Each row's grid step."""
    owners: Array
    """Each row's series."""

    def windows_before(self, rows: Array, window: int) -> Array:
        """The network's input for a forecast that starts at each of `rows`."""
        return np.asarray(self.grid[rows[:, None] + np.arange(-window, 0)])


def columns_of(manifest: Manifest) -> list[str]:
    spec = manifest.spec
    return [*spec.time_column, *filter(None, [spec.series_column]), *spec.target, *spec.inputs]


def rows_by_series(table: Table, manifest: Manifest) -> dict[str, Array]:
    if not manifest.spec.series_column:
        return {"": np.arange(len(table))}
    coded = pc.dictionary_encode(table[manifest.spec.series_column])
    codes = coded.indices.to_numpy()
    groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return dict(zip(coded.dictionary.to_pylist(), groups, strict=True))


def has_target(table: Table, manifest: Manifest) -> Array:
    """For each row, whether any of its targets has a value."""
    return np.asarray(~np.isnan([number_column(table, name) for name in manifest.spec.target]).all(axis=0))


def read_series(table: Table, manifest: Manifest) -> list[Series]:
    """A series without any target has no steps."""
    refuse_bad_rows(table.name, table.faults)
    spec, format = manifest.spec, manifest.series
    values = np.stack([number_column(table, name) for name in (*spec.target, *spec.inputs)], axis=1)
    timeline = Timeline.of(table, manifest)
    calendars = Calendars(format.calendars)
    all_steps = grid_steps(timeline.moments(format), format)
    has_value = has_target(table, manifest)
    is_closed = np.zeros(len(table), bool)
    is_future = np.zeros(len(table), bool)
    all_series = []
    for name, rows in rows_by_series(table, manifest).items():
        if format.unit == "row":
            all_steps[rows] = np.arange(len(rows))
        is_closed[rows] = ~calendars[name].is_open(all_steps[rows])
        rows = rows[~is_closed[rows]]
        rows = rows[np.argsort(all_steps[rows], kind="stable")]
        steps, own_values, own_timeline = all_steps[rows], values[rows], timeline.take(rows)
        last_with_value = _last_with_value(steps, has_value[rows])
        is_future[rows] = steps > last_with_value
        repeats = np.flatnonzero(np.diff(steps) == 0)
        if len(repeats):
            if not _is_clock_change(own_timeline, repeats, format):
                place = _first_unexplained(own_timeline, repeats, format)
                raise _repeated_time(table, manifest, rows[place : place + 2], steps[place], timeline)
            steps, own_values = _merged(steps, own_values, repeats)
        past = steps <= last_with_value
        all_series.append(Series(name, steps[past], own_values[past], steps[~past], calendars[name], own_timeline))
    # A row at a closed time matters only if it has a value, or asks for a forecast.
    is_after_all_values = all_steps > _last_with_value(all_steps, has_value)
    _note_unused(table, manifest, is_closed & (has_value | is_after_all_values), is_future)
    return all_series


def series_with_values(table: Table, manifest: Manifest) -> list[Series]:
    return [series for series in read_series(table, manifest) if len(series.steps)]


def _last_with_value(steps: Array, has_value: Array) -> int:
    """Earlier than any step, if none has a value."""
    return int(steps[has_value].max(initial=np.iinfo(np.int64).min))


def _note_unused(table: Table, manifest: Manifest, is_closed: Array, is_future: Array) -> None:
    if is_closed.any():
        message = "A row is left out, because training hardly ever had a value at that time of the week."
        warn_of_rows(table, manifest.spec.time_column[0], is_closed, "CLOSED_TIME", message)
    if not is_future.any():
        return
    for name in manifest.spec.inputs:
        message = f"A forecast reads {name!r} only from the past, so its value in a future row is not used."
        warn_of_rows(table, name, is_future & ~np.isnan(number_column(table, name)), "FUTURE_INPUT_UNUSED", message)


def _is_clock_change(timeline: Timeline, repeats: Array, format: SeriesFormat) -> bool:
    """Whether each step that comes twice lies in the hour that is repeated when clocks go back."""
    times = timeline.times
    comes_thrice = np.diff(repeats) == 1
    has_one_offset = times.offset_s[repeats] == times.offset_s[repeats + 1]
    if format.unit != "seconds" or format.step > HOUR_S or comes_thrice.any() or has_one_offset.any():
        return False
    return zones.are_repeated_by_clock_changes(times.local_s[repeats])


def _first_unexplained(timeline: Timeline, repeats: Array, format: SeriesFormat) -> int:
    """The first of `repeats` that no clock change explains; or the very first, if each could be one by itself."""
    for place in repeats:
        if not _is_clock_change(timeline, np.array([place]), format):
            return int(place)
    return int(repeats[0])


def _repeated_time(table: Table, manifest: Manifest, rows: Array, step: int, timeline: Timeline) -> InvalidInput:
    [time] = time_texts(np.array([step]), timeline.take(rows[:1]), manifest.series)
    hint = "" if manifest.spec.series_column else " If they belong to different series, set series_column."
    return InvalidInput(
        "REPEATED_TIME",
        f"Rows {rows[0] + 1:,} and {rows[1] + 1:,} of {table.name} both fall on {time}. Keep one row for each "
        f"time.{hint}",
    )


def _merged(steps: Array, values: Array, repeats: Array) -> tuple[Array, Array]:
    """Each repeated step gets the mean of its two rows."""
    first, second = values[repeats], values[repeats + 1]
    values[repeats] = (np.fmin(first, second) + np.fmax(first, second)) / 2
    return np.delete(steps, repeats + 1), np.delete(values, repeats + 1, axis=0)


def dense(series: Series, first: int, count: int, format: SeriesFormat) -> Array:
    """A row for each of `count` open steps from `first`: its values, and then the phases of the step after it."""
    grid = np.full((count, series.values.shape[1]), np.nan)
    places = series.calendar.open_steps(series.steps) - first
    inside = (places >= 0) & (places < count)
    grid[places[inside]] = series.values[inside]
    moments = format.origin + format.step * series.calendar.grid_steps(first + 1 + np.arange(count))
    if format.clock == "elapsed":  # People keep to the clock, so the cycles do too.
        moments += zones.offsets_at(moments, series.timeline.zone)
    angles = [2 * np.pi * turns * (moments / period % 1) for period in format.periods for turns in _HARMONICS]
    return np.column_stack([grid, *map(np.sin, angles), *map(np.cos, angles)])


def laid_out(all_series: list[Series], manifest: Manifest) -> LaidOut:
    window, horizon = manifest.spec.window, manifest.spec.horizon
    ends = [(series.first_open_step, series.last_open_step) for series in all_series]
    rows = sum(len(series.steps) for series in all_series)
    spanned = sum(last - first + 1 for first, last in ends)
    if spanned > MAX_STEPS_PER_ROW * rows + 10_000:
        raise InvalidInput(
            "IRREGULAR_TIMES",
            f"The {rows:,} rows are spread over {spanned:,} steps of time. Resample them to a regular step.",
        )
    grids, steps = [], []
    for series, (first, last) in zip(all_series, ends, strict=True):
        open_steps = np.arange(first - window, last + 1 + horizon)
        grids.append(dense(series, first - window, len(open_steps), manifest.series))
        steps.append(series.calendar.grid_steps(open_steps))
    owners = np.repeat(np.arange(len(all_series)), list(map(len, steps)))
    return LaidOut(np.concatenate(grids), np.concatenate(steps), owners)


def origins(laid_out: LaidOut, manifest: Manifest) -> Array:
    """The rows that are worth forecasting: each has a target, and so has a row in the window before it."""
    targets = laid_out.grid[:, : len(manifest.spec.target)]
    with_target = np.flatnonzero(~np.isnan(targets).all(axis=1))
    follows_closely = np.diff(with_target) <= manifest.spec.window
    in_same_series = np.diff(laid_out.owners[with_target]) == 0
    return np.asarray(with_target[1:][follows_closely & in_same_series])


def forecast_times(series: Series, manifest: Manifest) -> list[str]:
    """For each step of the horizon. If the series has future rows, a step that none of them asks for is empty."""
    horizon, format = manifest.spec.horizon, manifest.series
    ahead = series.steps_ahead()
    if ahead.max(initial=0) > horizon:
        [time] = time_texts(series.future[-1:], series.timeline, format)
        which = f" of {series.name!r}" if series.name else ""
        raise InvalidInput(
            "TOO_FAR_AHEAD",
            f"The row{which} for {time} has no target, so it asks for a forecast {ahead[-1]:,} steps ahead, but the "
            f"model's horizon is {horizon:,}. Leave out such rows, or train with horizon={ahead[-1]}.",
        )
    steps = series.calendar.grid_steps(series.last_open_step + 1 + np.arange(horizon))
    texts = time_texts(steps, series.timeline, format)
    if not len(series.future):
        return texts
    return [text if is_asked else "" for text, is_asked in zip(texts, np.isin(steps, series.future), strict=True)]
