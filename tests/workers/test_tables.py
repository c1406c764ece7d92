"""Training on tables and ratings."""

import numpy as np
import pytest
from sklearn import metrics as reference

from netkiln.v1.jobs_pb2 import Job
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.tables.records import from_records
from netkiln_core.kinds.base.inputs import Options
from netkiln_core.kinds.table.encoding import RowEncoder
from netkiln_core.scoring.metrics import label_result, number_result
from tests.support.jobs import evaluate, history, pipeline_for, predict, served, train
from tests.support.samples import csv_text, customers, digits, json_lines, ratings, reviews

SMALL = {"network": {"hidden": [16], "bins": 8}, "epochs": 20}


def test_the_default_learns_mixed_columns_and_reads_any_form_of_the_file_alike(store):
    job = train(store, csv_text(customers()).encode(), spec={"target": "Churned"})
    assert dict(job.resolved_spec.roles) == {"age": "number", "plan": "category", "spend": "number", "joined": "date"}
    assert "left out: 'customer_id'" in history(store, job) and job.result.rows == 400
    held = customers(200, seed=1)
    clean = evaluate(store, "m", csv_text(held).encode()).result
    assert clean.metrics["accuracy"] > 0.95 > 0.6 > clean.metrics["baseline_accuracy"]
    assert [one.label for one in clean.per_class] == ["007", "é"]

    def european(row):
        day = ".".join(reversed(row["joined"].split("-")))
        row = {**row, "spend": str(row["spend"] or "n/a").replace(".", ","), "joined": day, "plan": row["plan"].upper()}
        return {name.upper(): row[name] for name in reversed(row)}

    messy = "Our customers\r\n\r\n" + csv_text(list(map(european, held)), delimiter=";")
    result = evaluate(store, "m", messy.encode("cp1252")).result
    assert (result.metrics, result.per_class) == (clean.metrics, clean.per_class) and not clean.warnings
    assert [warning.reason for warning in result.warnings] == ["ENCODING_GUESSED", "OTHER_DECIMAL_MARK"]

    held[3]["churned"] = "maybe"
    assert dict(evaluate(store, "m", json_lines(held)).result.unknown_labels) == {"maybe": 1}
    held[4]["age"] = "abc"
    assert "Row 5 of held-out: 'abc' in 'age'" in evaluate(store, "m", json_lines(held)).error.message


def test_typed_rows_take_a_shortcut_to_the_same_numbers(store):
    rows = [{name: row[name] for name in ("age", "plan", "spend", "churned")} for row in customers(60)]
    encoder = RowEncoder(served(store, train(store, json_lines(rows), spec={**SMALL, "target": 4}))[0].table)
    columns = {"age": [3, 22.5, 40], "plan": [7, " basic ", "Gold é"], "spend": [np.nan, None, 1e9]}
    table = from_records([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], "t")
    np.testing.assert_array_equal(encoder.encode_typed(columns), encoder.encode(table)[0])
    assert sorted(encoder.encode_typed(columns)[:, 2]) == [1, 2, 3]
    for name, needs_a_look in [("age", "3"), ("age", None), ("age", 1e300), ("spend", np.inf), ("plan", "new")]:
        assert encoder.encode_typed({**columns, name: [needs_a_look, *columns[name][1:]]}) is None


def test_no_hidden_layer_is_least_squares_for_several_targets(store):
    chance = np.random.default_rng(0)
    x = chance.normal([1.7e9, 0], [20, 1e-3], (200, 2))
    y = (x - [1.7e9, 0]) @ [[2, 1e-4], [1e4, -1]] + chance.normal(0, [5, 1e-3], (200, 2))
    rows = [dict(zip("abpq", row, strict=True)) for row in np.c_[x, y].tolist()]
    spec = {
        "target": "p,q",
        "network": {"hidden": []},
        "batch_size": "full",
        "optimiser": "sgd",
        "validation_fraction": 0,
    }
    job = train(store, json_lines(rows), spec={**spec, "epochs": 100})
    design = np.c_[(x - x.mean(0)) / x.std(0), np.ones(200)]
    misses = predict(store, job, a=x[:, 0], b=x[:, 1])[0] - design @ np.linalg.lstsq(design, y)[0]
    assert (np.abs(misses) < 1e-3 * y.std(0)).all() and served(store, job)[0].parameters == 6


@pytest.mark.parametrize("spec", [{"epochs": 2}, {"epochs": 2, "network": "mlp", "batch_size": 7}])
@pytest.mark.parametrize("count", [2, 50])
def test_constant_and_empty_columns_and_a_rare_class_train(store, spec, count):
    rows = [{"same": 1, "none": None, "word": "x", "n": n, "y": "rare" if n == 1 else "usual"} for n in range(count)]
    job = train(store, json_lines(rows), spec={**spec, "target": "y"})
    assert np.isfinite(predict(store, job, same=[5, ""], word=["new", ""], n=["", 1e300])[0]).all()


def test_words_and_keys_of_many_values_are_learnt_beside_numbers(store):
    rows = [
        {"text": row["text"], "shop_id": n % 60, "y": 10 * (row["mood"] == "good") + n % 60 % 3 * 5.5}
        for n, row in enumerate(reviews(900))
    ]
    job = train(store, json_lines(rows), spec={**SMALL, "target": "y", "ensemble": 2})
    assert job.result.metrics["r2"] > 0.9, job.error


def test_rows_of_pixels_train_as_images(store):
    def file(images, labels, spelling):
        return "".join(
            f"{label:{spelling}} {' '.join(map(str, one.ravel() / 127.5 - 1))}\n"
            for one, label in zip(images, labels, strict=True)
        )

    x, y, held_x, held_y = digits()
    job = train(store, file(x, y, ".4f").encode(), spec={"target": 1, "image_shape": "8x8", "epochs": 3})
    manifest = served(store, job)[0]
    assert (manifest.classes[6], manifest.image.black, manifest.spec.network.WhichOneof("kind")) == (
        "6.0000",
        -1,
        "cnn",
    )
    assert evaluate(store, "m", file(held_x, held_y, "d").encode()).result.metrics["accuracy"] > 0.9


@pytest.mark.parametrize("ensemble", [1, 2])
def test_ratings_and_top_items_agree_and_newcomers_get_answers(store, ensemble):
    job = train(store, json_lines(ratings()), spec={"target": "rating", "ensemble": ensemble, "epochs": 10})
    assert job.resolved_spec.task == "rate"
    values = predict(store, job, user=[0, 0, "new", 0, "new"], movie=["m6", "m3", "m6", "new", "new"])[0][:, 0]
    np.testing.assert_allclose(values, [5, 1, 3, 3, 3], atol=0.7)
    pipeline = pipeline_for(store, job)
    items, scores = pipeline.encode([("user", np.array([0, 999]))], Options(top=12)).side_outputs
    assert set(items[0, :5]) == {f"m{n}" for n in range(0, 30, 6)} and list(items[0, 10:]) == ["", ""]
    for user, own, rated in zip([0, 999], items[:, :10], scores[:, :10], strict=True):
        np.testing.assert_allclose(predict(store, job, user=[user] * 10, movie=own)[0][:, 0], rated, atol=1e-4)


def test_a_word_among_numbers_fails_training_with_its_row(store):
    rows = customers(50)
    rows[20]["age"] = "old"
    job = train(store, json_lines(rows), spec={"target": "churned"})
    assert job.state == Job.FAILED and "Row 21" in job.error.message and "'old'" in job.error.message


@pytest.mark.parametrize("classes", [2, 4])
def test_metrics_are_scikit_learns(classes):
    chance = np.random.default_rng(0)
    truth, outputs = chance.integers(classes, size=300), chance.integers(1, 5, (300, classes)).astype(float)
    outputs /= outputs.sum(1, keepdims=True)
    names = list("abcd"[:classes])
    result, given = label_result(outputs, Labels(names, truth), names), outputs.argmax(1)
    auc = reference.roc_auc_score(truth, outputs[:, 1] if classes == 2 else outputs, multi_class="ovr")
    assert (result.metrics["auc"], result.metrics["log_loss"]) == pytest.approx(
        (auc, reference.log_loss(truth, outputs))
    )
    figures = [[one.precision, one.recall, one.f1, one.rows] for one in result.per_class]
    np.testing.assert_allclose(figures, np.transpose(reference.precision_recall_fscore_support(truth, given)))
    matrix = [[one.confusion.get(name, 0) for name in names] for one in result.per_class]
    assert matrix == reference.confusion_matrix(truth, given).tolist()

    wanted = chance.normal(size=outputs.shape) * np.arange(1, classes + 1)
    found = number_result(outputs, wanted, names).metrics
    assert found["r2"] == pytest.approx(reference.r2_score(wanted, outputs))
    assert found["mae/b"] == pytest.approx(reference.mean_absolute_error(wanted[:, 1], outputs[:, 1]))
    assert found["baseline_rmse"] == pytest.approx(wanted.var(0).mean() ** 0.5)
