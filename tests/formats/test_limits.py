"""A small file that decodes to a huge table is refused before it takes the memory."""

import gzip
import json
import re
import zipfile
from io import BytesIO

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from netkiln.files.sources import open_source
from netkiln_core.formats import streams
from netkiln_core.formats.description import describe
from netkiln_core.formats.tables.documents import read_table
from netkiln_core.formats.tables.hints import NO_HINTS, ReadHints
from netkiln_core.formats.tables.limits import TableLimit, request_limit
from tests.support.checks import refused
from tests.support.samples import saved, zipped

SMALL = TableLimit(rows=5000, cells=40_000, objects=20_000, size_bytes=1 << 20, way_out="Send less.")


def read(content, hints=NO_HINTS):
    with open_source(BytesIO(content), "t", 1 << 40) as source:
        return read_table(source, hints)


def as_parquet(column, **options):
    return saved(lambda file: parquet.write_table(pa.table({"x": column}), file, compression="zstd", **options))


def repeated(value, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), pa.array([value]))


def workbook(cells, edit=lambda xml: xml, more_parts={}):  # noqa: B006
    """`edit` changes the sheet's XML."""
    book = openpyxl.Workbook()
    for (row, column), value in cells.items():
        book.active.cell(row, column, value)
    archive = zipfile.ZipFile(BytesIO(saved(book.save)))
    parts = {name: archive.read(name) for name in archive.namelist()}
    parts["xl/worksheets/sheet1.xml"] = edit(parts["xl/worksheets/sheet1.xml"])
    return zipped(parts | more_parts)


def with_shared_string(text, rows):
    strings = {"xl/sharedStrings.xml": f"<sst><si><t>{text}</t></si></sst>".encode()}
    cells = {(row, 1): 0 for row in range(1, rows + 1)}
    return workbook(cells, lambda xml: xml.replace(b't="n"', b't="s"'), strings)


LONG = "word " * 200
DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
EXPANDING = {
    "parquet-rows": (lambda: as_parquet(np.zeros(6000)), "5,000 rows"),
    "parquet-dictionary": (lambda: as_parquet(repeated(LONG, 2000), store_schema=False), "bytes"),
    "parquet-categorical": (lambda: as_parquet(repeated(LONG, 2000)), "bytes"),
    "parquet-after-nulls": (lambda: as_parquet([None] * 2000 + [LONG] * 2000), "bytes"),
    "parquet-views": (lambda: as_parquet(pa.array([LONG] * 2000, pa.large_string())), "bytes"),
    "parquet-groups": (lambda: as_parquet([LONG] * 2000, row_group_size=100), "bytes"),
    "parquet-delta": (lambda: as_parquet([LONG] * 2000, **DELTA), "bytes"),
    "parquet-fixed": (lambda: as_parquet(pa.array([None] * 2000, pa.binary(1000))), "bytes"),
    "parquet-list": (lambda: as_parquet([[0] * 50_000]), "40,000 cells"),
    "parquet-nested-texts": (lambda: as_parquet([[{"note": LONG}] * 2000]), "bytes"),
    "parquet-map": (lambda: as_parquet(pa.array([[("k", LONG)]] * 2000, pa.map_(pa.string(), pa.string()))), "bytes"),
    "sheet-diagonal": (lambda: workbook({(n, n): n for n in range(1, 200)}), "cells in a sheet"),
    "sheet-shared-string": (lambda: with_shared_string(LONG, 2000), "bytes"),
    "sheet-padding": (lambda: workbook({(1, 1): 1}, lambda xml: xml + b" " * (1 << 20)), "bytes"),
    "json-keys": (lambda: "\n".join(json.dumps({f"w{n}": 1}) for n in range(200)).encode(), "every key"),
    "json-values": (lambda: json.dumps([{"x": [[]] * 20_000}]).encode(), "JSON values"),
    "json-rows": (lambda: json.dumps([{}] * 6000).encode(), "5,000 rows"),
    "csv-cells": (lambda: b"1,2,3,4,5,6,7,8,9,0\n" * 4500, "40,000 cells"),
    "csv-short-rows": (lambda: (b"1," * 49 + b"1\n") * 200 + b"1\n" * 1000, "40,000 cells"),
    "csv-lines": (lambda: b"x\n1" + b"\n" * 6000, "5,000 lines"),
}


@pytest.mark.parametrize("case", EXPANDING)
def test_each_way_to_expand_is_counted(case):
    make, words = EXPANDING[case]
    with refused("DATA_TOO_LARGE", words, "Send less."):
        read(make(), ReadHints(tolerant=True, limit=SMALL))


def test_what_only_looks_large_is_read():
    hints = ReadHints(limit=SMALL)
    assert len(read(as_parquet([LONG * 20] + ["short"] * 4000), hints)) == 4001
    assert len(read(json.dumps([{"x": ',[{\\"' * 20_000}]).encode(), hints)) == 1
    assert read(with_shared_string("word", 50), hints).columns[0][1].as_py() == "word"


def test_a_small_server_takes_smaller_requests():
    content = as_parquet(np.zeros(600_000, np.int8))
    assert len(read(content, ReadHints(limit=request_limit(4 << 30)))) == 600_000
    with refused("DATA_TOO_LARGE", "500,000 rows", "netkiln batch"):
        read(content, ReadHints(limit=request_limit(10**9)))


def test_an_upload_is_held_to_the_limits_of_training():
    with refused("DATA_TOO_LARGE", "1,073,741,824 bytes"):
        describe(BytesIO(as_parquet(repeated(LONG * 100, 20_000), store_schema=False)), "t", 1 << 40)
    with refused("DATA_TOO_LARGE", "100,000,000 cells"):
        describe(BytesIO("\n".join(f'{{"w{n}":1}}' for n in range(15_000)).encode()), "t", 1 << 40)


def test_a_batch_job_sizes_its_blocks_by_the_largest_rows():
    content = as_parquet(["short"] * 2048 + [LONG * 10] * 4000)
    with open_source(BytesIO(content), "t", 1 << 30) as source:
        blocks = list(streams.stream_of(source, named_inputs=[], hints=NO_HINTS, whole=False).read(0, None))
    assert sum(len(block.table) for block in blocks) == 6048
    assert max(block.table.columns[0].nbytes for block in blocks) < 1.1 * streams.BLOCK_BYTES


@pytest.mark.parametrize("depth", [65, 900])
def test_deep_json_is_refused(depth):
    with refused("DATA_TOO_LARGE", "'x'", "64 levels"):
        read(b'{"x": ' + b"[" * depth + b"]" * depth + b"}")


def test_a_compressed_zip_is_not_unpacked_to_its_end():
    with refused("DATA_TOO_LARGE"):
        describe(BytesIO(gzip.compress(b"PK\x03\x04" + bytes(2 << 20))), "t", 1 << 20)


def without_references(xml):
    """The format lets a cell follow the one before it without naming its place."""
    return re.sub(rb' r="[AB]\d+"', b"", xml)


@pytest.mark.parametrize("edit", [lambda xml: xml, without_references])
def test_a_stray_cell_adds_one_row_and_one_column(edit):
    cells = {(1, 1): "a", (1, 2): "b"} | {(row, column): row * column for row in range(2, 50) for column in (1, 2)}
    near = read(workbook(cells | {(51, 4): "note"}))
    far = read(
        workbook(cells | {(1_048_576, 2): 7, (1_048_576, 1): 7, (51, 16_384): "note"}, edit), ReadHints(limit=SMALL)
    )
    assert far.names == near.names == ["a", "b", "3"] and len(far) == 50
    assert far.rows(0, 49).columns == near.columns
