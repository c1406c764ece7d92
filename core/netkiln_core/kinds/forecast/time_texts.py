"""The times of a forecast, written to go on from a series' own rows: in their zone, and at their time of day."""

import numpy as np

from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import SeriesFormat
from netkiln_core.formats.tables import zones
from netkiln_core.kinds.forecast.time_grid import DAY_S, Timeline, days_of_month, grid_steps, month_starts, months_of

_RECENT_ROWS, _RECENT_MONTHS = 5, 12


def time_texts(steps: Array, own: Timeline, format: SeriesFormat) -> list[str]:
    """`steps` are grid steps, and `own` has the series' rows in order."""
    if format.unit == "row":
        return [str(step + 1) for step in steps.tolist()]
    recent = own.of_rows(np.arange(len(own.times.local_s))[-_RECENT_ROWS:])
    if format.unit == "number":
        return [f"{value:.15g}" for value in _going_on(steps, recent.times.local_s, recent, format).tolist()]
    zone = _shown_zone(own)
    if format.clock == "elapsed":
        instants = _going_on(steps, recent.moments(format), recent, format)
        offsets_s = zones.offsets_at(instants, zone or ("" if own.times.is_unix[-1] else own.zone) or "UTC")
        local_s = instants + offsets_s
    else:
        is_monthly = format.unit == "months"
        local_s = (
            _in_months(steps, own, format) if is_monthly else _going_on(steps, recent.times.local_s, recent, format)
        )
        offsets_s = zones.offsets_of_local(local_s, zone or "UTC")
    is_daily = format.unit == "months" or not (format.step % DAY_S or (local_s % DAY_S).any())
    unit = "D" if is_daily and not zone else "s" if format.step >= 1 else "ms"
    texts = (local_s * 1000).round().astype("datetime64[ms]").astype(f"datetime64[{unit}]").astype(str).tolist()
    return [
        text + (zones.offset_text(offset_s) if zone else "") for text, offset_s in zip(texts, offsets_s, strict=True)
    ]


def _going_on(steps: Array, written: Array, recent: Timeline, format: SeriesFormat) -> Array:
    """The grid's times, moved by as much as the `written` times of the recent rows differ from theirs."""
    on_grid = format.origin + format.step * grid_steps(recent.moments(format), format)
    shift = round(float(np.quantile(written - on_grid, 0.5, method="nearest")) / format.step, 12) * format.step
    return np.asarray(format.origin + format.step * steps + shift)


def _in_months(steps: Array, own: Timeline, format: SeriesFormat) -> Array:
    last = own.of_rows(np.array([-1]))
    months = _going_on(steps, months_of(last.times.local_s), last, format).round()
    recent_s = own.times.local_s[-_RECENT_MONTHS:]
    days, is_last_day = days_of_month(recent_s), days_of_month(recent_s + DAY_S) == 1
    varies = days.min() < days.max()
    at_the_end = days.min() >= 26 and (varies or (format.day == 31 and is_last_day.all()))
    lengths = (month_starts(months + 1) - month_starts(months)) // DAY_S
    dates = _dates(month_starts(months) + (np.minimum(31 if at_the_end else days.min(), lengths) - 1) * DAY_S)
    if varies and not is_last_day.all() and np.is_busday(_dates(recent_s)).all():  # The first or last working day.
        dates = np.busday_offset(dates, 0, "backward" if at_the_end else "forward")
    return np.asarray(dates.astype(float) * DAY_S + last.times.local_s % DAY_S)


def _dates(seconds: Array) -> Array:
    return np.asarray((seconds // DAY_S).astype("datetime64[D]"))


def _shown_zone(own: Timeline) -> str:
    """Empty if the last time has no offset. The training data's zone is tried first, since it may know more changes."""
    offsets_s = own.times.offset_s
    if np.isnan(offsets_s[-1]) or own.times.is_unix[-1]:
        return ""
    changes = np.flatnonzero(np.diff(offsets_s))
    zone = own.times.of_rows(np.r_[0, changes, changes + 1, -1]).own_zone(likely=own.zone)
    return zones.offset_text(offsets_s[-1]) if zone == "UTC" else zone
