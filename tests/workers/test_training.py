import json

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from netkiln.specs import Augmentation, TrainingSpec
from netkiln.v1.jobs_pb2 import Job
from netkiln_core.runtime.sessions import Session
from netkiln_workers.recipes.images.transforms import warp
from netkiln_workers.training import export
from netkiln_workers.training.batches import RowBatches, fetch_from_device, split_rows
from tests.support.checks import refused
from tests.support.jobs import evaluate, file_of, stop_after, submit, train, work_on
from tests.support.samples import (
    QUICK,
    class_folders,
    customers,
    digits,
    json_lines,
    npz,
    picture,
    ratings,
    story,
    zipped,
)

X, Y, HELD_X, HELD_Y = digits()
CPU = torch.device("cpu")


def assert_failed(store, job, reason, *words):
    assert (job.state, job.error.reason, job.attempts) == (Job.FAILED, reason, 1), job.error
    assert all(word in job.error.message for word in words), job.error
    assert store.models.page(0, "")[0] == store.artifacts.names("models") == []


@pytest.mark.parametrize("network", ["mlp", "cnn"])
def test_both_networks_learn_and_the_exported_file_works_alone(store, network):
    job = train(store, npz(x=X / 255, y=Y), spec={"network": network, "epochs": 12})
    graph = file_of(store, job, "model.onnx")
    [probabilities] = Session(graph).run({"image": (HELD_X[:, None] / 255).astype(np.float32)})
    accuracy = np.mean(probabilities.argmax(axis=1) == HELD_Y)
    assert accuracy > 0.95
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    notes = {note.key: json.loads(note.value) for note in onnx.load_from_string(graph).metadata_props}
    assert notes == {"classes": list("0123456789"), "black": 0, "white": 1}
    assert evaluate(store, "m", npz(x=HELD_X / 255, y=HELD_Y)).result.metrics["accuracy"] == accuracy
    inverted_files = zipped(class_folders(255 - HELD_X, HELD_Y))
    assert evaluate(store, "m", inverted_files).result.metrics["accuracy"] == pytest.approx(accuracy, abs=0.01)


def test_a_job_records_its_choices_and_its_progress(store):
    job = train(store, spec={"epochs": 2})
    chosen = TrainingSpec.parse(job.resolved_spec)
    assert (chosen.task, chosen.network.kind, chosen.batch_size, chosen.augmentation.scale) == (
        "classify",
        "cnn",
        32,
        0.1,
    )
    assert chosen.device != "auto" != chosen.precision
    reports = [event.progress for event in store.jobs.events(job.id, 0)[0] if event.progress.metrics]
    assert [(report.epoch, report.fraction) for report in reports] == [(1, 0.5), (2, 1)]
    assert reports[0].loss > reports[1].loss > 0 and reports[0].samples_per_s > 0 and reports[0].remaining_s > 0
    assert reports[1].metrics["accuracy"] == job.result.metrics["accuracy"]


def test_the_seed_fixes_the_weights(store):
    first, again, other = (file_of(store, train(store, spec={**QUICK, "seed": seed})) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("damaged", [False, True])
def test_a_resumed_run_gives_the_weights_of_an_unbroken_one(store, damaged):
    spec = {"network": {"kind": "cnn", "dropout": 0.1}, "epochs": 3, "device": "cpu"}
    job = submit(store, spec=spec)
    stop_after(store, job, 17)
    stop_after(store, job, 40)
    if damaged:
        newest = max((store.settings.home / "artifacts/jobs" / job.id / "checkpoints").iterdir())
        newest.write_bytes(newest.read_bytes()[:-100] + bytes(100))
    assert file_of(store, work_on(store, job)) == file_of(store, train(store, spec=spec))
    history = " ".join(event.message for event in store.jobs.events(job.id, 0)[0])
    assert history.count("Resumed from") == 2 and ("damaged" in history) == damaged
    assert store.artifacts.names("jobs") == []


def test_a_checkpoint_of_another_format_starts_the_job_anew(store, monkeypatch):
    spec = {"epochs": 3, "network": "mlp", "device": "cpu"}
    job = submit(store, spec=spec)
    with monkeypatch.context() as patch:
        patch.setattr("netkiln_workers.training.checkpoints.FORMAT", 1)
        stop_after(store, job, 5)
    assert file_of(store, work_on(store, job)) == file_of(store, train(store, spec=spec))
    history = " ".join(event.message for event in store.jobs.events(job.id, 0)[0])
    assert "is passed over" in history and "Resumed from" not in history


@pytest.mark.parametrize(("network", "rate"), [("mlp", 1e20), ("mlp", 30), ("cnn", 1000)])
def test_a_diverged_job_fails_and_publishes_nothing(store, network, rate):
    job = train(store, spec={"network": network, "learning_rate": rate, "epochs": 2})
    assert_failed(store, job, "DIVERGED", "learning_rate")


def test_an_export_that_disagrees_is_not_published(store, monkeypatch):
    def without_softmax(module):
        return type(module)(module.module[0]).eval()

    faithful = export._to_onnx
    monkeypatch.setattr(export, "_to_onnx", lambda module, *rest: faithful(without_softmax(module), *rest))
    assert_failed(store, train(store), "EXPORT_MISMATCH")


def test_a_network_too_large_is_refused_at_submission_or_before_it_is_built(store, monkeypatch):
    with refused("NETWORK_TOO_LARGE", "weights"):
        submit(store, spec={"network": {"kind": "mlp", "hidden": [100_000, 100_000]}})
    monkeypatch.setattr("netkiln_workers.training.devices.free_memory_bytes", lambda: 10**9)
    job = train(store, spec={"network": {"kind": "mlp", "hidden": [10_000, 10_000]}, "device": "cpu"})
    assert_failed(store, job, "NETWORK_TOO_LARGE", "cpu", "GB")


def test_what_only_reading_everything_can_find_fails_the_job(store):
    cut = picture(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8), "JPEG")[:-500]
    assert_failed(
        store, train(store, zipped({**class_folders(X[:30], Y[:30]), "3/cut.jpg": cut})), "BAD_IMAGE", "3/cut.jpg"
    )
    holed = X.astype(float)
    holed[41, 2, 2] = np.nan
    assert_failed(store, train(store, npz(x=holed, y=Y)), "BAD_VALUES", "Row 42")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_cuda_without_cuda_fails_clearly(store):
    assert_failed(store, train(store, spec={"device": "cuda"}), "NO_CUDA")


@pytest.mark.parametrize("shape", [(2, 1, 1), (3, 9, 5, 3), (5, 4, 33, 20)])
def test_tiny_and_odd_data_trains(store, shape):
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    job = train(store, npz(x=images, y=np.arange(len(images)) % 2), spec={"epochs": 2, "batch_size": 1})
    assert (job.state, job.result.rows) == (Job.SUCCEEDED, 0), job.error


def test_evaluation_reports_unknown_labels_and_refuses_what_cannot_match(store):
    train(store, npz(x=X[Y < 9], y=Y[Y < 9]), spec={"network": "mlp", "epochs": 5})
    result = evaluate(store, "m", npz(x=HELD_X, y=HELD_Y)).result
    assert dict(result.unknown_labels) == {"9": np.sum(HELD_Y == 9)}
    assert result.rows == len(HELD_Y) and 0.7 < result.metrics["accuracy"] <= np.mean(HELD_Y < 9)
    assert evaluate(store, "m", npz(x=HELD_X / 255, y=HELD_Y)).error.reason == "BAD_VALUES"
    with refused("WRONG_SHAPE", "[7, 8]", "[1, 8, 8]"):
        evaluate(store, "m", npz(x=HELD_X[:, 1:], y=HELD_Y))
    with refused("LABELS_MISMATCH", "'100'"):
        evaluate(store, "m", npz(x=HELD_X, y=HELD_Y + 100))


@given(st.lists(st.integers(0, 4), min_size=1, max_size=80), st.floats(0, 0.99), st.integers(1, 20))
def test_each_epoch_shows_every_training_row_and_no_validation_row(codes, fraction, batch_size):
    codes = np.array(codes)
    training, validation = split_rows(codes, fraction, seed=0)
    assert sorted([*training, *validation]) == list(range(len(codes)))
    assert set(codes[training]) == set(codes)
    batches = RowBatches(
        fetch_from_device(np.arange(len(codes)), codes, CPU),
        (training, validation),
        TrainingSpec(batch_size=batch_size),
        CPU,
    )
    batches.shuffle(3)
    taken = [batches.take(torch.tensor([step])) for step in range(len(batches))]
    assert {int(row) for rows, _ in taken for row in rows} == set(training)
    assert all(len(rows) == batches.size and (codes[rows.numpy()] == labels.numpy()).all() for rows, labels in taken)


def test_a_flip_mirrors_some_images_and_leaves_the_rest():
    torch.manual_seed(0)
    images = torch.rand(40, 3, 6, 9)
    warped = warp(Augmentation(flip=True), (3, 6, 9), CPU)(images)
    same, mirrored = ((warped - other).abs().amax(dim=(1, 2, 3)) < 1e-4 for other in (images, images.flip(3)))
    assert (same ^ mirrored).all() and 5 < same.sum() < 35


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("data", "spec"),
    [
        *((None, {"network": "mlp", "optimiser": one}) for one in ("sgd", "momentum", "adagrad", "rmsprop", "adamw")),
        (None, {"network": {"kind": "cnn", "dropout": 0.1}, "schedule": "cosine", "clip_norm": 1}),
        (None, {"network": "perceptron", "batch_size": 16}),
        (json_lines(customers()), {"target": "churned", "class_weights": "balanced"}),
        (json_lines(ratings()), {"task": "rate"}),
        (story().encode(), {"network": {"kind": "lstm", "dropout": 0.1}}),
    ],
    ids=lambda one: str(one)[:40],
)
@pytest.mark.parametrize("streamed", [False, True])
def test_the_graph_follows_the_plain_steps_loss_curve(store, data, spec, streamed):
    def losses(step):
        job = train(store, data, spec={**spec, "epochs": 6, "device": "cuda", "precision": "fp32", "step": step})
        assert (job.state, job.resolved_spec.step) == (Job.SUCCEEDED, step), job.error
        return [event.progress.loss for event in store.jobs.events(job.id, 0)[0] if event.progress.metrics]

    store.settings.data_memory_bytes = 1 if streamed else None
    assert losses("graph") == pytest.approx(losses("plain"), rel=0.03)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_job_resumes_in_mixed_precision(store):
    job = submit(store, spec={"epochs": 10})
    stop_after(store, job, 50)
    job = work_on(store, job)
    assert job.resolved_spec.device == "cuda" and job.result.metrics["accuracy"] > 0.95
