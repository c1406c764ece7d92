"""A model reads what it is given as training did, and warns of what training never saw."""

from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from netkiln.v1.jobs_pb2 import Job
from tests.support.checks import refused
from tests.support.jobs import ask, evaluate, file_of, reasons, served, train
from tests.support.samples import csv_text, saved

LINEAR = {"network": {"hidden": []}, "epochs": 150, "weight_decay": 0, "task": "regress", "learning_rate": 0.05}


def learnt(store, rows, target="y", delimiter=",", **spec):
    job = train(store, csv_text(rows, delimiter=delimiter).encode(), spec={**LINEAR, "target": target, **spec})
    assert job.state == Job.SUCCEEDED, job.error
    return job


def litres(mark):
    """y is twice the litres. All litres have three decimals, so only y shows the decimal mark."""
    amounts = np.linspace(1.001, 8.999, 80)
    return [{"litres": f"{n:.3f}".replace(".", mark), "y": f"{2 * n:.2f}".replace(".", mark)} for n in amounts]


def values(answer):
    return pytest.approx(answer.values[:, 0].tolist(), abs=0.1, rel=0.01)


def as_parquet(**columns):
    return saved(lambda file: parquet.write_table(pa.table(columns), file))


def as_workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return saved(book.save)


@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
def test_an_ambiguous_number_is_read_as_in_training(store, mark, other):
    job = learnt(store, litres(mark), delimiter=";")
    assert reasons(job) == []
    for text in (f"litres;n\n4{mark}250;1\n", f"litres\n4{mark}250\n", f'litres,n\n"4{mark}250",1\n'):
        assert values(answer := ask(store, job, text)) == [8.5] and answer.warnings == {}

    proves_other = ask(store, job, f"litres;n\n4{other}250;1\n1{other}5;1\n")
    assert values(proves_other) == [8.5, 3] and list(proves_other.warnings) == ["OTHER_DECIMAL_MARK"]
    assert values(ask(store, job, f"litres;y\n4{other}250;8{other}5\n")) == [8.5]

    has_both = ask(store, job, f"litres;n\n4{mark}250;1\n1{other}5;1\n2{mark}5;1\n")
    assert has_both.values[0, 0] == pytest.approx(8.5, abs=0.1) and "decimal mark" in has_both.errors.pop(1)
    assert has_both.errors == {}
    assert values(ask(store, job, [{"litres": f"4{mark}250"}, {"litres": f"1{other}5"}])) == [8.5, 3]


def test_typed_numbers_are_never_parsed(store):
    job = learnt(store, litres(","), delimiter=";")
    forms = [
        [{"litres": 4.125}, {"litres": "1,500"}],
        [{"litres": Decimal("4.125")}, {"litres": np.float32(1.5)}],
        '{"litres": 4.125}\n{"litres": "1,500"}\n',
        as_parquet(litres=[4.125, 1.5]),
        as_parquet(litres=[Decimal("4.125"), Decimal("1.500")]),
        as_workbook(["litres"], [4.125], ["1,500"]),
    ]
    for form in forms:
        assert values(answer := ask(store, job, form)) == [8.25, 3] and answer.warnings == {}


def test_a_mark_that_only_the_separator_suggests_is_warned_of(store):
    job = learnt(store, [{"cost": f"{n}.{n:03}", "y": n} for n in range(1, 50)], delimiter=";")
    assert reasons(job) == ["DECIMAL_MARK_GUESSED"] and served(store, job)[0].table[0].high == 49_049


def test_a_column_that_is_not_used_can_show_the_mark(store):
    rows = [{"cost": f"{n}.{n:03}", "tax": n / 4, "y": n} for n in range(1, 50)]
    job = learnt(store, rows, delimiter=";", inputs="cost")
    assert reasons(job) == [] and served(store, job)[0].table[0].high == pytest.approx(49.049)


def test_rows_never_change_each_others_date_order(store):
    days = np.datetime64("2024-01-01") + np.arange(0, 366, 3)
    job = learnt(store, [{"when": f"{day.item():%m/%d/%Y}", "y": n * 3} for n, day in enumerate(days)], inputs="when")
    march, april = 64, 124  # The days from 1 January to 5 March and to 4 May.
    assert ask(store, job, [{"when": "03/05/2024"}]).values[0, 0] == pytest.approx(march, abs=3)

    rows = ask(store, job, [{"when": "03/05/2024"}, {"when": "25/01/2024"}])
    assert rows.values[0, 0] == pytest.approx(march, abs=3) and list(rows.errors) == [1]
    assert "does not have the month first" in rows.errors[1]

    file = ask(store, job, "when\n04/05/2024\n25/01/2024\n")
    assert file.values[:, 0] == pytest.approx([april, 24], abs=3) and list(file.warnings) == ["OTHER_DATE_ORDER"]


def test_a_date_that_nothing_settles_is_its_rows_error(store):
    rows = [{"when": f"2024-01-{day:02}", "n": day % 3, "y": day} for day in range(1, 31)]
    answer = ask(store, learnt(store, rows), [{"when": "01/02/2024", "n": 1}, {"when": "13/01/2024", "n": 1}])
    assert list(answer.errors) == [0] and "the day or the month first" in answer.errors[0]


def test_one_instant_gets_one_answer_however_it_is_written(store):
    zone = ZoneInfo("America/New_York")
    times = [datetime(2024, month, 9, hour, tzinfo=zone) for month in range(1, 13) for hour in range(0, 24, 3)]
    job = learnt(store, [{"at": time.isoformat(), "y": time.hour} for time in times], inputs="at")
    assert served(store, job)[0].readings[0].time_zone == "America/New_York"
    noon = datetime(2024, 7, 4, 12, tzinfo=zone)
    spellings = [noon.isoformat(), "2024-07-04T16:00:00Z", "2024-07-04 12:00", noon.timestamp()]
    assert values(ask(store, job, [{"at": one} for one in spellings])) == [12] * 4
    assert values(ask(store, job, as_parquet(at=[noon.astimezone(ZoneInfo("Asia/Tokyo"))]))) == [12]
    with refused("BAD_VALUES", "no time zone 'Mars/Base'"):
        ask(store, job, as_parquet(at=pa.array([1], pa.timestamp("s", "Mars/Base"))))


@pytest.mark.parametrize("spellings", [["True", "False"], ["1", "0"], ["yes", "NO", "1", "0", "True", "false"]])
def test_every_spelling_of_true_is_one_value(store, spellings):
    job = learnt(store, [{"member": spellings[n % len(spellings)], "y": 10.5 * (n % 2 == 0)} for n in range(60)])
    given = [True, 1, 1.0, "1", "TRUE", "yes", "Y", False, 0, "no", "false"]
    answer = ask(store, job, [{"member": one} for one in given])
    assert values(answer) == [10.5] * 7 + [0] * 4 and answer.warnings == {}


def test_labels_of_true_and_false_match_in_any_spelling(store):
    rows = [{"n": n, "y": ["no", "yes", "no", "True"][2 * (n % 5 == 0) + (n >= 50)]} for n in range(100)]
    job = learnt(store, rows, task="classify")
    assert served(store, job)[0].classes == ["no", "yes"]
    result = evaluate(store, "m", b"n,y\n3,0\n95,1\n").result
    assert result.metrics["accuracy"] == 1 and not result.unknown_labels


def test_infinity_is_missing_in_every_form(store):
    rows = [{"ratio": "inf" if n % 10 == 0 else n, "y": -50 if n % 10 == 0 else n} for n in range(100)]
    job = learnt(store, [*rows, {"ratio": 1, "y": "-Infinity"}])
    assert sorted(reasons(job)) == ["INFINITE_VALUE", "INFINITE_VALUE", "ROWS_LEFT_OUT"]
    forms = [
        "ratio,n\n,1\nNaN,1\n-inf,1\n1e999,1\n",
        [{"ratio": one} for one in (None, np.nan, -np.inf, "Infinity")],
        as_parquet(ratio=[None, np.nan, -np.inf, np.inf]),
    ]
    for form in forms:
        answer = ask(store, job, form)
        assert answer.values[:, 0] == pytest.approx([-50] * 4, abs=1) and answer.errors == {}
        assert list(answer.warnings) == ["INFINITE_VALUE"] and "2 rows" in answer.warnings["INFINITE_VALUE"]


def test_what_training_never_saw_is_warned_of(store):
    job = learnt(store, [{"size": n, "colour": "red" if n % 2 else "blue", "y": n} for n in range(10, 60)])
    assert ask(store, job, [{"size": 80, "colour": "RED"}]).warnings == {}
    warnings = ask(store, job, [{"size": 5000, "colour": "green"}, {"size": None, "colour": "red"}]).warnings
    assert "10 to 59" in warnings["OUT_OF_RANGE"] and "'5000'" in warnings["OUT_OF_RANGE"]
    assert "'green'" in warnings["UNSEEN_CATEGORY"] and "'size'" in warnings["MISSING_VALUE"]
    assert reasons(evaluate(store, "m", b"size,colour,y\n20,green,20\n")) == ["UNSEEN_CATEGORY"]


def test_spellings_that_hardly_differ_are_one_value_but_short_codes_stay_apart(store):
    labels = ["up"] * 30 + ["UP", "up."] + ["Down", "down"] * 10 + ["Co", "CO"] * 5 + ["é", "e\u0301"]
    rows = [{"town": ["Bonn", "BONN", "Lyon"][n % 3], "y": label} for n, label in enumerate(labels)]
    manifest, _ = served(store, job := learnt(store, rows, task="classify", epochs=1))
    assert manifest.classes == ["CO", "Co", "Down", "e\u0301", "up"] and manifest.table[0].values == ["Bonn", "Lyon"]
    assert reasons(job) == ["SPELLINGS_MERGED"] * 2


def test_the_order_of_a_files_columns_does_not_change_the_model(store):
    rows = [{"b": n % 7, "a": n % 3, "y": n} for n in range(50)]
    first, second = (learnt(store, [dict(way(row.items())) for row in rows], epochs=2) for way in (list, reversed))
    assert file_of(store, first) == file_of(store, second)
