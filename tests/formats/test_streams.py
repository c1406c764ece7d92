"""Reading in blocks, and from the middle, gives what reading whole does."""

import csv
import gzip
from io import BytesIO, StringIO
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from netkiln.files.sources import open_source
from netkiln_core.formats import streams
from netkiln_core.formats.tables import text_blocks
from netkiln_core.formats.tables.hints import NO_HINTS
from netkiln_core.formats.tables.reader import read_text
from tests.support.samples import npy, saved


def in_pieces(content):
    def opened():
        with open_source(BytesIO(content), "t", 1 << 30) as source:
            return streams.stream_of(source, named_inputs=[], hints=NO_HINTS, whole=False)

    return [block for start, stop in pairwise([0, *opened().ends()]) for block in opened().read(start, stop)]


def rows_of(*tables):
    return [row for table in tables for row in zip(*(one.to_pylist() for one in table.columns), strict=True)]


@given(
    st.lists(st.lists(st.text('ab1 ,;\t"\n-é', max_size=6), min_size=2, max_size=2), max_size=60),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
)
def test_blocks_and_the_whole_file_agree_with_pythons_csv_reader(rows, separator, quoting, packed):
    rows = [[cell.replace("\n", " ") for cell in row] for row in rows] if separator == "\t" else rows
    csv.writer(file := StringIO(), delimiter=separator, quoting=quoting).writerows(
        [["n", "a", "b"], *([n, "x", "y"] for n in range(250)), *([n, *row] for n, row in enumerate(rows * 3))]
    )
    text = file.getvalue()
    plain = rows_of(read_text(text.replace("\r", ""), "t"))
    by_python = csv.reader(StringIO(text), delimiter=separator, skipinitialspace=separator != "\t")
    assert list(map(tuple, by_python))[1:] == plain
    with patch.object(text_blocks, "BLOCK_BYTES", 300):
        blocks = in_pieces(gzip.compress(text.encode()) if packed else text.encode())
    assert len(blocks) > 3 and rows_of(*(block.table for block in blocks)) == plain


@pytest.mark.parametrize(("line", "fault"), [('7,"stray', False), ('7,5" disk', False), ("7", True), ("7,a,b", True)])
def test_an_odd_line_costs_no_other_row(monkeypatch, line, fault):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 200)
    lines = ["n,word", *(f"{n},w" for n in range(200))]
    lines[120] = line
    blocks = in_pieces("\n".join(lines).encode())
    assert [row[0] for row in rows_of(*(block.table for block in blocks))] == [one.split(",")[0] for one in lines[1:]]
    assert sum(len(block.table.faults) for block in blocks) == fault


@given(st.integers(1, 90), st.integers(1, 40), st.integers(1, 25), st.booleans())
def test_parquet_and_arrays_can_be_cut_anywhere(rows, group, step, fortran):
    values = np.arange(rows * 2).reshape(rows, 2).copy("F" if fortran else "C")
    with patch.object(streams, "MAX_BLOCK_ROWS", step):
        blocks = in_pieces(
            saved(lambda file: parquet.write_table(pa.table({"n": values[:, 0]}), file, row_group_size=group))
        )
        assert [n for (n,) in rows_of(*(block.table for block in blocks))] == values[:, 0].tolist()
        assert np.concatenate([block.arrays[""] for block in in_pieces(npy(values))]).tolist() == values.tolist()
