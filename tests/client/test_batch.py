"""Batch jobs and streams of rows, through the CLI and the SDK."""

import asyncio
import json
from itertools import count, islice

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import netkiln
from tests.support.checks import refused
from tests.support.graphs import adder, install
from tests.support.samples import digits, npy, ratings, reviews, sales, story

X = digits()[2]


def test_the_cli_saves_the_output_and_replaces_nothing_unasked(express, tmp_path):
    (data := tmp_path / "x.npy").write_bytes(npy(X))
    job = express.json("batch", "digits", data, "--output", output := tmp_path / "out.parquet", "--keep", "row")
    assert (job["state"], job["rows"], job["output"]) == ("SUCCEEDED", len(X), str(output))
    with express.client() as kiln:
        assert parquet.read_table(output)["prediction"].to_pylist() == kiln.predict("digits", X).labels
    assert "--overwrite" in express.cli("batch", "digits", data, "--output", output, status=1).stderr
    express.cli("jobs", "download", job["id"], tmp_path / "again.parquet")
    assert (tmp_path / "again.parquet").read_bytes() == output.read_bytes()


def test_each_other_kind_of_model_answers_as_it_does_online(express, tmp_path):
    def batch(model, data, **options):
        kiln.batch(model, data, output=tmp_path / "out.jsonl", overwrite=True, **options).finish()
        return [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]

    (tmp_path / "story.txt").write_text(story(80))
    (lines := tmp_path / "lines.txt").write_text("the cat\n\nmy dog, I think\n")
    with express.client() as kiln:
        sets = [
            (tmp_path / "story.txt", {}),
            (reviews(50), {"target": "mood", "inputs": "text"}),
            (sales(60), {"horizon": 2}),
            (ratings(), {"task": "rate"}),
        ]
        jobs = [kiln.train(data, name=f"batched-{n}", epochs=1, **spec) for n, (data, spec) in enumerate(sets)]
        writer, reader, forecaster, rater = (job.wait() for job in jobs)
        texts, settings = ["the cat", "my dog, I think"], {"seed": 3, "max_tokens": 120}
        assert [row["prediction"] for row in batch(writer, lines, **settings)] == [
            writer.generate(one, **settings) for one in texts
        ]
        assert [[row["text"] for row in batch(one, lines, keep=["text"])] for one in (writer, reader)] == [texts] * 2
        found = batch(reader, lines, embedding=True)
        np.testing.assert_allclose(
            [row["embedding"] for row in found], reader.predict(texts, embedding=True).embeddings
        )
        found = [(row["series"], row["time"], row["prediction"]) for row in batch(forecaster, sales(60))]
        assert found == [(one.series, one.time, one.value) for one in forecaster.predict(sales(60))]
        assert batch(rater, [{"user": 1}], top=3)[0]["prediction"] == list(rater.predict([{"user": 1}], top=3)[0].items)
        added = install(kiln, tmp_path, "batched-import", adder(1))
        for data in (np.ones((2, 4)), [dict.fromkeys("abcd", 1)] * 2, [{"x": [1, 1, 1, 1]}] * 2):
            assert batch(added, data) == [{"prediction": [2] * 4, "error": None}] * 2
        assert [one.values["y"].tolist() for one in added.predict_stream(np.ones((2, 4)))] == [[2] * 4] * 2


def test_a_stream_of_rows_is_answered_in_order_and_read_only_a_little_ahead(server, kiln):
    expected, taken = kiln.predict("digits", X).labels, count()
    answers = kiln.predict_stream("digits", (X[next(taken) % len(X)] for _ in count()), batch_rows=50)
    assert [one.label for one in islice(answers, len(X))] == expected and next(taken) <= len(X) + 4 * 50
    answers.close()

    batches = pa.table({"image": list(X.reshape(-1, 64))}).to_batches(100)

    async def streamed():
        async with netkiln.AsyncClient(server.address) as client:
            return [one.label async for one in client.predict_stream("digits", batches)]

    assert asyncio.run(streamed()) == expected
    with pytest.raises(ZeroDivisionError):
        list(kiln.predict_stream("digits", (X[1 // n] for n in (1, 0))))
    with refused("WRONG_SHAPE"):
        list(kiln.predict_stream("digits", X[:, 1:]))
