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

_, _, X, _ = digits()


def test_the_cli_saves_the_output_and_replaces_nothing_unasked(express, tmp_path):
    data = tmp_path / "x.npy"
    data.write_bytes(npy(X))
    output = tmp_path / "out.parquet"
    job = express.json("batch", "digits", data, "--output", output, "--keep", "row")
    assert (job["state"], job["rows"], job["output"]) == ("SUCCEEDED", len(X), str(output))
    with express.client() as kiln:
        assert parquet.read_table(output)["prediction"].to_pylist() == kiln.predict("digits", X).labels
    assert "--overwrite" in express.cli("batch", "digits", data, "--output", output, status=1).stderr
    express.cli("jobs", "download", job["id"], tmp_path / "again.parquet")
    assert (tmp_path / "again.parquet").read_bytes() == output.read_bytes()


TEXTS = ["the cat", "my dog, I think"]


@pytest.fixture
def express_kiln(express):
    with express.client() as kiln:
        yield kiln


@pytest.fixture
def batch_rows(express_kiln, tmp_path):
    """A function that runs a batch job and returns the rows of its output."""

    def run(model, data, **options):
        output = tmp_path / "out.jsonl"
        express_kiln.batch(model, data, output=output, overwrite=True, **options).finish()
        return [json.loads(line) for line in output.read_text().splitlines()]

    return run


@pytest.fixture
def text_file(tmp_path):
    """TEXTS, with a blank line between them."""
    path = tmp_path / "lines.txt"
    path.write_text("\n\n".join(TEXTS) + "\n")
    return path


def test_a_batch_generates_the_same_text_as_online(express_kiln, batch_rows, text_file, tmp_path):
    corpus = tmp_path / "story.txt"
    corpus.write_text(story(80))
    model = express_kiln.train(corpus, name="batched-language", epochs=1).wait()
    settings = {"seed": 3, "max_tokens": 120}
    online = [model.generate(text, **settings) for text in TEXTS]
    assert [row["prediction"] for row in batch_rows(model, text_file, **settings)] == online
    assert [row["text"] for row in batch_rows(model, text_file, keep=["text"])] == TEXTS


def test_a_batch_gives_the_same_embeddings_as_online(express_kiln, batch_rows, text_file):
    model = express_kiln.train(reviews(50), name="batched-text", epochs=1, target="mood", inputs="text").wait()
    assert [row["text"] for row in batch_rows(model, text_file, keep=["text"])] == TEXTS
    batched = [row["embedding"] for row in batch_rows(model, text_file, embedding=True)]
    np.testing.assert_allclose(batched, model.predict(TEXTS, embedding=True).embeddings)


def test_a_batch_gives_the_same_forecast_as_online(express_kiln, batch_rows):
    model = express_kiln.train(sales(60), name="batched-forecast", epochs=1, horizon=2).wait()
    batched = [(row["series"], row["time"], row["prediction"]) for row in batch_rows(model, sales(60))]
    assert batched == [(answer.series, answer.time, answer.value) for answer in model.predict(sales(60))]


def test_a_batch_gives_the_same_top_items_as_online(express_kiln, batch_rows):
    model = express_kiln.train(ratings(), name="batched-ratings", epochs=1, task="rate").wait()
    users = [{"user": 1}]
    assert batch_rows(model, users, top=3)[0]["prediction"] == list(model.predict(users, top=3)[0].items)


def test_an_imported_model_answers_batches_and_streams(express_kiln, batch_rows, tmp_path):
    model = install(express_kiln, tmp_path, "batched-import", adder(1))
    array = np.ones((2, 4))
    one_column_per_value = [dict.fromkeys("abcd", 1)] * 2
    one_column_of_lists = [{"x": [1, 1, 1, 1]}] * 2
    for data in (array, one_column_per_value, one_column_of_lists):
        assert batch_rows(model, data) == [{"prediction": [2] * 4, "error": None}] * 2
    assert [answer.values["y"].tolist() for answer in model.predict_stream(array)] == [[2] * 4] * 2


def test_a_stream_of_rows_is_answered_in_order_and_read_only_a_little_ahead(server, kiln):
    expected = kiln.predict("digits", X).labels
    rows_taken = count()
    endless_rows = (X[index % len(X)] for index in rows_taken)
    answers = kiln.predict_stream("digits", endless_rows, batch_rows=50)
    assert [answer.label for answer in islice(answers, len(X))] == expected
    assert next(rows_taken) <= len(X) + 4 * 50  # At most four requests are in flight.
    answers.close()

    batches = pa.table({"image": list(X.reshape(-1, 64))}).to_batches(100)

    async def streamed():
        async with netkiln.AsyncClient(server.address) as client:
            return [answer.label async for answer in client.predict_stream("digits", batches)]

    assert asyncio.run(streamed()) == expected
    with pytest.raises(ZeroDivisionError):  # An error in the caller's own iterator reaches the caller.
        list(kiln.predict_stream("digits", (X[1 // n] for n in (1, 0))))
    with refused("WRONG_SHAPE"):
        list(kiln.predict_stream("digits", X[:, 1:]))
