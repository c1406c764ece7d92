"""A forecast is for the right times: on the data's calendar, in its zone, and where its future rows ask."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from netkiln_core.kinds.forecast.calendars import find_calendars
from tests.support.checks import refused
from tests.support.jobs import ask, evaluate, reasons, served, train
from tests.support.samples import csv_text

PARIS = ZoneInfo("Europe/Paris")
BY_WEEKDAY = [50, 40, 30, 20, 10, 5, 5]


def every(step, start, count):
    """On the clock of `start`."""
    return [start + n * step for n in range(count)]


def rows_at(times, **more):
    return [
        {"time": time.isoformat(), **more, "y": BY_WEEKDAY[time.weekday()] + n % 2 / 10} for n, time in enumerate(times)
    ]


def learnt(store, rows, **spec):
    job = train(store, csv_text(rows).encode(), spec={"target": "y", "task": "forecast", "epochs": 1, **spec})
    assert job.result.version, job.error
    return job


def times_of(store, job, rows):
    return [[time for time in own if time] for own in ask(store, job, rows).more[0].tolist()]


DAYS = every(timedelta(days=1), datetime(2024, 1, 1), 7 * 30)  # From a Monday to Sunday, 28 July.
WEEKDAYS = [day for day in DAYS if day.weekday() < 5]


def test_a_forecast_of_weekdays_passes_over_the_weekend(store):
    holidays, one_saturday = WEEKDAYS[30:31] + WEEKDAYS[77:79], DAYS[40]
    rows = rows_at([one_saturday, *(day for day in WEEKDAYS if day not in holidays)])
    job = learnt(store, rows, horizon=5, epochs=60)
    assert served(store, job)[0].series.calendars[0].open_steps == "1111100" and reasons(job) == ["CLOSED_TIME"]
    answer = ask(store, job, rows)
    assert answer.more[0].tolist() == [["2024-07-29", "2024-07-30", "2024-07-31", "2024-08-01", "2024-08-02"]]
    assert answer.values[0, :, 0] == pytest.approx(BY_WEEKDAY[:5], abs=3)
    later = csv_text(rows_at([day + timedelta(weeks=30) for day in WEEKDAYS[:20]]))
    assert evaluate(store, "m", later.encode()).result.metrics["rmse"] < 3


def test_opening_hours_and_days_between_which_the_step_varies(store):
    hours = [day + timedelta(hours=hour) for day in WEEKDAYS[:20] for hour in range(9, 17)]
    job = learnt(store, rows_at(hours), horizon=2)
    assert times_of(store, job, rows_at(hours[:-1])) == [["2024-01-26T16:00:00", "2024-01-29T09:00:00"]]
    rows = rows_at(day for day in DAYS if day.weekday() in (0, 2, 4))
    assert times_of(store, learnt(store, rows, horizon=2), rows) == [["2024-07-29", "2024-07-31"]]


def test_each_series_keeps_its_own_calendar(store):
    rows = rows_at(WEEKDAYS, shop="office") + rows_at(DAYS[:-2], shop="kiosk")
    assert times_of(store, learnt(store, rows), rows) == [["2024-07-29"], ["2024-07-27"]]


def test_a_day_on_which_a_shop_has_begun_to_open_is_open(store):
    days = [*WEEKDAYS, DAYS[-9], DAYS[-2]]  # The last two Saturdays.
    job = learnt(store, rows := rows_at(days), horizon=7)
    assert times_of(store, job, rows)[0][-3:] == ["2024-08-02", "2024-08-03", "2024-08-05"] and reasons(job) == []
    rows = rows_at(days, shop="a") + rows_at(WEEKDAYS, shop="b")
    calendars = served(store, learnt(store, rows))[0].series.calendars
    assert [(one.open_steps, one.series) for one in calendars] == [("1111100", []), ("1111110", ["a"])]


@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_gaps_at_random_make_no_calendar(share):
    rng = np.random.default_rng(0)
    for weeks, steps_a_day in [(3, 1), (10, 1), (2, 24), (5, 24)]:
        draws = (np.flatnonzero(rng.random(7 * weeks * steps_a_day) < share) for _ in range(40))
        assert sum(bool(find_calendars({"": steps}, steps_a_day)) for steps in draws if len(steps)) <= 2


def test_future_rows_are_the_times_to_forecast(store):
    history, future = rows_at(DAYS[:100]), [{"time": day.isoformat(), "y": None} for day in DAYS[100:104]]
    job = learnt(store, history + future)
    assert job.resolved_spec.horizon == 4 and served(store, job)[0].series.last_step == 99
    plain, asked = ask(store, job, history), ask(store, job, [*history, future[1], {"time": future[3]["time"]}])
    assert asked.more[0].tolist() == [["", "2024-04-11", "", "2024-04-13"]]
    np.testing.assert_array_equal(asked.values, plain.values)
    with refused("TOO_FAR_AHEAD", "2024-04-20", "horizon=11"):
        ask(store, job, [*history, {"time": "2024-04-20", "y": None}])


def test_times_come_back_in_the_zone_that_they_came_in(store):
    days = every(timedelta(days=1), datetime(2023, 9, 1, tzinfo=PARIS), 212)  # To 30 March, the eve of a change.
    job = learnt(store, rows_at(days), horizon=2)
    assert times_of(store, job, rows_at(days)) == [["2024-03-31T00:00:00+01:00", "2024-04-01T00:00:00+02:00"]]
    in_utc = [{**row, "time": day.astimezone(UTC).isoformat()} for row, day in zip(rows_at(days), days, strict=True)]
    assert times_of(store, job, in_utc[:-9])[0][0] == "2024-03-21T23:00:00+00:00"
    np.testing.assert_array_equal(ask(store, job, in_utc).values, ask(store, job, rows_at(days)).values)

    months = [datetime(2015 + n // 12, n % 12 + 1, 1, tzinfo=PARIS) for n in range(63)]
    assert times_of(store, learnt(store, rows_at(months)), rows_at(months)) == [["2020-04-01T00:00:00+02:00"]]


def test_a_forecast_goes_on_from_the_requests_own_day(store):
    sundays = every(timedelta(weeks=1), datetime(2023, 1, 1), 60)
    mondays = [day + timedelta(days=1) for day in sundays]
    assert times_of(store, learnt(store, rows_at(sundays)), rows_at(mondays)) == [["2024-02-26"]]


def test_a_clock_change_is_no_error(store):
    hours = [one.astimezone(PARIS) for one in every(timedelta(hours=1), datetime(2022, 3, 20, tzinfo=UTC), 24 * 230)]
    job = learnt(store, rows_at(hours), horizon=3)
    before = rows_at(hour for hour in hours if hour.timestamp() < datetime(2022, 10, 30, tzinfo=UTC).timestamp())
    expected = ["2022-10-30T02:00:00+02:00", "2022-10-30T02:00:00+01:00", "2022-10-30T03:00:00+01:00"]
    assert times_of(store, job, before[-50:]) == [expected]

    local = rows_at(hour.replace(tzinfo=None) for hour in hours[-400:])
    assert times_of(store, job, local) == times_of(store, learnt(store, local, horizon=3), local)
    with refused("REPEATED_TIME", "Rows 400 and 401"):
        ask(store, job, local + local[-1:])


@pytest.mark.parametrize("frequency", ["MS", "ME", "BMS", "BME", "QE"])
def test_months_go_on_as_pandas_counts_them(store, frequency):
    months = pd.date_range("2015-01-01", periods=70, freq=frequency)
    rows = rows_at(months[:62])
    assert times_of(store, learnt(store, rows, horizon=8), rows) == [list(months[62:].strftime("%Y-%m-%d"))]


def test_series_in_several_zones_each_keep_their_own(store):
    zones = {"Asia/Tokyo": "+09:00", "America/Denver": "-07:00"}
    days = {zone: every(timedelta(days=1), datetime(2023, 9, 1, tzinfo=ZoneInfo(zone)), 120) for zone in zones}
    rows = [row for zone in zones for row in rows_at(days[zone], shop=zone)]
    expected = [[f"2023-12-30T00:00:00{offset}"] for offset in zones.values()]
    assert times_of(store, learnt(store, rows, series_column="shop"), rows) == expected
