"""Data sets are described in a process of their own, which is limited in memory and time."""

import gzip
import os
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from tempfile import TemporaryFile

import numpy as np
import psutil
import pyarrow as pa
import pytest
from pyarrow import parquet

from netkiln_core.formats.description import describe
from netkiln_core.store import Store
from netkiln_core.system.settings import Settings
from netkiln_service.describing import pool, process
from tests.support.checks import refused
from tests.support.processes import Server, is_alive, until
from tests.support.samples import customers

TABLE = b"a,b\n1,x\n2,y\n"


def describers(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if is_alive(child) and "netkiln_service.describing" in child.cmdline()]


@pytest.fixture
def describe_apart(tmp_path, monkeypatch):
    """As in a container of 1 GB."""
    monkeypatch.setattr(pool, "memory_bytes", lambda: 10**9)
    processes = pool.DescribingPool(Settings(home=tmp_path))
    yield lambda file: processes.describe(file, "t", 1 << 30, "")
    for child in describers():
        child.kill()
    until(lambda: not describers())


def test_one_process_takes_file_after_file_until_it_is_idle(describe_apart, monkeypatch):
    assert describe_apart(BytesIO(TABLE)) == describe(BytesIO(TABLE), "t", 1 << 30)
    [child] = describers()
    with refused("BAD_DATA", "t is empty"):
        describe_apart(BytesIO())
    assert describers() == [child]
    monkeypatch.setattr(pool, "IDLE_S", 0.01)
    with TemporaryFile() as file:
        file.write(TABLE)
        assert describe_apart(file).parts[0].rows == 2
    until(lambda: not describers(), 5)


def test_a_file_that_needs_too_much_memory_fails_alone(describe_apart):
    objects = gzip.compress(b"[" + b'{"a":{}},' * 3_000_000 + b"{}]", 1)
    with refused("OUT_OF_MEMORY", "384 MiB", "JSON Lines"):
        describe_apart(BytesIO(objects))
    assert describe_apart(BytesIO(TABLE)).parts[0].rows == 2


def test_work_ends_at_its_time_limit_or_when_it_is_abandoned(describe_apart, monkeypatch):
    monkeypatch.setattr(process, "_POLL_S", 0.001)
    monkeypatch.setattr(process, "_MAX_LIGHT_FILE_BYTES", -1)
    with ThreadPoolExecutor() as threads, TemporaryFile() as file:
        describing = threads.submit(describe_apart, file)
        [child] = until(describers)
        child.suspend()
        until(lambda: child.nice() > os.nice(0), 5)
        file.close()
        with refused("UPLOAD_INCOMPLETE"):
            describing.result()
    monkeypatch.setattr(process, "BASE_TIMEOUT_S", 0)
    with refused("DATA_TOO_LARGE", "took over"):
        describe_apart(BytesIO(TABLE))
    assert not describers()


def test_the_serving_process_parses_no_data_set(tmp_path):
    (tmp_path / "sent.csv").write_bytes(TABLE)
    (tmp_path / "registered.csv").write_bytes(TABLE + b"3,z\n")
    with Server(tmp_path, "serve", allowed_roots=tmp_path) as server, server.client() as kiln:
        assert kiln.upload(tmp_path / "sent.csv").parts[0].rows == 2
        assert kiln.upload(f"file://{tmp_path}/registered.csv").parts[0].rows == 3
        store = Store(Settings(home=tmp_path))
        unread = store.datasets.add(BytesIO(TABLE + b"4,z\n"), "unread.csv", unread=True).id
        with refused("NO_SUCH_COLUMN"):
            kiln.train(unread, name="m", target="c")
        assert not [one.path for one in server.process.memory_maps() if "pyarrow" in one.path]


def test_predict_refuses_a_table_that_expands(express, tmp_path):
    notes = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["word " * 200])
    parquet.write_table(pa.table({"plan": notes}), tmp_path / "notes.parquet", store_schema=False)
    (tmp_path / "lists.json.gz").write_bytes(gzip.compress(b'{"plan": [' + b"[]," * 2_000_000 + b"[]]}", 1))
    (tmp_path / "long.csv.gz").write_bytes(gzip.compress(b"x" * (1 << 20), 1) * 65)
    with express.client() as kiln:
        model = kiln.train(customers(), name="expanding", target="churned", network={"hidden": [4]}, epochs=1).wait()
        for file in tmp_path.iterdir():
            with refused("DATA_TOO_LARGE", file.name, "netkiln batch"):
                model.predict(file)
