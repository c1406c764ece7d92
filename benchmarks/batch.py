"""Batch prediction through the CLI: its rate beside onnxruntime's, its peak memory, and what a second worker gains.

python -m benchmarks.batch [rate] [memory] [workers]
"""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv, parquet

from netkiln_core.runtime.sessions import Session
from tests.support.processes import Server
from tests.support.samples import digits

CORES = sorted(os.sched_getaffinity(0))[:2]


@contextmanager
def cluster(home, *cores):
    """A service, and a warm worker on each set of cores."""
    with ExitStack() as stack:
        server, workers = stack.enter_context(Server(home, "serve", allowed_roots=home)), []
        for own in cores:
            os.sched_setaffinity(0, own)
            workers.append(stack.enter_context(Server(home, "worker")))
        os.sched_setaffinity(0, CORES)
        for worker in workers:
            worker.trainer()
        yield server, workers


def seconds(server, model, file):
    start = time.monotonic()
    server.cli("batch", model, file.as_uri(), "--output", (file.parent / "out.parquet").as_uri(), "--overwrite")
    return time.monotonic() - start


def images(rows):
    large = np.pad(digits()[0].repeat(3, 1).repeat(3, 2), [(0, 0), (2, 2), (2, 2)])
    return np.resize(large, (rows, 28, 28))


def image_file(home, form, rows=2_000_000):
    flat, file = images(50_000).reshape(-1, 784), home / f"{form}.parquet"
    forms = {
        "bytes": lambda: {
            "image": pa.FixedSizeBinaryArray.from_buffers(pa.binary(784), len(flat), [None, pa.py_buffer(flat)])
        },
        "lists": lambda: {"image": pa.FixedSizeListArray.from_arrays(flat.ravel(), 784)},
        "columns": lambda: {f"p{n}": column for n, column in enumerate(flat.T)},
    }
    table = pa.table(forms[form]())
    with parquet.ParquetWriter(file, table.schema, use_dictionary=form != "bytes") as writer:
        for _ in range(rows // len(table)):
            writer.write_table(table)
    return file, rows


def bare_rate(graph):
    """The best of several batch sizes, with a one-thread session for each core."""

    def rate(rows):
        inputs = {"image": images(rows)[:, None].astype(np.float32)}
        with ThreadPoolExecutor(len(CORES)) as pool:
            return sum(pool.map(lambda _: rows / Session(graph, threads=1).seconds(inputs, 1), CORES))

    return max(map(rate, (32, 128, 512)))


def rate(home):
    with cluster(home, CORES) as (server, _):
        server.cli("models", "export", "lenet", home / "lenet.onnx")
        bare = bare_rate((home / "lenet.onnx").read_bytes())
        for form in ("bytes", "lists", "columns"):
            file, rows = image_file(home, form)
            ours = rows / seconds(server, "lenet", file)
            print(
                f"LeNet-5 from {form}: {ours:,.0f} rows/s, {ours / bare:.0%} of onnxruntime's {bare:,.0f}", flush=True
            )


def table(rows):
    chance = np.random.default_rng(rows)
    numbers = {name: chance.normal(size=rows).round(4) for name in "abcdef"}
    return pa.table(
        {**numbers, "kind": pa.array(["x", "y", "z"]).take(chance.integers(3, size=rows)), "y": numbers["a"] > 0}
    )


def memory(home):
    def watch():
        while watching:
            with suppress(psutil.Error):
                peaks.append(max(one.memory_info().rss for one in workers[0].process.children(recursive=True)))
            time.sleep(0.05)

    with cluster(home, CORES) as (server, workers):
        for format, write in {"parquet": parquet.write_table, "csv": csv.write_csv}.items():
            for rows in (1_000_000, 10_000_000):
                write(table(rows), file := home / f"table.{format}")
                watching, peaks = True, []
                (watcher := threading.Thread(target=watch)).start()
                took, watching = seconds(server, "table", file), False
                watcher.join()
                print(f"{rows:,} rows of {format}: {max(peaks) / 1e6:.0f} MB at the peak, {took:.1f} s", flush=True)


def workers(home):
    file, times = image_file(home, "bytes", 3_000_000)[0], []
    for cores in ([CORES[:1]], [CORES[:1], CORES[1:]]):
        with cluster(home, *cores) as (server, _):
            times.append(seconds(server, "lenet", file))
    print(f"One-core workers: {times[0]:.1f} s for one and {times[1]:.1f} s for two, {times[0] / times[1]:.2f}x")


def main():
    with TemporaryDirectory() as folder:
        with cluster(home := Path(folder), CORES) as (server, _), server.client() as kiln:
            kiln.train(images(len(digits()[1])), labels=digits()[1], name="lenet", preset="lenet-5", epochs=1).wait()
            kiln.train(table(2000), name="table", target="y", network={"hidden": [64, 64]}, epochs=1).wait()
        for part in sys.argv[1:] or ["rate", "memory", "workers"]:
            globals()[part](home)


if __name__ == "__main__":
    main()
