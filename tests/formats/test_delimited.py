"""Delimited text that csv.Sniffer or Arrow's parser alone would misread, beside what each of them makes of it."""

import csv
from io import BytesIO

import pyarrow as pa
import pytest
from pyarrow import csv as arrow_csv

from netkiln_core.formats.tables import sniffing
from netkiln_core.formats.tables.csv_parser import NO_DELIMITER
from netkiln_core.formats.tables.hints import NO_HINTS, ReadHints
from netkiln_core.formats.tables.reader import read_text
from netkiln_core.formats.tables.sniffing import DELIMITERS, sniff
from tests.support.checks import refused


def rows_of(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def by_sniffer_alone(text):
    try:
        return csv.Sniffer().sniff(text, DELIMITERS).delimiter
    except csv.Error:
        return NO_DELIMITER


def by_arrow_alone(text, delimiter):
    try:
        table = arrow_csv.read_csv(
            BytesIO(text.encode()),
            parse_options=arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            convert_options=arrow_csv.ConvertOptions(column_types=dict.fromkeys("ab", pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return rows_of(table)


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [
        pytest.param("a fine film\na dull plot\nno real story\n", NO_DELIMITER, id="sentences"),
        pytest.param("Prices\nday,price\n1,2\n3,4\n5,6\n", ",", id="title"),
        pytest.param("a,b\n1,2\n3\n5,6\n7,8\n", ",", id="broken-row"),
        pytest.param("kg\n" + "2,5\n" * 30, NO_DELIMITER, id="decimal-commas"),
        pytest.param("1  2.5 3\n 4 5   6\n7 8 9\n", " ", id="aligned-columns"),
        pytest.param("so,'tis true',he said\t1\nno,'twas not',she said\t0\n", "\t", id="apostrophes"),
    ],
)
def test_the_delimiter_is_found_where_the_sniffer_alone_fails(text, delimiter):
    assert by_sniffer_alone(text) != delimiter
    assert sniff(text, NO_HINTS).delimiter == delimiter


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [
        ("name|age\n" + "Smith, Jo|41\n" * 5, "|"),
        ("1,5;2,5\n" * 5, ";"),
        ("a, b\n26, 1, \n" + "97, 7\n" * 20, ","),
    ],
)
def test_of_two_delimiters_that_fit_the_likelier_is_taken(text, delimiter):
    assert sniff(text, NO_HINTS).delimiter == delimiter


@pytest.mark.timeout(20)
def test_many_quotes_do_not_hold_up_the_sniffer():
    row = ',"a",' + '"' * 3000 + "x;1\n"
    assert sniff(row * 5, NO_HINTS).delimiter in ",;"


def test_a_sample_may_end_inside_a_quoted_cell(monkeypatch):
    monkeypatch.setattr(sniffing, "_SAMPLE_LINES", 30)
    assert sniff("n,text\n" + '1,"one\ntwo\nthree"\n' * 50, NO_HINTS).delimiter == ","


@pytest.mark.parametrize(
    ("text", "delimiter", "rows"),
    [
        pytest.param('a,b\n1, "x, y"\n2, " z"\n', ",", [("1", "x, y"), ("2", " z")], id="padding-before-a-quote"),
        pytest.param('a,b\n1,"x\n2,"y, z"\n3,w\n', ",", [("1", '"x'), ("2", "y, z"), ("3", "w")], id="stray-quote"),
        pytest.param('a\tb\n"x\t1\ny"\t2\n', "\t", [('"x', "1"), ('y"', "2")], id="two-stray-quotes"),
        pytest.param('a  b\n "x  y"   1\nz 2 \n', " ", [("x  y", "1"), ("z", "2")], id="aligned-columns"),
        pytest.param(
            "a,b\n1,2,\n3,4\n# note\n5,6\n--\n7,8\n", ",", list(zip("1357", "2468", strict=True)), id="widths"
        ),
    ],
)
def test_cells_are_read_where_arrow_alone_fails(text, delimiter, rows):
    assert by_arrow_alone(text, delimiter) != rows
    assert rows_of(read_text(text, "t")) == rows


def test_a_declared_delimiter_may_be_any_character():
    assert rows_of(read_text('sep=§\na§b\n1§"§ 2"\n', "t")) == [("1", "§ 2")]


def test_rows_that_do_not_fit_keep_their_place():
    text = 'a,b\n1,2\n\n# note\n3\n,\n4,"x\ny"\n5,6,7\n8,9\n8,9\n8,9\n'
    table = read_text(text, "t", ReadHints(tolerant=True))
    assert rows_of(table)[:5] == [("1", "2"), ("3", ""), ("4", "x\ny"), ("5", "6"), ("8", "9")]
    assert list(table.faults) == [1, 3]


def test_an_error_counts_lines_and_not_rows():
    with refused("BAD_TABLE", "Line 7 of t has 3 cells"):
        read_text('Title\na,b\n1,"x\ny"\n\n2,z\n3,4,5\n6,7\n8,9\n', "t")
