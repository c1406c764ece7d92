"""Queues, several jobs at once, and one job on several processes."""

import pytest
import safetensors.torch
import torch

from netkiln_core.system.settings import Settings
from netkiln_workers import pool
from tests.support.processes import Server, until
from tests.support.samples import QUICK, digits

X, Y, _, _ = digits()
SPEC = {"network": {"hidden": [32]}, "epochs": 2, "precision": "fp32", "optimiser": "momentum"}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_two_processes_learn_what_one_does(express, tmp_path, device):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    weights = []
    with express.client() as kiln:
        for devices in (1, 2):
            job = kiln.train(X, labels=Y, name="shared", spec=SPEC, devices=devices, device=device)
            job.wait().export(tmp_path / "weights", "weights.safetensors")
            weights.append(safetensors.torch.load_file(tmp_path / "weights"))
        assert job.record.attempts == 1 and any(f"2 times {device}" in event.message for event in job.events())
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_jobs_share_a_worker_and_one_that_no_worker_can_run_says_so(tmp_path):
    with Server(tmp_path, jobs_per_device=2) as server, server.client() as kiln:
        stuck = kiln.train(X, labels=Y, name="stuck", spec=QUICK, device="cuda")
        long = kiln.train(X, labels=Y, name="long", spec=QUICK, epochs=10**6)
        until(lambda: long.refresh().state == "RUNNING")
        (data := tmp_path / "line.csv").write_text("x,y\n" + "".join(f"{n},{n / 3}\n" for n in range(60)))
        shown = server.cli(
            "sweep", data, "--target", "y", "--name", "s", "--set", "epochs=3", "--vary", "network.hidden=[],[4]"
        )
        assert "network.hidden=[4]" in shown.stdout and "s:1 is ready" in shown.stdout
        assert "No live worker has a GPU" in stuck.refresh().record.waiting_because
        next(event for event in stuck.events() if "No live worker" in event.message)
        assert [
            one["check"] for one in server.json("doctor", "--home", tmp_path, status=1)["checks"] if not one["ok"]
        ] == ["workers"]
        stuck.cancel()
        server.cli("doctor", "--home", tmp_path)


def test_each_job_gets_its_own_gpu_before_any_is_shared(tmp_path, monkeypatch):
    class Slot:
        def __init__(self, settings, defaults, variables):
            self.gpu = variables["CUDA_VISIBLE_DEVICES"]

    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(pool, "Slot", Slot)
    slots = pool.Pool(Settings(home=tmp_path, jobs_per_device=2))
    with slots.taken(1, True) as first, slots.taken(1, True) as second, slots.taken(2, True) as both:
        assert {one.gpu for one in first + second} == {one.gpu for one in both} == {"GPU-a", "GPU-b"}
        assert len({*first, *second, *both}) == 4
