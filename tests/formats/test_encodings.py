from io import BytesIO

import pytest

from netkiln.files.text import find_encoding
from netkiln_core.formats.description import describe
from tests.support.checks import refused
from tests.support.samples import csv_text


def table(words):
    return csv_text([{"word": words[row % len(words)], "amount": row / 8} for row in range(60)])


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("utf-8", ["Zürich", "東京"]),
        ("utf-16", ["Zürich", "東京"]),
        ("cp1252", ["£3.50", "£12"]),
        ("cp1252", ["España", "città", "“so”"]),
        ("cp1250", ["Łódź", "Kraków", "Poznań", "Wrocław"]),
        ("cp1251", ["Самара", "Пермь"]),
        ("cp1253", ["Αθήνα", "Πάτρα"]),
        ("cp932", ["東京", "大阪"]),
        ("gb18030", ["北京", "上海"]),
        ("cp949", ["서울", "부산"]),
    ],
)
def test_the_encoding_is_found_and_shown(encoding, words):
    dataset = describe(BytesIO(table(words).encode(encoding)), "t", 1 << 20)
    assert dataset.parts[0].columns[0].examples == words and dataset.encoding == encoding
    assert [one.reason for one in dataset.warnings] == ([] if "utf" in encoding else ["ENCODING_GUESSED"])


def test_a_long_plain_start_does_not_decide():
    assert find_encoding(BytesIO(b"plain,1\n" * 100_000 + "Zürich,2\n".encode())) == "utf-8"


def test_a_few_letters_are_read_as_in_training():
    assert find_encoding(BytesIO("city\nİzmir\n".encode("cp1254")), expected="cp1254") == "cp1254"


def test_a_given_encoding_is_taken_at_its_word(store):
    content = table(["Самара", "Пермь"]).encode("cp1251")
    found, given = (store.datasets.add(BytesIO(content), "t", encoding=name) for name in ("", "KOI8_R"))
    assert found.parts[0].columns[0].examples[0] == "Самара"
    assert (given.encoding, given.parts[0].columns[0].examples[0], given.warnings) == ("koi8-r", "яЮЛЮПЮ", [])
    for name, words in {
        "utf-8": "cannot be read as utf-8",
        "zlib": "no encoding 'zlib'",
        "utf-7": "no encoding",
    }.items():
        with refused("BAD_ENCODING", words):
            store.datasets.add(BytesIO(content), "t", encoding=name)
