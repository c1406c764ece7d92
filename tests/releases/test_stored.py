"""What a released netkiln stored opens whole. record.py made each fixture."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.support.checks import refused
from tests.support.processes import Server
from tests.support.samples import write_files


@pytest.fixture(scope="module", params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def released(request, tmp_path_factory):
    with tarfile.open(request.param) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    with Server(write_files(tmp_path_factory.mktemp("released"), files) / "home") as server:
        yield server


@pytest.fixture(autouse=True)
def among_the_inputs(released, monkeypatch):
    monkeypatch.chdir(released.home.parent / "inputs")


def assert_holds(found, recorded):
    """A later release may add keys, and another processor may round differently."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_holds(found[key], value)
    elif isinstance(recorded, list):
        for one, value in zip(found, recorded, strict=True):
            assert_holds(one, value)
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=1e-3, abs=1e-4)
    else:
        assert found == recorded


def test_every_model_answers_as_recorded(released):
    for recorded in json.loads(Path("../answers.json").read_text()):
        assert_holds(released.json(*recorded["command"]), recorded["answer"])


def test_jobs_data_sets_and_aliases_are_whole(released, tmp_path):
    with released.client() as kiln:
        jobs = kiln.jobs()
        assert [job.state for job in jobs] == ["SUCCEEDED"] * 10 and len(kiln.datasets()) == 9
        assert kiln.model("digits:2").record.traffic["canary"] == pytest.approx(0.1)
        jobs[0].download(tmp_path / "scores.csv")
        assert (tmp_path / "scores.csv").read_text() == Path("scores.csv").read_text()

        stored = kiln.job(kiln.model("churn").record.job_id).record.training.dataset
        assert kiln.evaluate("churn", stored).finish().rows == 80
        assert kiln.train(stored, name="later", start_from="churn", epochs=1).wait().classes == ["007", "é"]
        reviews = kiln.job(kiln.model("mood").record.job_id).record.training.dataset
        later = kiln.train(reviews, name="later-mood", start_from="mood", epochs=1).wait()
        assert later.record.manifest.spec.network.gru.naive_bayes


def test_every_kind_moves_to_a_second_server_as_a_bundle(released, express, tmp_path):
    with released.client() as first, express.client() as second:
        for model in reversed(first.models()):
            model.export(tmp_path / "model.kiln")
            second.import_model(tmp_path / "model.kiln", name=f"moved-{model.name}")
        with refused("NEEDS_BUNDLE", "FILE.kiln"):
            second.import_model("churn.onnx", name="bare")
    for recorded in json.loads(Path("../answers.json").read_text()):
        verb, model, *rest = recorded["command"]
        moved = express.json(verb, f"moved-{model}", *rest)
        assert_holds(moved, {**recorded["answer"], "model": moved["model"]})
