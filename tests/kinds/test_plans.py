"""What is not understood is refused with its cause, and never falls into the nearest task."""

import json
from io import BytesIO

import numpy as np
import pytest

from netkiln.specs import TrainingSpec
from netkiln_core.formats.description import describe
from netkiln_core.planning.plans import plan
from tests.support.checks import refused
from tests.support.jobs import reasons, train
from tests.support.samples import QUICK, csv_text, customers, digits, json_lines, npz, picture, reviews, story, zipped

ROWS = customers(80)


def planned(content, name="t", **spec):
    content = content.encode() if isinstance(content, str) else content
    return plan(describe(BytesIO(content), name, 1 << 24), TrainingSpec.parse(spec))


def with_a_long_line(text):
    lines = text.splitlines()
    return "\n".join([*lines[:30], lines[30] + lines[31], *lines[32:]])


DAMAGED = {
    "cut-json": (json.dumps(ROWS)[:-40], "not valid JSON"),
    "cut-json-lines": (json_lines(ROWS)[:-40], "Line 80"),
    "long-line": (with_a_long_line(csv_text(ROWS)), "Line 31"),
    "long-line-of-words": (with_a_long_line("first|second|third\n" + "so|it|goes\n" * 50), "Line 31"),
    "ragged": ("".join(";".join(map(str, range(n, n + 2 + n % 5))) + "\n" for n in range(90)), "differing numbers"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_table_trains_no_text_generator(damage):
    content, cause = DAMAGED[damage]
    with refused("BAD_TABLE", cause, "set task to generate"):
        planned(content)
    assert planned(content, task="generate").kind.name == "language"


def test_a_list_of_numbers_is_no_text_either():
    with refused("NO_TARGET"):
        planned("\n".join(str(n / 7) for n in range(90)), "levels.txt")


@pytest.mark.parametrize(
    "text",
    [
        story(50),
        "The kiln is hot, the clay is cold,\nThe fire is young, the potter old.\nAnd so, we wait.\nIt is late.\n" * 20,
        "int a = 1;\nint b = f(a, 2);\nreturn a + b;\n" * 20,
    ],
)
def test_writing_is_still_a_text(text):
    assert planned(text).kind.name == "language"


def scans(rows):
    """A table that names an image in each row, beside those images."""
    named = [{"scan": f"images/{n}.png", **row} for n, row in enumerate(rows)]
    return zipped({"labels.csv": csv_text(named), **{row["scan"]: picture(digits()[0][0]) for row in named}})


PATHS = [{"photo": f"img/day {n} of May.JPG", "size": n % 7, "y": n % 2} for n in range(60)]
MOODS = ["joy", "anger", "fear", "joy;anger", "fear;joy"]
REFUSED = {
    "paths-alone": (csv_text(PATHS), {"inputs": "photo"}, "FILES_MISSING", "'img/day 0 of May.JPG'"),
    "only-paths": (csv_text([{"photo": row["photo"], "y": row["y"]} for row in PATHS]), {}, "FILES_MISSING", "'photo'"),
    "only-ids": (csv_text([{"image_id": f"a{n}f", "y": n % 2} for n in range(60)]), {}, "NO_INPUT", "'image_id'"),
    "units": (csv_text([{"x": n % 9, "y": f"{n % 40} kg"} for n in range(200)]), {}, "UNCLEAR_TARGET", "'0 kg'"),
    "all-differ": (csv_text([{"x": n % 9, "y": f"a{n}"} for n in range(60)]), {}, "UNCLEAR_TARGET", "60 different"),
    "several-labels": (csv_text([{"x": n, "y": MOODS[n % 5]} for n in range(60)]), {}, "SEVERAL_LABELS", "'joy;anger'"),
    "lists-of-labels": (
        json_lines({"x": n, "y": MOODS[n % 5].split(";")} for n in range(60)),
        {},
        "SEVERAL_LABELS",
        "",
    ),
    "image-to-real": (scans({"y": n * 1.37} for n in range(40)), {}, "NOT_SUPPORTED", "cannot yet predict a number"),
    "image-to-age": (scans({"age": n % 25} for n in range(90)), {"target": "age"}, "NOT_SUPPORTED", "25 different"),
    "image-regress": (scans({"y": n % 2} for n in range(9)), {"task": "regress"}, "NOT_SUPPORTED", "cannot yet"),
    "image-and-column": (
        scans({"age": n, "y": n % 2} for n in range(9)),
        {"inputs": "scan,age"},
        "NOT_SUPPORTED",
        "'age'",
    ),
    "unused-key": (scans({"y": n % 2} for n in range(9)), {"window": 4}, "BAD_SPEC", "spec.window"),
    "wrong-guess": ("day,y\n2024-01-01,up\n2024-01-02,down\n", {}, "BAD_VALUES", "taken to be forecast"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_learnt_is_said_plainly(case):
    content, spec, reason, words = REFUSED[case]
    with refused(reason, words):
        planned(content, **{"target": "y", **spec})


def test_classes_are_taken_where_they_are_plausible_or_asked_for():
    assert planned(scans({"label": n % 25} for n in range(90)))[1].task == "classify"
    assert planned(REFUSED["image-to-age"][0], task="classify")[1].task == "classify"
    assert planned(REFUSED["several-labels"][0], target="y", task="classify").kind.name == "table"
    towns = ["Paris, France", "Lyon, France", "Bonn, Germany"]
    assert planned(csv_text([{"x": n, "y": towns[n % 3]} for n in range(60)]), target="y")[1].task == "classify"


def test_a_column_that_is_left_out_is_warned_of(store):
    job = train(store, csv_text(PATHS).encode(), spec={"target": "y", **QUICK})
    assert job.resolved_spec.inputs == ["size"] and reasons(job) == ["COLUMNS_LEFT_OUT"]
    assert "the files that 'photo' names" in job.result.warnings[0].message


def test_a_quantity_is_not_taken_for_the_labels_of_images(store):
    with refused("NOT_SUPPORTED", "50 different numbers in 50 rows"):
        train(store, npz(x=digits()[0][:50], y=np.arange(50) * 3))


@pytest.mark.parametrize(
    ("content", "spec", "kind", "hidden"),
    [
        (story(50), {}, "lstm", 8),
        (csv_text(reviews(60)), {"target": "mood", "inputs": "text"}, "gru", 8),
        (csv_text(ROWS), {"target": "churned"}, "mlp", (8,)),
        (npz(x=digits()[0][:50], y=digits()[1][:50]), {}, "mlp", (8,)),
    ],
    ids=range(4),
)
def test_a_networks_keys_need_no_kind(content, spec, kind, hidden):
    network = planned(content, network={"hidden": 8}, **spec)[1].network
    assert (network.kind, network.hidden) == (kind, hidden)


@pytest.mark.parametrize(
    ("content", "spec", "words"),
    [
        (story(50), {"network": {"kind": "gru", "naive_bayes": True}}, "naive_bayes has no meaning for generate"),
        (
            csv_text(reviews(60)),
            {"target": "stars", "task": "regress", "inputs": "text", "network": {"naive_bayes": True}},
            "is for classify",
        ),
        (npz(x=digits()[0][:50], y=digits()[1][:50]), {"network": {"bins": 8}}, "bins has no meaning for images"),
        (csv_text(ROWS), {"target": "churned", "horizon": 2, "task": "classify"}, "horizon has no meaning for a table"),
        (story(50), {"ensemble": 2}, "ensemble has no meaning"),
        (
            csv_text(reviews(60)),
            {"target": "mood", "inputs": "text", "ensemble": {"method": "folds"}},
            "restarts, boost",
        ),
    ],
    ids=range(6),
)
def test_a_key_that_a_kind_would_not_read_is_refused(content, spec, words):
    with refused("BAD_SPEC", words):
        planned(content, **spec)


def test_a_key_that_the_default_network_lacks_is_refused():
    with refused("BAD_SPEC", "spec.network.lstm", "no key 'bins'"):
        planned(story(50), network={"bins": 8})
