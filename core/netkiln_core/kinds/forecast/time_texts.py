"""The times of a forecast, written to go on from a series' own rows: in their zone, and at their time of day."""

import numpy as np

from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import SeriesFormat
from netkiln_core.formats.tables import zones
from netkiln_core.kinds.forecast.time_grid import (
    DAY_S,
    FIRST_END_DAY,
    Timeline,
    days_of_month,
    grid_steps,
    month_starts,
    months_of,
)

_RECENT_ROWS = 5
_RECENT_MONTHS = 12


def time_texts(steps: Array, own: Timeline, format: SeriesFormat) -> list[str]:
    """`steps` are grid steps, and `own` has the times of the series' rows, in order."""
    if format.unit == "row":
        return [str(step + 1) for step in steps.tolist()]
    recent = own.take(np.arange(len(own.times.local_s))[-_RECENT_ROWS:])
    if format.unit == "number":
        return [f"{value:.15g}" for value in _shifted_times(steps, recent.times.local_s, recent, format).tolist()]

    shown_zone = _shown_zone(own)
    if format.clock == "elapsed":
        instants = _shifted_times(steps, recent.moments(format), recent, format)
        unshown_zone = "UTC" if own.times.is_unix[-1] else own.zone or "UTC"
        offsets_s = zones.offsets_at(instants, shown_zone or unshown_zone)
        local_s = instants + offsets_s
    else:
        if format.unit == "months":
            local_s = _monthly_times(steps, own, format)
        else:
            local_s = _shifted_times(steps, recent.times.local_s, recent, format)
        offsets_s = zones.offsets_of_local(local_s, shown_zone or "UTC")

    texts = _iso_texts(local_s, format, shows_offset=bool(shown_zone))
    if not shown_zone:
        return texts
    return [text + zones.offset_text(offset_s) for text, offset_s in zip(texts, offsets_s, strict=True)]


def _iso_texts(local_s: Array, format: SeriesFormat, shows_offset: bool) -> list[str]:
    """As dates alone if the time of day says nothing, and with milliseconds if a step is shorter than a second."""
    are_midnights = format.step % DAY_S == 0 and not (local_s % DAY_S).any()
    if (format.unit == "months" or are_midnights) and not shows_offset:
        precision = "D"
    else:
        precision = "s" if format.step >= 1 else "ms"
    moments = (local_s * 1000).round().astype("datetime64[ms]")
    return list(moments.astype(f"datetime64[{precision}]").astype(str).tolist())


def _shifted_times(steps: Array, written: Array, recent: Timeline, format: SeriesFormat) -> Array:
    """The grid's times at `steps`, moved by as much as the `written` times of the recent rows lie off the grid."""
    on_grid = format.origin + format.step * grid_steps(recent.moments(format), format)
    median_shift = float(np.quantile(written - on_grid, 0.5, method="nearest"))
    shift = round(median_shift / format.step, 12) * format.step  # Rounding removes floating-point noise.
    return np.asarray(format.origin + format.step * steps + shift)


def _monthly_times(steps: Array, own: Timeline, format: SeriesFormat) -> Array:
    """On the day of the month that the recent rows keep to, and at the last row's time of day."""
    last = own.take(np.array([-1]))
    months = _shifted_times(steps, months_of(last.times.local_s), last, format).round()
    recent_s = own.times.local_s[-_RECENT_MONTHS:]
    recent_days = days_of_month(recent_s)
    day_varies = recent_days.min() < recent_days.max()
    are_last_days = (days_of_month(recent_s + DAY_S) == 1).all()
    keeps_to_end = recent_days.min() >= FIRST_END_DAY and (day_varies or (format.day == 31 and are_last_days))

    month_lengths = (month_starts(months + 1) - month_starts(months)) // DAY_S
    days = month_lengths if keeps_to_end else np.minimum(recent_days.min(), month_lengths)
    dates = _dates(month_starts(months) + (days - 1) * DAY_S)
    keeps_to_working_days = day_varies and not are_last_days and np.is_busday(_dates(recent_s)).all()
    if keeps_to_working_days:
        dates = np.busday_offset(dates, 0, "backward" if keeps_to_end else "forward")
    return np.asarray(dates.astype(float) * DAY_S + last.times.local_s % DAY_S)


def _dates(seconds: Array) -> Array:
    return np.asarray((seconds // DAY_S).astype("datetime64[D]"))


def _shown_zone(own: Timeline) -> str:
    """The zone whose offset the forecast's times are written with. Empty if the series' last time has no offset."""
    offsets_s = own.times.offset_s
    if np.isnan(offsets_s[-1]) or own.times.is_unix[-1]:
        return ""
    changes = np.flatnonzero(np.diff(offsets_s))
    ends_and_changes = own.times.take(np.r_[0, changes, changes + 1, -1])
    # The training data's zone is tried first, since it may know of clock changes that these few rows do not show.
    zone = ends_and_changes.infer_zone(likely=own.zone)
    return zones.offset_text(offsets_s[-1]) if zone == "UTC" else zone
