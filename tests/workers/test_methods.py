"""Optimisers, the perceptron's rule, class weights, ensembles and warm starts."""

import numpy as np
import pytest
import torch

from netkiln.protocol.names import ModelRef
from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import Job
from netkiln_workers.training import ensembles
from netkiln_workers.training.batches import RowBatches
from netkiln_workers.training.optimisers import Optimiser
from tests.support.checks import refused
from tests.support.jobs import file_of, history, predict, served, stop_after, submit, train, weights_of, work_on
from tests.support.samples import (
    class_folders,
    customers,
    digits,
    json_lines,
    npz,
    ratings,
    reviews,
    sales,
    story,
    zipped,
)

X, Y, _, _ = digits()
STOCK = {
    "sgd": torch.optim.SGD,
    "momentum": lambda *given, **more: torch.optim.SGD(*given, momentum=0.9, **more),
    "adagrad": torch.optim.Adagrad,
    "rmsprop": torch.optim.RMSprop,
    "adamw": lambda *given, **more: torch.optim.AdamW(*given, betas=(0.9, 0.99), **more),
}


@pytest.mark.parametrize("settings", [[(0.1, 0.2)], [(0.1, 0.2), (0.03, 0.0)]], ids=["alone", "stacked"])
@pytest.mark.parametrize("name", STOCK)
def test_each_optimiser_moves_as_pytorchs(name, settings):
    torch.manual_seed(0)
    ours = torch.randn(len(settings), 5)
    theirs = [row.clone().requires_grad_() for row in ours]
    shared = {"optimiser": name, "momentum": 0.9 * (name in ("momentum", "adamw")), "clip_norm": 2}
    optimiser = Optimiser(
        [ours], [TrainingSpec(learning_rate=rate, weight_decay=decay, **shared) for rate, decay in settings]
    )
    rules = [STOCK[name]([one], rate, weight_decay=decay) for one, (rate, decay) in zip(theirs, settings, strict=True)]
    for gradients in torch.randn(6, *ours.shape):
        ours.grad = gradients.clone()
        optimiser.step(torch.ones(()))
        for weights, gradient, rule in zip(theirs, gradients, rules, strict=True):
            weights.grad = gradient
            torch.nn.utils.clip_grad_norm_(weights, 2)
            rule.step()
    torch.testing.assert_close(ours, torch.stack(theirs))


def test_the_perceptron_follows_its_rule_exactly(store):
    x = np.random.default_rng(0).integers(-9, 10, (30, 2))
    y = x @ [2, -1] > 3
    rows = [{"a": a, "b": b, "y": int(label)} for (a, b), label in zip(x.tolist(), y, strict=True)]
    job = train(
        store, json_lines(rows), spec={"target": "y", "network": "perceptron", "standardise": False, "epochs": 40}
    )
    order = RowBatches(None, (np.arange(30), np.arange(0)), TrainingSpec(batch_size=1), torch.device("cpu")).order
    weights, inputs = np.zeros(3), np.c_[x, np.ones(30)]
    for row in np.concatenate([order(epoch, 30, 1) for epoch in range(40)]).ravel():
        weights += (int(y[row]) - (inputs[row] @ weights > 0)) * inputs[row]
    learnt = {name.rpartition(".")[2]: one.flatten().tolist() for name, one in weights_of(store, job).items()}
    assert learnt["weight"] + learnt["bias"] == weights.tolist()
    assert predict(store, job, a=x[:, 0], b=x[:, 1])[0].tolist() == np.c_[~y, y].tolist()


@pytest.mark.parametrize(("weights", "share"), [(None, 0.1), ("balanced", 0.5), ({"rare": 3}, 0.25)])
def test_class_weights_move_the_probabilities(store, weights, share):
    rows = [{"x": 1, "y": "rare" if n % 10 == 0 else "usual"} for n in range(30)]
    spec = {"target": "y", "network": {"hidden": []}, "class_weights": weights, "weight_decay": 0, "learning_rate": 0.1}
    assert predict(store, train(store, json_lines(rows), spec=spec), x=[1])[0][0, 0] == pytest.approx(share, abs=0.01)


def test_stacked_members_learn_what_they_would_alone(store, monkeypatch):
    spec = {"target": "churned", "network": {"hidden": [8], "bins": 4}, "epochs": 3, "patience": 0, "device": "cpu"}
    spec["ensemble"] = {"size": 4, "method": "folds"}
    stacked = train(store, json_lines(customers()), spec=spec)
    monkeypatch.setattr(ensembles, "can_stack", lambda spec: False)
    in_turn = train(store, json_lines(customers()), spec=spec)
    for member in range(4):
        torch.testing.assert_close(*(weights_of(store, job, member) for job in (stacked, in_turn)), atol=1e-4, rtol=0)
    assert not torch.equal(*(weights_of(store, stacked, n)["network.end.2.bias"] for n in (0, 1)))


@pytest.mark.parametrize(("network", "method"), [("mlp", "folds"), ("cnn", "restarts"), ("mlp", "boosting")])
def test_a_resumed_ensemble_equals_an_unbroken_one(store, network, method):
    spec = {
        "network": {"kind": network, "dropout": 0.1},
        "ensemble": {"size": 3, "method": method},
        "epochs": 2,
        "device": "cpu",
    }
    data = npz(x=X[:400], y=Y[:400])
    job = submit(store, data, spec=spec)
    for steps in (5, 9) if method == "folds" else (35, 30):
        stop_after(store, job, steps)
    assert file_of(store, work_on(store, job)) == file_of(store, train(store, data, spec=spec))


def test_boosting_draws_mistakes_more_often_and_every_row_sometimes():
    batches = RowBatches(None, (np.arange(100), np.arange(0)), TrainingSpec(batch_size=10), torch.device("cpu"))
    batches.sampling_weights = np.where(np.arange(100) < 10, 8.0, 1.0)
    counts = np.bincount(np.concatenate([batches.order(epoch, 10, 10) for epoch in range(40)]).ravel())
    assert counts[:10].mean() / counts[10:].mean() == pytest.approx(8, rel=0.05) and counts.min() > 0


@pytest.mark.parametrize(
    ("data", "spec"),
    [
        (None, {"network": "cnn"}),
        (json_lines(customers()), {"target": "churned"}),
        (json_lines(ratings()), {"task": "rate"}),
        (json_lines(reviews()), {"target": "stars", "inputs": "text"}),
        (json_lines(sales()), {"task": "forecast"}),
        (story().encode(), {"network": {"kind": "gru", "hidden": 16}}),
    ],
    ids=["images", "table", "ratings", "texts", "series", "corpus"],
)
def test_a_job_starts_where_an_earlier_version_ended(store, data, spec):
    first = train(store, data, spec={**spec, "epochs": 2})
    second = train(store, data, spec={"start_from": "m", "epochs": 1, "learning_rate": 1e-9})
    assert second.training.spec.start_from == "m:1" and second.result.version == 2, second.error
    learnt = {name: one for name, one in weights_of(store, first).items() if name.endswith(("weight", "bias"))}
    torch.testing.assert_close({name: weights_of(store, second)[name] for name in learnt}, learnt)


def test_a_warm_start_takes_new_classes_and_users_but_no_other_shape(store):
    train(store, npz(x=X[Y < 5], y=Y[Y < 5]), spec={"network": {"hidden": [16]}, "epochs": 1})
    job = submit(store, spec={"start_from": "m", "epochs": 1, "network": {"kind": "mlp", "dropout": 0.1}})
    with refused("IN_USE"):
        store.models.delete(ModelRef("m"))
    assert len(served(store, work_on(store, job))[0].classes) == 10 and "new output layer" in history(store, job)
    job = train(store, spec={"start_from": "m", "network": {"hidden": [17]}})
    assert (job.state, job.error.reason) == (Job.FAILED, "BAD_SPEC")
    with refused("BAD_SPEC", "another kind of data"):
        submit(store, json_lines(ratings()), spec={"start_from": "m"})

    train(store, json_lines(ratings()), name="r", spec={"task": "rate", "epochs": 10})
    newcomer = [{**row, "user": "new"} for row in ratings() if row["user"] == 0]
    job = train(store, json_lines(newcomer), name="r", spec={"start_from": "r", "epochs": 40})
    np.testing.assert_allclose(predict(store, job, user=["new", 1], movie=["m6", "m6"])[0][:, 0], [5, 1], atol=1)


def test_alexnet_trains_and_exports_on_large_images(store):
    job = train(store, zipped(class_folders(X[:4], Y[:4])), spec={"preset": "alexnet", "epochs": 1})
    manifest, session = served(store, job)
    assert session.run({"image": np.zeros((1, 1, 224, 224), np.float32)})[0].shape == (1, 4)
    assert manifest.embedding_size == 4096
