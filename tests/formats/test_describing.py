"""A table that is described in blocks gets the description that it would get whole."""

import gzip
import json
from io import BytesIO

import numpy as np
import pandas as pd
import pytest

from netkiln_core.formats.description import describe
from netkiln_core.formats.tables import column_values, describing, parquet, text_blocks
from tests.support.checks import refused

ROWS = 1500
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "key": [f"k{n}" for n in range(ROWS)],
        "late_fraction": [*range(ROWS - 1), 0.5],
        "price": np.where(rng.random(ROWS) < 0.1, np.nan, rng.random(ROWS).round(2)),
        "code": rng.choice(["007", "12", "é", "NA"], ROWS),
        "date": [20240101 + n % 28 for n in range(ROWS)],
        "day": [*[20240101] * (ROWS - 1), 3],
        "when": [f"2024-01-{1 + n % 28:02}" for n in range(ROWS)],
        "note": [f'a "long", rambling\nnote {n % 700}' for n in range(ROWS)],
        "tags": rng.choice(["joy", "fear", "rage", "joy;fear", "fear;rage"], ROWS),
    }
)
CSV = FRAME.to_csv()
FILES = {
    "csv": CSV.encode(),
    "gzip-crlf-bom": gzip.compress(CSV.replace("\n", "\r\n").encode("utf-8-sig")),
    "utf-16": CSV.encode("utf-16"),
    "decimal-commas": FRAME.to_csv(sep=";", decimal=",", index=False).encode("cp1252"),
    "json-lines": (FRAME.to_json(orient="records", lines=True) + json.dumps({"late_key": 1})).encode(),
    "parquet": FRAME.assign(lists=[[1, 2], None] * (ROWS // 2)).to_parquet(),
    "labels": b"cat\ndog\n10\nNone\n" * 5000,
    "totals": ("Sales\nshop,n\n" + "a,2\nb,3\n" * 5000 + "Total,25000\n").encode(),
    "late-column": ("a,b,\n" + "1,2,\n" * 9000 + "1,2,3\n").encode(),
    "prose": "".join(f"Line {n} of a long story goes on and on\n\n" for n in range(ROWS)).encode(),
}


def described(content):
    return describe(BytesIO(content), "t", 1 << 30)


def use_small_blocks(monkeypatch):
    monkeypatch.setattr(describing, "MAX_WHOLE_CHARACTERS", 0)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 30_000)
    monkeypatch.setattr(parquet, "_MAX_BLOCK_ROWS", 400)
    monkeypatch.setattr(column_values, "_MAX_HASHES", 1000)


@pytest.mark.parametrize("form", FILES)
def test_blocks_give_the_whole_files_description(form, monkeypatch):
    whole = described(FILES[form])
    use_small_blocks(monkeypatch)
    assert described(FILES[form]) == whole and whole.parts[0].rows


def test_the_counts_are_exact(monkeypatch):
    use_small_blocks(monkeypatch)
    [part] = described(FILES["gzip-crlf-bom"]).parts
    values = FRAME.replace("NA", None)
    assert (part.rows, part.characters) == (ROWS, len(CSV))
    assert [column.distinct for column in part.columns[1:]] == values.nunique().tolist()
    assert [column.missing for column in part.columns[1:]] == values.isna().sum().tolist()


def test_faults_in_a_later_block_are_found(monkeypatch):
    use_small_blocks(monkeypatch)
    start = b"a,b\n" + b"1,2\n" * 9000
    assert "Row 9,001 of t: The line has 3 cells" in described(start + b"1,2,3\n").parts[0].table_problem
    with refused("BAD_ENCODING", "--encoding"):
        describe(BytesIO(start + b"1,\xff\n"), "t", 1 << 30, "utf-8")
