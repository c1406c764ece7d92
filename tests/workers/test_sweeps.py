"""Sweeps, and training on rows that stay on disk."""

from io import BytesIO

import pytest
import torch

from netkiln.client.spec_files import axis, build_spec
from netkiln.protocol.messages import to_dict
from netkiln.v1.jobs_pb2 import Job, Sweep, Training
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.planning.sweeps import candidates_of
from netkiln_core.store.history import job_folder
from netkiln_workers.cache import Cache
from netkiln_workers.jobs import sweep as sweeping
from netkiln_workers.training import tuning
from tests.support.checks import refused
from tests.support.jobs import (
    create,
    evaluate,
    file_of,
    history,
    predict,
    served,
    stop_after,
    submit,
    to_the_end,
    train,
    weights_of,
    work_on,
)
from tests.support.samples import customers, json_lines

SPEC = {"network": {"hidden": [16]}, "epochs": 4, "device": "cpu", "precision": "fp32"}
UNWARPED = {**SPEC, "augmentation": {"rotate_degrees": 0, "scale": 0, "shift": 0}}


def sweep(store, vary, data=None, spec=UNWARPED, **fields):
    store.jobs.cancel((job := submit(store, data, spec=spec)).id)
    return create(store, sweep=Sweep(training=job.training, axes=[axis(*one) for one in vary.items()], **fields))


def test_grids_ranges_and_restarts():
    def settings(vary, **fields):
        work = Sweep(
            training=Training(spec=build_spec({"seed": 5}, {})), axes=[axis(*one) for one in vary.items()], **fields
        )
        return [one.settings for one in candidates_of(work)]

    assert settings({"network.hidden": "[8],[8,4]", "learning_rate": "1e-3"}, restarts=2) == [
        {"network.hidden": hidden, "learning_rate": 0.001, "seed": seed} for hidden in ([8], [8, 4]) for seed in (5, 6)
    ]
    drawn = settings({"learning_rate": "1e-4..1", "batch_size": (8, 16)}, trials=200)
    assert 70 < sum(one["learning_rate"] < 1e-2 for one in drawn) < 130
    assert {one["batch_size"] for one in drawn} == set(range(8, 17))
    with refused("BAD_SPEC", "Did you mean 'epochs'"):
        settings({"epoch": [1]})
    with refused("TOO_MANY_TRIALS"):
        settings({"seed": list(range(40)), "epochs": list(range(1, 40))})


def test_a_sweep_prunes_survives_a_diverging_trial_and_publishes_the_best(store):
    job = sweep(store, {"learning_rate": [1e-7, 1e-6, 1e-5, 3e-3, 1e-2, 1e25]})
    work_on(store, job)
    stop_after(store, store.jobs.parts(job.id)[0], 20)
    job = to_the_end(store, job)
    best, second, *pruned, diverged = job.result.trials
    assert {best.number, second.number} == {4, 5} and best.metrics["accuracy"] >= second.metrics["accuracy"]
    assert (best.epochs, [one.epochs for one in pruned], "diverged" in diverged.error) == (4, [1, 1, 1], True)
    assert store.jobs.parts(job.id)[0].sweep.numbers == [1, 2, 3, 4, 5, 6]
    [version] = store.models.page(0, "")[0]
    assert (
        version.manifest.spec.learning_rate
        == to_dict(best.settings)["learning_rate"]
        == job.resolved_spec.learning_rate
    )
    assert version.manifest.metrics["accuracy"] == best.metrics["accuracy"]


def test_stacked_trials_each_keep_their_own_seed_rate_and_decay(store, monkeypatch):
    vary = {"learning_rate": [0.002, 0.01], "weight_decay": [0, 2.0]}
    stacked = to_the_end(store, sweep(store, vary, restarts=2, no_pruning=True))
    monkeypatch.setattr(sweeping, "MAX_STACK", 1)
    alone = to_the_end(store, sweep(store, vary, restarts=2, no_pruning=True))
    assert [len(store.jobs.parts(job.id)) for job in (stacked, alone)] == [1, 8]
    ours, theirs = ({one.number: one.metrics["log_loss"] for one in job.result.trials} for job in (stacked, alone))
    assert ours == pytest.approx(theirs, rel=1e-3) and len(set(ours.values())) == 8


# A tenth of the rows are rare, and the input says nothing. Balanced weights call for a probability of a half.
UNINFORMATIVE = json_lines([{"x": 1, "y": "rare" if n % 10 == 0 else "usual"} for n in range(100)])
LOGISTIC = {"target": "y", "network": {"hidden": []}, "epochs": 15, "learning_rate": 0.1, "device": "cpu"}


def test_a_sweep_with_class_weights_publishes_the_trial_that_is_best_under_them(store):
    # The trial that learns nothing keeps the weights of a model that is right about the usual class.
    train(store, UNINFORMATIVE, name="unweighted", spec=LOGISTIC)
    spec = {**LOGISTIC, "start_from": "unweighted", "class_weights": "balanced"}
    job = to_the_end(store, sweep(store, {"learning_rate": [1e-9, 0.1]}, UNINFORMATIVE, spec))
    best, other = (trial.metrics for trial in job.result.trials)
    assert best["weighted_log_loss"] < other["weighted_log_loss"]
    assert best["log_loss"] > other["log_loss"] and best["accuracy"] <= other["accuracy"]
    assert predict(store, job, x=[1])[0][0, 0] == pytest.approx(0.5, abs=0.1)


def test_trials_with_different_class_weights_are_ranked_without_them(store):
    job = to_the_end(store, sweep(store, {"class_weights": [{"rare": 1}, {"usual": 50}]}, UNINFORMATIVE, LOGISTIC))
    best, other = (trial.metrics for trial in job.result.trials)
    assert best["log_loss"] < other["log_loss"] and best["weighted_log_loss"] > other["weighted_log_loss"]


def test_trials_of_other_shapes_run_apart_and_a_sweep_of_failures_fails(store):
    job = sweep(store, {"network.hidden": [[], [8]]}, json_lines(customers()), {"target": "churned", "epochs": 2})
    assert len(to_the_end(store, job).result.trials) == 2
    job = to_the_end(store, sweep(store, {"learning_rate": [1e25], "epochs": [1, 2]}))
    assert (job.state, job.error.reason) == (Job.FAILED, "ALL_TRIALS_FAILED")


@pytest.mark.parametrize("ensemble", [1, 2])
def test_streamed_rows_give_the_weights_of_resident_ones(store, ensemble):
    spec = {**SPEC, "ensemble": ensemble, "epochs": 2}
    resident = train(store, spec=spec)
    store.settings.data_memory_bytes = 1000
    stop_after(store, job := submit(store, spec=spec), 20)
    assert file_of(store, work_on(store, job)) == file_of(store, resident) and "streamed" in history(store, job)


def test_decoded_images_are_kept_until_their_data_set_goes(store, monkeypatch):
    job = train(store)
    monkeypatch.delattr("netkiln_core.formats.selection.Selection.decode")
    torch.testing.assert_close(weights_of(store, train(store)), weights_of(store, job))
    for deleted in (False, True):
        if deleted:
            store.datasets.delete(job.training.dataset)
        Cache(store).prune()
        assert len(list((store.settings.home / "cache/data").iterdir())) == (not deleted)


def test_what_tuning_chose_is_used_again(store, monkeypatch):
    monkeypatch.setattr(tuning, "_MIN_STEPS", 0)
    spec = {"epochs": 1, "device": "cpu"}
    first = train(store, spec=spec)
    monkeypatch.delattr(tuning, "Trainer")
    assert (
        file_of(store, train(store, spec=spec)) == file_of(store, first) and len(store.artifacts.names("tuning")) == 1
    )


def test_a_part_that_an_earlier_release_finished_gives_a_version_of_todays_format(store):
    job = sweep(store, {"seed": [1, 2]}, json_lines(customers(80)), {"target": "churned", **SPEC})
    work_on(store, job)
    [part] = store.jobs.parts(job.id)
    work_on(store, part)
    manifest = Manifest.FromString(store.artifacts.read(path := f"{job_folder(part.id)}/version/manifest.pb"))
    for field in ("format", "kind", "input_form", "readings"):
        manifest.ClearField(field)
    store.artifacts.put(path, BytesIO(manifest.SerializeToString()))

    job = to_the_end(store, job)
    assert evaluate(store, job.result.model, json_lines(customers(20))).result.rows == 20
    assert {"age", "joined"} <= {reading.column for reading in served(store, job)[0].readings}
