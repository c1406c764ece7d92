"""Turns a table into series on a regular grid of times. A time without a row is a gap, held as NaN."""

import calendar
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from netkiln.data.tables.columns import checked, number_column
from netkiln.data.tables.table import Table
from netkiln.data.tables.times import share_of_times, times
from netkiln.errors import InvalidInput
from netkiln.tensors import Array
from netkiln.v1.models_pb2 import Manifest, SeriesFormat

DAY_S = 86400
_PERIODS: dict[str, list[float]] = {"seconds": [DAY_S, 7 * DAY_S, 365.2425 * DAY_S], "months": [12]}
MAX_STEPS_PER_ROW = 50


class Series(NamedTuple):
    name: str
    steps: Array
    """Rising."""
    values: Array
    """A column for each target, and then for each other input."""


def columns_of(manifest: Manifest) -> list[str]:
    spec = manifest.spec
    return [*spec.time_column, *filter(None, [spec.series_column]), *spec.target, *spec.inputs]


def find_grid(table: Table, manifest: Manifest) -> None:
    """Fills in `manifest.series`: the step is the commonest time between neighbours."""
    format, names = manifest.series, manifest.spec.time_column
    dated = len(names) > 1 or (names and share_of_times(table[names[0]], names[0]) > 0.5)
    format.unit = "seconds" if dated else "number" if names else "row"
    moments = _moments(table, manifest)
    distinct = np.unique(moments)
    if dated and len(distinct) > 1 and np.diff(distinct).min() >= 27.9 * DAY_S:
        days = [datetime.fromtimestamp(moment, UTC).day for moment in distinct.tolist()]
        if len(set(days)) == 1 or min(days) >= 28:
            format.unit, format.day = "months", days[0] if len(set(days)) == 1 else 31
            moments = _moments(table, manifest)
    differences = np.concatenate([np.diff(np.unique(moments[rows])) for _, rows in _groups(table, manifest)])
    sizes, counts = np.unique(differences.round(6), return_counts=True)
    common = sizes[counts >= counts.max(initial=0) / 2]
    format.step = (
        1 if not len(sizes) else common[0] if 2 * counts.max() > len(differences) / 2 else np.median(differences)
    )
    format.origin, span = moments.min(), np.ptp(moments)
    format.last_step = round(span / format.step)
    format.periods.extend(one for one in _PERIODS.get(format.unit, ()) if 2 * format.step < one < span / 1.5)


def read_series(table: Table, manifest: Manifest) -> list[Series]:
    spec, format = manifest.spec, manifest.series
    values = np.stack([number_column(table, name) for name in (*spec.target, *spec.inputs)], axis=1)
    steps = ((_moments(table, manifest) - format.origin) / format.step).round()
    if np.abs(steps).max() > 2**53:
        raise InvalidInput("BAD_VALUES", f"A time in {table.name} is absurdly far from the others.")
    found = []
    for name, rows in _groups(table, manifest):
        rows = rows[np.argsort(steps[rows], kind="stable")]
        own = np.arange(len(rows)) if format.unit == "row" else steps[rows].astype(np.int64)
        if (twice := np.flatnonzero(np.diff(own) == 0)).size:
            first, second = rows[twice[0] : twice[0] + 2] + 1
            hint = "" if spec.series_column else " If they belong to different series, set series_column."
            raise InvalidInput(
                "REPEATED_TIME",
                f"Rows {first:,} and {second:,} of {table.name} both fall on {time_text(own[twice[0]], format)}. "
                f"Keep one row for each time.{hint}",
            )
        found.append(Series(name, own, values[rows]))
    return found


def dense(series: Series, first: int, count: int, format: SeriesFormat) -> Array:
    """`count` steps from `first`: the values, and then where the step after each lies in the calendar's cycles."""
    grid = np.full((count, series.values.shape[1]), np.nan)
    inside = (series.steps >= first) & (series.steps < first + count)
    grid[series.steps[inside] - first] = series.values[inside]
    moments = format.origin + format.step * (first + 1 + np.arange(count))
    angles = [2 * np.pi * turns * (moments / period % 1) for period in format.periods for turns in (1, 2)]
    return np.column_stack([grid, *map(np.sin, angles), *map(np.cos, angles)])


def laid_out(found: list[Series], manifest: Manifest) -> tuple[Array, Array, Array]:
    """All series end to end, with room for a window before and a horizon after; and each row's step and series."""
    window, horizon = manifest.spec.window, manifest.spec.horizon
    spans = [(int(one.steps[0]) - window, int(one.steps[-1] - one.steps[0]) + 1 + window + horizon) for one in found]
    rows, steps = sum(len(one.steps) for one in found), sum(count - window - horizon for _, count in spans)
    if steps > MAX_STEPS_PER_ROW * rows + 10_000:
        raise InvalidInput(
            "IRREGULAR_TIMES",
            f"The {rows:,} rows are spread over {steps:,} steps of time. Resample them to a regular step.",
        )
    grid = np.concatenate([dense(one, *span, manifest.series) for one, span in zip(found, spans, strict=True)])
    owners = np.repeat(np.arange(len(found)), [count for _, count in spans])
    return grid, np.concatenate([np.arange(first, first + count) for first, count in spans]), owners


def origins(grid: Array, owners: Array, manifest: Manifest) -> Array:
    """The rows of a laid-out grid that are worth forecasting: each has a target, and one in the window before it."""
    known = ~np.isnan(grid[:, : len(manifest.spec.target)]).all(axis=1)
    rows = np.flatnonzero(known)
    return np.asarray(rows[1:][(np.diff(rows) <= manifest.spec.window) & (np.diff(owners[rows]) == 0)])


def time_text(step: int, format: SeriesFormat) -> str:
    moment = format.origin + format.step * step
    if format.unit == "months":
        year, month = 1970 + round(moment) // 12, round(moment) % 12 + 1
        return f"{year:04}-{month:02}-{min(format.day, calendar.monthrange(year, month)[1]):02}"
    if format.unit != "seconds":
        return f"{moment + (format.unit == 'row'):.15g}"
    unit = "D" if not (format.step % DAY_S or format.origin % DAY_S) else "s" if format.step >= 1 else "ms"
    return str(np.datetime64(round(moment * 1000), "ms").astype(f"datetime64[{unit}]"))


def _groups(table: Table, manifest: Manifest) -> Iterator[tuple[str, Array]]:
    if not manifest.spec.series_column:
        yield "", np.arange(len(table))
        return
    coded = pc.dictionary_encode(table[manifest.spec.series_column])
    codes = coded.indices.to_numpy()
    groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    yield from zip(coded.dictionary.to_pylist(), groups, strict=True)


def _moments(table: Table, manifest: Manifest) -> Array:
    format, names = manifest.series, manifest.spec.time_column
    if format.unit == "row":
        return np.arange(len(table), dtype=float)
    if format.unit == "number":
        moments = number_column(table, names[0])
    elif len(names) > 1:
        parts = [number_column(table, name) for name in names] + [1, 0, 0][len(names) - 2 :]
        months = np.nan_to_num((parts[0] - 1970) * 12 + parts[1] - 1).astype("datetime64[M]")
        moments = months.astype("datetime64[s]").astype(float) + 0 * (parts[0] + parts[1])
        moments += (parts[2] - 1) * DAY_S + parts[3] * 3600 + parts[4] * 60
    else:
        known = format.day_first if format.HasField("day_first") else None
        parsed, day_first = times(table[names[0]], f"{names[0]!r} of {table.name}", known)
        moments = checked(table, names[0], parsed, "a date")
        if day_first is not None and not format.step:  # Only in training.
            format.day_first = day_first
    if np.isnan(moments).any():
        raise InvalidInput("BAD_VALUES", f"Row {np.isnan(moments).argmax() + 1:,} of {table.name} has no time.")
    if format.unit == "months":
        return moments.astype("datetime64[s]").astype("datetime64[M]").astype(float)
    return moments
