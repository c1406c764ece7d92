"""Files and models that cost far more than their size suggests."""

import gzip
from io import BytesIO

import numpy as np
import openpyxl
import pyarrow as pa
from pyarrow import parquet

from tests.support.graphs import COUNTER, graph
from tests.support.samples import saved

LARGE_CSV_BYTES = 347_000_000


def write_large_csv(path):
    rng = np.random.default_rng(0)
    plans = ["basic", "plus", "gold"]
    rows = [
        f"{rng.integers(18, 90)},{rng.choice(plans)},{rng.uniform(0, 999):.2f},2021-03-{day:02},{visits}\n"
        for visits, day in enumerate(rng.integers(1, 29, 20_000))
    ]
    lines = "".join(rows).encode()
    with path.open("wb") as file:
        file.write(b"age,plan,spend,joined,visits\n")
        for _ in range(LARGE_CSV_BYTES // len(lines)):
            file.write(lines)


def expanding_tables():
    """A few kilobytes each, which stand for gigabytes."""
    one_long_value = pa.DictionaryArray.from_arrays(np.zeros(1_000_000, np.int32), ["x" * 100_000])
    repeated = BytesIO()
    parquet.write_table(pa.table({"plan": one_long_value}), repeated, compression="zstd", store_schema=False)
    workbook = openpyxl.Workbook()
    for row in (["age", "plan"], [30, "gold"], [40, "plus"]):
        workbook.active.append(row)
    workbook.active["XFD1048576"] = "stray"
    new_key_in_each_row = "".join(f'{{"k{n % 19_000}": 1}}\n' for n in range(200_000))
    return {
        "repeated.parquet": repeated.getvalue(),
        "stray.xlsx": saved(workbook.save),
        "sparse.jsonl.gz": gzip.compress(new_key_in_each_row.encode()),
        "deep.json": b'[{"age": ' + b"[" * 100_000 + b"]" * 100_000 + b"}]",
    }


COSTLY_MODELS = {
    "counter": COUNTER,
    # As many zeros as the caller asks for.
    "fill": graph("(int64[1] size) => (float[n] y) { y = ConstantOfShape(size) }"),
    # A product of two square matrices, whose side is a float input.
    "float-cost": graph("""
        (float[1] side) => (float total) {
            whole = Cast<to = 7>(side)
            shape = Concat<axis = 0>(whole, whole)
            square = ConstantOfShape<value = float[1] {1}>(shape)
            product = MatMul(square, square)
            total = ReduceSum<keepdims = 0>(product)
        }"""),
    # Twelve heads of attention over each row's tokens, as in a small transformer.
    "attention": graph("""
        (float[n, tokens] x) => (float[n, 12] y)
        <int64[2] first = {1, 3}, int64[2] second = {1, 2}, int64[4] heads = {1, 12, 1, 1}, int64[2] last = {2, 3}> {
            queries = Unsqueeze(x, first)
            keys = Unsqueeze(x, second)
            all_queries = Tile(queries, heads)
            scores = Mul(all_queries, keys)
            weights = Softmax(scores)
            y = ReduceSum<keepdims = 0>(weights, last)
        }"""),
}
