"""Batch jobs, run in this process."""

import csv
import json
import os
from io import BytesIO, StringIO

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from netkiln.v1.jobs_pb2 import BatchPrediction, Job
from netkiln_core.formats.tables import text_blocks
from netkiln_core.store import orphaned_files
from netkiln_core.store.leases import Lease
from tests.support.checks import refused
from tests.support.jobs import claim, create, predict, served, to_the_end, train, work_on
from tests.support.samples import (
    class_folders,
    csv_text,
    customers,
    digits,
    json_lines,
    npy,
    picture,
    saved,
    write_files,
    zipped,
)

X = digits()[2]
ROWS = customers(300, seed=2)


@pytest.fixture
def shared(store, tmp_path, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 2000)
    store.settings.allowed_roots = (str(folder := tmp_path / "shared"),)
    folder.mkdir()
    return folder


@pytest.fixture
def model(store):
    return train(store, json_lines(customers(100)), spec={"target": "churned", "network": {"hidden": [4]}, "epochs": 2})


def submit(store, data=None, **fields):
    dataset = store.datasets.add(BytesIO(data), "rows", unread=True).id if data else ""
    return create(store, batch=BatchPrediction(model="m", dataset=dataset, **fields))


def output_of(store, job):
    job = to_the_end(store, job)
    assert job.state == Job.SUCCEEDED, job.error
    with store.jobs.open_result(job.id) as file:
        content = file.read()
    if job.batch.format == "parquet":
        return parquet.read_table(BytesIO(content)).to_pylist()
    return list(
        csv.DictReader(StringIO(content.decode()))
        if job.batch.format == "csv"
        else map(json.loads, content.splitlines())
    )


def as_parquet(table):
    return saved(lambda file: parquet.write_table(table, file))


@pytest.mark.parametrize("format", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize("write", [json_lines, lambda rows: csv_text(rows).encode()], ids=["from-json", "from-csv"])
def test_rows_come_out_in_order_with_online_answers_and_their_own_errors(store, shared, model, format, write):
    notes = ["=cmd()", "padded ", "-1.5", "two\nlines", "@x", "007"]
    rows = [{**row, "note": notes[n % 6], "age": "abc" if n == 250 else row["age"]} for n, row in enumerate(ROWS)]
    job = submit(store, write(rows), format=format, keep=["NOTE", "1"], shard_rows=80)
    found = output_of(store, job)
    assert len(store.jobs.parts(job.id)) == 4 and store.jobs.get(job.id).result.bad_rows == 1
    assert [row["customer_id"] for row in found] == [row["customer_id"] for row in rows]
    escaped = "'" * (format == "csv")
    assert [row["note"] for row in found[:6]] == [
        f"{escaped}=cmd()",
        "padded ",
        "-1.5",
        "two\nlines",
        f"{escaped}@x",
        "007",
    ]
    assert (found[250]["error"], found[250]["prediction"] or None) == ("'abc' in 'age' is not a number.", None)
    del found[250], rows[250]
    [online] = predict(
        store, model, **{name: [row[name] for row in rows] for name in ("age", "plan", "spend", "joined")}
    )
    ours = [float(row["probability_é"]) if format == "csv" else row["probabilities"]["é"] for row in found]
    np.testing.assert_allclose(ours, online[:, 1], atol=1e-6)
    assert [row["prediction"] for row in found] == [["007", "é"][best] for best in online.argmax(1)]
    assert not any(row["error"] for row in found) and store.artifacts.names("jobs") == []


def test_kept_columns_keep_their_types(store, model):
    table = pa.Table.from_pylist(ROWS[:3]).append_column("big", pa.array([2**63 + 1, None, 0], pa.uint64()))
    table = table.append_column("tags", pa.array([["a"], [], None]))
    for format in ("parquet", "jsonl"):
        found = output_of(store, submit(store, as_parquet(table), keep=["*"], format=format))
        assert [{name: row[name] for name in table.column_names} for row in found] == table.to_pylist()


FLAT = X.reshape(len(X), 64)
FORMS = {
    "array": lambda: npy(X),
    "lists": lambda: as_parquet(pa.table({"label": range(len(X)), "pixels": list(FLAT)})),
    "columns": lambda: as_parquet(pa.table({"label": range(len(X)), **{f"p{n}": one for n, one in enumerate(FLAT.T)}})),
    "bytes": lambda: as_parquet(pa.table({"raw": pa.array([one.tobytes() for one in X], pa.binary(64))})),
    "files": lambda: as_parquet(pa.table({"image": [{"bytes": picture(one), "path": ""} for one in X]})),
    "archive": lambda: zipped({f"{n}.png": picture(one) for n, one in enumerate(X)}),
}


@pytest.mark.parametrize("form", FORMS)
def test_images_in_any_form(store, form):
    [expected] = served(store, train(store))[1].run({"image": X[:, None].astype(np.float32)})
    found = output_of(store, submit(store, FORMS[form](), shard_rows=200))
    close = np.isclose([list(row["probabilities"].values()) for row in found], expected, atol=1e-5).all(axis=1)
    assert close.all() or (form in ("files", "archive") and close.mean() > 0.97)  # A faint file is strengthened.


def test_a_pattern_is_read_in_place_and_the_output_appears_once(store, shared):
    train(store)
    write_files(
        shared, {**class_folders(X[:70], range(100, 170), "in/"), "in/150/0050.png": b"junk", "in/_SUCCESS": b""}
    )
    uris = {"uri": f"file://{shared}/in/*/*.png", "output": f"file://{shared}/out/answers.jsonl"}
    job = to_the_end(store, submit(store, **uris, shard_rows=30))
    found = list(map(json.loads, (shared / "out/answers.jsonl").read_text().splitlines()))
    assert [row["path"] for row in found] == [f"{100 + n}/{n:04}.png" for n in range(70)]
    assert "not an image" in found[50]["error"] == job.result.first_error and os.listdir(shared / "out") == [
        "answers.jsonl"
    ]
    with refused("OUTPUT_EXISTS"):
        submit(store, **uris)
    with refused("URI_NOT_ALLOWED"):
        submit(store, uri=uris["uri"], output=f"file://{shared}/../answers.csv")
    job = submit(store, **uris, overwrite=True)
    (shared / "in/101/0001.png").write_bytes(picture(X[9]) + b"\0")
    assert to_the_end(store, job).error.reason == "INPUT_CHANGED"


def test_too_many_bad_rows_or_a_lacking_column_fail_the_job_without_output(store, shared, model):
    rows, output = [{**row, "age": "x" if n % 10 == 0 else 1} for n, row in enumerate(ROWS)], f"file://{shared}/out.csv"
    error = to_the_end(store, submit(store, json_lines(rows), max_bad_share=0.05, output=output)).error
    assert error.reason == "TOO_MANY_BAD_ROWS" and "30 of 300" in error.message
    assert to_the_end(store, submit(store, b"age,plan\n1,x\n", output=output)).error.reason == "NO_SUCH_COLUMN"
    assert os.listdir(shared) == []


def test_finished_shards_survive_a_cancel_and_the_version_stays(store, shared, model):
    job = submit(store, json_lines(ROWS), shard_rows=80)
    assert work_on(store, job).state == Job.RUNNING and store.jobs.page(0, "")[0][0].id == job.id
    first, second, *_ = store.jobs.parts(job.id)
    work_on(store, first)
    stale = claim(store, second)
    store.jobs.cancel(job.id)
    assert [part.state for part in store.jobs.parts(job.id)] == [Job.SUCCEEDED, *[Job.CANCELLED] * 3]
    train(store, promote=True)
    store.jobs.resume(job.id)
    assert len(output_of(store, job)) == 300 and store.jobs.get(job.id).result.version == 1
    assert [part.attempts for part in store.jobs.parts(job.id)] == [1, 2, 1, 1] and stale.lease.attempt == 1


def test_an_attempt_that_dies_between_the_output_and_the_ending_is_made_good(store, shared, model, monkeypatch):
    def publish_and_die(*_, then):
        then()
        raise OSError("An error from the system counts as a death.")

    job = submit(store, json_lines(ROWS), output=f"file://{shared}/out.parquet")
    with monkeypatch.context() as dying:
        dying.setattr(Lease, "succeed", publish_and_die)
        assert work_on(store, job).state == Job.QUEUED
    assert work_on(store, job).state == Job.SUCCEEDED

    job = submit(store, json_lines(ROWS), output=f"file://{shared}/theirs.csv")
    (shared / "theirs.csv").write_text("mine")
    assert work_on(store, job).error.reason == "OUTPUT_EXISTS" and (shared / "theirs.csv").read_text() == "mine"


def test_only_what_nothing_needs_is_cleaned_up(store, shared, model, monkeypatch):
    live, ended = (submit(store, json_lines(ROWS), shard_rows=160) for _ in range(2))
    for job in (live, ended):
        work_on(store, job)
        work_on(store, store.jobs.parts(job.id)[0])
        store.jobs.cancel(job.id)
    store.jobs.resume(live.id)
    staged = store.models.stage(served(store, model)[0], {"model.onnx": b"never published"})
    store.artifacts.put("models/unknown/model.onnx", BytesIO(b"of a version that this database has not heard of"))
    orphaned_files.remove_expired(store.database, store.artifacts, 30)
    assert len(store.artifacts.names("jobs")) == 2 and store.artifacts.names(staged.folder)
    orphaned_files.remove_expired(store.database, store.artifacts, -1)
    assert store.artifacts.names("jobs") == [live.id] and len(store.artifacts.names("models")) == 2
    assert [event.message for event in store.jobs.events(ended.id, 0)[0]] == ["Cancelled."]
    assert output_of(store, live) == output_of(store, store.jobs.resume(ended.id))


def test_a_full_queue_refuses(store, model):
    store.jobs._max_queued = 1
    submit(store, json_lines(ROWS))
    with refused("QUEUE_FULL"):
        submit(store, json_lines(ROWS))
