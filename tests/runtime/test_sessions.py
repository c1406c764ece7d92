import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from netkiln.protocol.names import ModelRef
from netkiln_core.runtime.sessions import BoundRun, Session, has_cuda, place
from tests.support.checks import refused
from tests.support.jobs import train
from tests.support.samples import digits


@pytest.fixture
def graph(store):
    train(store, spec={"epochs": 1})
    with store.models.open(ModelRef("m")) as file:
        return file.read()


@pytest.mark.skipif(has_cuda(), reason="needs a machine without CUDA")
def test_cuda_without_cuda_fails_clearly(graph):
    assert place(graph, "auto", []).device == "cpu"
    with refused("NO_CUDA", "gpu"):
        Session(graph, "cuda")


@pytest.mark.gpu
@pytest.mark.skipif(not has_cuda(), reason="needs a GPU")
def test_cuda_answers_as_the_cpu_does(graph):
    inputs = {"image": digits()[2][:, None].astype(np.float32)}
    np.testing.assert_allclose(Session(graph, "cuda").run(inputs)[0], Session(graph).run(inputs)[0], atol=1e-5)


def test_telemetry_is_off_before_onnxruntime_loads():
    check = (
        "import os, sys; os.environ.pop('ORT_DISABLE_TELEMETRY', None)\n"
        "sys.addaudithook(lambda event, what: event == 'import' and what[0] == 'onnxruntime'"
        " and print(os.environ.get('ORT_DISABLE_TELEMETRY')))\n"
        "import netkiln_service.server; print(bool({'torch', 'onnx'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).split() == ["1", "False"]


def test_bound_buffers_never_repeat_an_earlier_answer(graph):
    """The GPU's way of running, with the buffers on the CPU."""
    session = Session(graph)
    bound = BoundRun(session._session, "cpu")
    for start, rows in [(0, 3), (3, 3), (6, 1), (7, 3)]:
        inputs = {"image": digits()[2][start : start + rows, None].astype(np.float32)}
        np.testing.assert_array_equal(bound(["probabilities"], inputs)[0], session.run(inputs)[0])


@pytest.mark.gpu
@pytest.mark.skipif(not has_cuda(), reason="needs a GPU")
def test_auto_takes_the_gpu_for_a_large_batch(graph):
    assert place(graph, "auto", [{"image": np.ones((4096, 1, 8, 8), np.float32)}], threads=1).device == "cuda"


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("pthread_create failed: Cannot allocate memory")])
def test_a_lack_of_memory_while_loading_is_not_blamed_on_the_model(monkeypatch, error):
    monkeypatch.setattr("onnxruntime.InferenceSession", Mock(side_effect=error))
    with refused("OUT_OF_MEMORY"):
        Session(b"")
