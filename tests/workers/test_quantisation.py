from io import BytesIO

import numpy as np
import onnx
import pytest

from netkiln.protocol.names import ModelRef
from netkiln.v1.jobs_pb2 import Job, Quantisation
from netkiln_core.runtime.sessions import Session
from netkiln_service.importing.inspection import inspect, parse_self_contained
from tests.support.checks import refused
from tests.support.graphs import adder
from tests.support.jobs import create, evaluate, train, work_on
from tests.support.samples import digits, npy, npz

_, _, X, Y = digits()


def quantise(store, model, data):
    dataset = store.datasets.add(BytesIO(data), "typical").id
    return work_on(store, create(store, quantisation=Quantisation(model=model, dataset=dataset)))


def add(store, name, content):
    store.models.add(name, store.models.stage(*inspect(parse_self_contained(content), content)), False, "")


@pytest.mark.parametrize("network", ["mlp", "cnn"])
def test_an_int8_version_reports_beside_its_original_and_ignores_its_neighbours(store, network):
    train(store, spec={"network": network, "epochs": 5})
    result = quantise(store, "m", npz(x=X, y=Y)).result
    metrics = result.metrics
    assert (result.version, result.promoted, result.rows) == (2, False, 180)
    assert metrics["accuracy"] > metrics["original_accuracy"] - 0.02 > 0.85 and metrics["agreement"] > 0.97
    assert metrics["rows_per_s"] > 0 and metrics["original_rows_per_s"] > 0

    graph = store.models.graph(ModelRef("m", 2))
    assert any(tensor.data_type == tensor.INT8 for tensor in onnx.load_from_string(graph).graph.initializer)
    assert len(graph) < len(store.models.graph(ModelRef("m", 1))) / (2 if network == "mlp" else 1)
    rows, session = X[:50, None].astype(np.float32), Session(graph)
    beside_an_outlier = session.run({"image": np.concatenate([rows, rows[:1] * 1000])})[0][:50]
    np.testing.assert_array_equal(beside_an_outlier, session.run({"image": rows})[0])
    with refused("ALREADY_QUANTISED", "m:1"):
        quantise(store, "m:2", npz(x=X, y=Y))


def test_an_imported_model_is_evaluated_and_quantised_without_labels(store):
    train(store, spec={"network": "mlp", "epochs": 5})
    add(store, "imported", store.models.graph(ModelRef("m")))
    scores = [evaluate(store, name, npz(x=X[:, None], y=Y)).result.metrics["accuracy"] for name in ("m", "imported")]
    assert scores[0] == scores[1]
    metrics = quantise(store, "imported", npy(X[:, None])).result.metrics
    assert "accuracy" not in metrics and metrics["agreement"] > 0.97
    with refused("WRONG_SHAPE"):
        quantise(store, "imported", npy(X))
    add(store, "plain", adder(1))
    job = quantise(store, "plain", npy(np.ones((9, 4)) * 2))
    assert (job.state, job.error.reason) == (Job.FAILED, "CANNOT_QUANTISE")
