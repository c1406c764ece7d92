import csv
import gzip
import io
import json
from contextlib import suppress
from datetime import UTC, date, datetime

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netkiln import NetkilnError
from netkiln.files.sources import open_source
from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.description import describe
from netkiln_core.formats.tables.documents import read_table
from netkiln_core.formats.tables.hints import NO_HINTS
from netkiln_core.formats.tables.parsing import number_column
from netkiln_core.formats.tables.readings import learn_readings
from netkiln_core.formats.tables.roles import describe_column
from netkiln_core.formats.tables.table import Table, cells
from netkiln_core.formats.tables.times import times
from netkiln_core.kinds.base.alignment import aligned
from netkiln_core.kinds.base.table_hints import evaluation_hints
from netkiln_core.planning.plans import plan
from tests.support.checks import refused
from tests.support.samples import saved, zipped

HEADER = ["when", "code", "note", "price"]
ROWS = [
    ["2024-01-13", "007", 'a "fine" café, really', "1.5"],
    ["2024-01-14", "12", "so; so", ""],
    ["2024-01-15", "é", "it's €3", "-1200"],
]


def written(rows, **options):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n", **options}).writerows(rows)
    return text.getvalue()


def read(content, hints=NO_HINTS):
    with open_source(io.BytesIO(content.encode() if isinstance(content, str) else content), "t.csv", 1 << 24) as source:
        return read_table(source, hints)


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [
        ["Prices"],
        [],
        HEADER,
        *([date.fromisoformat(a), b, c, float(d) if d else None] for a, b, c, d in ROWS),
    ]:
        sheet.append(row)
    return saved(book.save)


CLEAN = written([HEADER, *ROWS])
TYPED = [{"when": a, "code": b, "note": c, "price": float(d) if d else None} for a, b, c, d in ROWS]
FORMS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": zipped({"t.csv": CLEAN}),
    "bom-crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "semicolons": written([HEADER, *ROWS], delimiter=";").replace("1.5", "1,5").replace("-1200", "-1.200"),
    "sep-line": "sep=|\n" + written([HEADER, *ROWS], delimiter="|"),
    "tabs-unquoted": "\n".join(map("\t".join, [HEADER, *ROWS])),
    "title": "Prices, by day\n\n" + CLEAN,
    "padded-title": "Prices,,,\n,,,\n" + CLEAN + ",,,\n\n",
    "padded-cells": written([[f" {cell} " for cell in row] for row in [HEADER, *ROWS]], quoting=csv.QUOTE_ALL),
    "trailing-separator": CLEAN.replace("\n", ",\n"),
    "missing-spelt-out": CLEAN.replace("so; so,", "so; so,N/A"),
    "json-lines": "// Exported\n"
    + "\n".join(json.dumps({key: value for key, value in row.items() if value}) for row in TYPED),
    "markdown-fence": f"```csv\n{CLEAN}```\n",
    "json-in-a-fence": f"```json\n{json.dumps(TYPED)}\n```\n",
    "json-array": json.dumps(TYPED, indent=1),
    "parquet": saved(lambda file: pa.parquet.write_table(pa.Table.from_pylist(TYPED), file)),
    "xlsx": workbook(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_files_values(form):
    table = read(FORMS[form])
    assert table.names == HEADER
    assert [table[name].to_pylist() for name in HEADER[:3]] == [[row[n] for row in ROWS] for n in range(3)]
    np.testing.assert_array_equal(
        number_column(learn_readings(table, {"price": "number"}), "price"), [1.5, np.nan, -1200]
    )


@pytest.mark.parametrize(
    ("text", "names", "first"),
    [
        (written(ROWS), ["1", "2", "3", "4"], ["2024-01-13", "2024-01-14", "2024-01-15"]),
        ("1  2.5 3\n 4 5   6 \n", ["1", "2", "3"], ["1", "4"]),
        ('"so it starts\t1\nplain\t0\nso it ends"\t1\n', ["1", "2"], ['"so it starts', "plain", 'so it ends"']),
        ('text,n\n"two\nlines",1\n5" disk,2\n', ["text", "n"], ["two\nlines", '5" disk']),
        ("Go.\tVa !\nRun!\tCours !\n", ["1", "2"], ["Go.", "Run!"]),
        ("a,b\nx,1,2\ny,3,4\n", ["1", "a", "b"], ["x", "y"]),
        ("one long string of cliches\nso dull it hurts\n", ["1"], ["one long string of cliches", "so dull it hurts"]),
        ("value\n1\n2\n", ["value"], ["1", "2"]),
    ],
)
def test_no_row_is_lost_to_a_header_or_a_quote(text, names, first):
    table = read(text)
    assert (table.names, table.columns[0].to_pylist()) == (names, first)


@pytest.mark.parametrize("title", ["|2x5 Second draw", "% Second draw", "Second draw"])
def test_a_title_above_rows_without_a_header_needs_no_mark(title):
    table = read(f"{title}\n25, clerk, 40, no\n38, baker, 50, yes\n44, clerk, 35, no\n")
    assert not table.has_header and table["1"].to_pylist() == ["25", "38", "44"]


@pytest.mark.parametrize(
    ("text", "words"),
    [(CLEAN + "2024-01-16,1\n" + written(ROWS), "Line 5"), ("a,b\n", "no rows"), ('{"a": 1}\n{"a": \n', "Line 2")],
)
def test_a_broken_table_is_refused_with_the_line(text, words):
    with refused("BAD_TABLE", words):
        read(text)


@given(
    st.lists(st.tuples(st.text('ab ,;"\n\té', max_size=12), st.integers()), min_size=3, max_size=8),
    st.sampled_from(",;"),
)
def test_whatever_a_csv_writer_quotes_reads_back(rows, separator):
    table = read(written([("text", "n"), *rows], delimiter=separator, quoting=csv.QUOTE_NONNUMERIC))
    assert [table[name].to_pylist() for name in ("text", "n")] == [
        [text.strip() for text, _ in rows],
        [str(n) for _, n in rows],
    ]


@given(
    st.text('a1 ,;\t"\n{}[]:.-#', max_size=60) | st.binary(max_size=30).map(lambda junk: FORMS["parquet"][:-40] + junk)
)
def test_noise_is_described_or_refused(content):
    with suppress(NetkilnError):
        part = describe(io.BytesIO(content.encode() if isinstance(content, str) else content), "t", 1 << 20).parts[0]
        assert part.table_problem or (part.rows and part.columns)


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1,234", "5.5"], [1234, 5.5]),
        (["1,234", "5,5"], [1.234, 5.5]),
        (["1 234,5", "(3)", "\N{MINUS SIGN}2", "€4", "5%", "1e3"], [1234.5, -3, -2, 4, 5, 1000]),
    ],
)
def test_numbers_in_their_usual_spellings(texts, values):
    assert number_column(learn_readings(Table("t", ["n"], [cells(texts)]), {"n": "number"}), "n").tolist() == values


def test_a_word_among_numbers_is_named():
    with refused("BAD_VALUES", "Row 2", "'abc'", "'n'"):
        number_column(read("n,m\n1,1\nabc,2\n"), "n")


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-14 13:05",
        "14/03/2024 13:05:00",
        "3/14/24 1:05 PM",
        "14 March 2024 13:05",
        "Mar 14, 2024 13:05",
        "2024-03-14T14:35:00+01:30",
    ],
)
def test_times_in_their_usual_spellings(text):
    assert times(cells([text]), "").instants("")[0] == datetime(2024, 3, 14, 13, 5, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("text", ["20240314", "45365", "1710374400", "1710374400000"])
def test_numbers_are_dates_in_a_column_named_so(text):
    table = read(f"Order Date,amount\n{text},{text}\n")
    assert [describe_column(table, name).role for name in table.names] == ["date", "number"]
    assert times(table["Order Date"], "").instants("")[0] == datetime(2024, 3, 14, tzinfo=UTC).timestamp()


def test_an_ambiguous_date_is_never_guessed():
    with refused("AMBIGUOUS_DATE", "'01/02/2024'"):
        learn_readings(read("day\n01/02/2024\n01/03/2024\n"), {"day": "date"})


def test_columns_go_by_name_or_else_by_position():
    headed, headerless = Manifest(columns=["text", "mood"]), Manifest(columns=["1", "2"], headerless=True)
    headed.spec.target[:], headerless.spec.target[:] = ["mood"], ["2"]
    assert aligned(read("MOOD,n,Text\nup,1,fine\n"), headed, ["text"])["text"].to_pylist() == ["fine"]
    assert aligned(read("fine,1\ndull,0\n"), headed, ["text"])["text"].to_pylist() == ["fine", "dull"]
    for text in ("fine\ndull\n", "review,stars\nfine,1\ndull,0\n"):
        assert aligned(read(text, evaluation_hints(headerless)), headerless, ["1"])["1"].to_pylist() == ["fine", "dull"]


REVIEWS = "id,Review Text,stars,score\n" + "".join(f"{n},this is review {n},{n % 5},{n / 7}\n" for n in range(60))


def planned(text, **spec):
    return plan(describe(io.BytesIO(text.encode()), "t", 1 << 20), TrainingSpec.parse(spec))


def test_the_task_follows_from_the_columns():
    for target, task in {"STARS": "classify", 4: "regress"}.items():
        kind, spec = planned(REVIEWS, target=target, network="gru")
        assert (kind.name, spec.task, spec.inputs) == ("text", task, ("Review Text",))
    kind, spec = planned(REVIEWS, target="score", roles={"Stars": "category"})
    assert (kind.name, spec.roles) == ("table", {"Review Text": "text", "stars": "category"})
    assert planned(REVIEWS, target="stars", roles={4: "id"}).kind.name == "text"
    assert planned(",x,y\n0,5,a\n1,7,a\n2,6,b\n", target="y")[1].inputs == ("x",)
    kind, spec = planned("movieId,timestamp,userId,rating\n" + "1,964982703,1,4\n" * 3, target="rating")
    assert (kind.name, spec.inputs) == ("ratings", ("userId", "movieId"))
    assert planned("day,sales\n2024-01-01,3\n2024-01-02,4\n", target="sales")[1].task == "forecast"
    assert planned("Once upon a time, there was a kiln.\nIt was hot.\n\nThe end\n")[1].task == "generate"


@pytest.mark.parametrize(
    ("spec", "reason", "words"),
    [
        ({}, "NO_TARGET", "'stars'"),
        ({"target": "lable"}, "NO_SUCH_COLUMN", "'lable'. Set target to one of: 'id'"),
        ({"target": "stars", "image_shape": "8x8"}, "WRONG_SHAPE", "[1, 8, 8]"),
        ({"target": "stars", "horizon": 2, "network": "mlp"}, "BAD_SPEC", "lstm"),
        ({"target": "score", "class_weights": "balanced"}, "BAD_SPEC", "class_weights"),
        ({"target": "review_text", "task": "forecast"}, "BAD_VALUES", "must hold numbers"),
        ({"task": "generate", "network": {"kind": "gru", "bidirectional": True}}, "BAD_SPEC", "bidirectional"),
    ],
)
def test_a_plan_that_cannot_work_is_refused(spec, reason, words):
    with refused(reason, words):
        planned(REVIEWS, **spec)
