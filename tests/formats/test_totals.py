"""Rows that are not data are left out, whether a file is read whole or in blocks."""

from io import BytesIO

import pytest

from netkiln_core.formats.findings import Findings
from netkiln_core.formats.tables import text_blocks
from netkiln_core.formats.tables.hints import NO_HINTS
from netkiln_core.formats.tables.reader import read_text

COUNT = 60
SUM = sum(range(COUNT)) + COUNT / 2
NAMED = "name,amount\n" + "".join(f"shop {n},{n}.5\n" for n in range(COUNT))
DATED = "day,kind,amount\n" + "".join(f"2024-03-{n % 28 + 1:02},k{n % 3},{n}.5\n" for n in range(COUNT))
NUMBERS = "a,b\n" + "".join(f"{n}.5,2\n" for n in range(COUNT))


def whole(text):
    return [read_text(text, "t")]


def in_blocks(text):
    blocks = text_blocks.TextBlocks(BytesIO(text.encode()), "t", "utf-8", NO_HINTS)
    return [table for table, _, _ in blocks.read(0, None)]


@pytest.fixture(params=[whole, in_blocks])
def read(request, monkeypatch):
    def rows_and_reasons(text):
        tables = request.param(text)
        findings = Findings(finding for table in tables for finding in table.findings)
        return sum(map(len, tables)), [finding.reason for finding in findings]

    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 150)
    return rows_and_reasons


@pytest.mark.parametrize(
    "text",
    [
        NAMED + f"Total,{SUM}\n",
        NAMED + f'TOTAL:,"{SUM:,}"\nAverage,{SUM / COUNT}\n',
        NAMED + f",{SUM}\n",
        NAMED.replace(",", ";").replace(".", ",") + f"Summe;{SUM:.2f}\n".replace(".", ","),
        DATED + "Total,,7\n",
        DATED + ",Grand total,7\n",
        DATED.replace("2024-03-20,k1,19.5", "Subtotal,,3\n2024-03-20,k1,19.5"),
        NUMBERS + f"{SUM},{2 * COUNT}\n",
    ],
)
def test_totals_are_left_out(read, text):
    assert read(text) == (COUNT, ["TOTALS_ROW"])


def test_a_repeated_header_is_left_out(read):
    assert read(NAMED + NAMED) == (2 * COUNT, ["REPEATED_HEADER"])


def test_data_that_only_looks_like_a_total_is_kept(read):
    assert read(NAMED + "Total,12.5\n") == (COUNT + 1, ["TOTALS_ROW"])
    assert read(NAMED.replace("shop 7,", "Total,")) == (COUNT, [])
    assert read("sex,region,n\n" + "Male,North,3\nFemale,North,4\nTotal,North,7\n" * 20) == (60, [])
    assert read("a,b\n0,0\n0,1\n1,0\n1,1\n") == (4, [])
    assert read(NUMBERS + "9000,9000\n") == (COUNT + 1, [])
