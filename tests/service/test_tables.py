"""Models of tables, through each interface."""

import numpy as np
import pandas as pd
import pytest
import tritonclient.grpc as triton

from netkiln.v1.predictions_pb2 import PredictRequest
from tests.support.checks import refused
from tests.support.samples import csv_text, customers, digits, ratings, story

HELD = customers(20, seed=1)


@pytest.fixture(scope="module")
def models(express):
    with express.client() as kiln:
        table = kiln.train(customers(), name="churn", target="churned", network={"hidden": [12]}, epochs=10)
        rated = kiln.train(pd.DataFrame(ratings()), name="taste", task="rate", epochs=10)
        yield table.wait(), rated.wait()


def infer(server, model, outputs=(), parameters=None, **columns):
    inputs = []
    for name, values in columns.items():
        is_text = isinstance(values[0], str)
        inputs.append(triton.InferInput(name, [len(values)], "BYTES" if is_text else "FP64"))
        inputs[-1].set_data_from_numpy(np.array(values, object if is_text else float))
    with triton.InferenceServerClient(server.address) as client:
        return client.infer(
            model, inputs, outputs=list(map(triton.InferRequestedOutput, outputs)), parameters=parameters
        )


def test_rows_frames_files_and_tensors_get_one_answer(express, models, tmp_path):
    model, columns = models[0], {name: [row[name] for row in HELD] for name in ("age", "plan", "spend", "joined")}
    (file := tmp_path / "held.csv").write_text(csv_text(HELD))
    pd.DataFrame(columns).to_parquet(tmp_path / "held.parquet")
    answers = model.predict(HELD)
    assert set(answers.labels) == {"007", "é"}
    for given in (pd.DataFrame(HELD), file, str(tmp_path / "held.parquet"), columns):
        assert model.predict(given) == answers
    assert model.predict(pd.DataFrame(columns).to_numpy()) == answers
    assert model.predict(HELD[0]).labels == answers.labels[:1]
    assert model.predict(HELD * 500).labels == answers.labels * 500
    assert [one["label"] for one in express.json("predict", "churn", file)["predictions"]] == answers.labels
    expected = [list(one.probabilities.values()) for one in answers]
    np.testing.assert_allclose(infer(express, "churn", **columns).as_numpy("probabilities"), expected, atol=1e-6)
    request = PredictRequest(model="churn")
    request.rows.add().update(HELD[0])
    with express.client() as kiln:
        reply = kiln._inner._channel._stub("Predictions.Predict")(request)
    assert reply.predictions[0].probabilities == pytest.approx(expected[0], abs=1e-6)


def test_a_bad_cell_is_that_rows_error(express, models, tmp_path):
    rows = [{**HELD[0], "plan": "unheard of", "age": None}, {**HELD[1], "age": "abc"}, HELD[2]]
    new, bad, good = models[0].predict(rows)
    assert new.label and good.label == models[0].predict(HELD).labels[2]
    assert bad.as_dict() == {"error": "'abc' in 'age' is not a number."}
    (file := tmp_path / "rows.csv").write_text(csv_text(rows))
    done = express.cli("predict", "churn", file)
    assert "'abc'" in done.stdout and "1 of 3 rows" in done.stderr
    with pytest.raises(triton.InferenceServerException, match="Row 1 of the input: 'abc'"):
        infer(express, "churn", age=["abc"], plan=["x"], spend=[1], joined=["2020-01-01"])
    with refused("NO_SUCH_COLUMN", "'age'"):
        models[0].predict([{"spend": 3, "plan": "x", "joined": None}])


def test_a_row_may_only_leave_out_a_column_that_had_gaps(models):
    whole = {name: HELD[0][name] for name in ("age", "plan", "spend", "joined")}
    no_spend, no_age = ({name: value for name, value in whole.items() if name != left} for left in ("spend", "age"))
    [expected] = models[0].predict([{**whole, "spend": None}])
    assert models[0].predict([no_spend]) == [expected]
    _, sparse, lacking, misspelt = models[0].predict([whole, no_spend, no_age, {**no_spend, "spent": 3}])
    assert sparse.probabilities == pytest.approx(expected.probabilities)
    assert "has no 'age'" in lacking.error and "has no 'spend'" in misspelt.error


def test_top_items(express, models, tmp_path):
    [best] = models[1].predict([{"user": 0}])
    assert len(best.items) == 10 and list(best.items.values()) == sorted(best.items.values(), reverse=True)
    top, value = next(iter(best.items.items()))
    assert models[1].predict({"user": 0, "movie": top}).values == pytest.approx([value], abs=1e-4)
    (file := tmp_path / "users.csv").write_text("movie,user\nm1,0\n")
    assert list(express.json("predict", "taste", file, "--top", 2)["predictions"][0]["items"]) == list(best.items)[:2]
    assert infer(express, "taste", parameters={"top": 1}, user=["0"]).as_numpy("items").tolist() == [[top.encode()]]
    with refused("WRONG_TASK"):
        models[0].predict(HELD, top=3)


def test_any_trained_model_gives_its_last_hidden_layer(express, models):
    assert models[0].predict(HELD, embedding=True).embeddings.shape == (20, 12)
    assert models[0].predict(HELD)[0].embedding is None
    assert infer(express, "taste", ["embedding"], user=["0"], movie=["m1"]).as_numpy("embedding").shape == (1, 128)
    images, labels = digits()[2:]
    with express.client() as kiln:
        vectors = kiln.predict("digits", images, embedding=True).embeddings
        distances = np.linalg.norm(vectors[:, None] - vectors, axis=2) + 1e9 * np.eye(len(vectors))
        assert np.mean(labels[distances.argmin(axis=1)] == labels) > 0.95
        writer = kiln.train(
            [{"text": story(40)}],
            name="embeds",
            task="generate",
            epochs=1,
            **{"network.hidden": 8},
        )
        first, again, other = writer.wait().predict(["the cat", "the cat", "my dog"], embedding=True).embeddings
    assert first.shape == (8,) and (first == again).all() and (first != other).any()


def test_the_cli_lists_presets_and_shows_the_confusion_matrix(express, models, tmp_path):
    assert {"net-5", "alexnet", "fast"} <= {one["name"] for one in express.json("presets")["presets"]}
    (file := tmp_path / "held.csv").write_text(csv_text(HELD))
    shown = express.cli("evaluate", "churn", file).stdout
    assert "baseline" in shown and "auc" in shown and "AS 007" in shown
