"""What is not understood is refused with its cause, and never falls into the nearest task."""

import json
from io import BytesIO

import pytest

from netkiln.data.description import describe
from netkiln.data.plans import plan
from netkiln.specs import TrainingSpec
from tests.support.checks import refused
from tests.support.samples import csv_text, customers, json_lines, story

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
    assert planned(content, task="generate")[0] == "corpus"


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
    assert planned(text)[0] == "corpus"
