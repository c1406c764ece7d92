"""The API as any gRPC client sees it, through the generated stubs."""

import base64
import json
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc

from netkiln.protocol.tensors import to_tensor
from netkiln.v1 import jobs_pb2, jobs_pb2_grpc, specs_pb2
from netkiln.v1.predictions_pb2 import PredictRequest, Tensor
from netkiln.v1.predictions_pb2_grpc import PredictionsStub
from netkiln_service.calls import public_error
from tests.support.checks import refused
from tests.support.processes import program
from tests.support.samples import class_folders, digits, npz, picture, write_files

X, Y, HELD_X, HELD_Y = digits()


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


def failure(call, request):
    with pytest.raises(grpc.RpcError) as caught:
        call(request)
    info = error_details_pb2.ErrorInfo()
    status_pb2.Status.FromString(dict(caught.value.trailing_metadata())["grpc-status-details-bin"]).details[0].Unpack(
        info
    )
    return caught.value.code().name, info.reason, caught.value.details()


def rows(array, model="digits"):
    return PredictRequest(model=model, tensors=[to_tensor(array)])


def probabilities(reply):
    return np.array([one.probabilities for one in reply.predictions])


BAD_REQUESTS = [
    (rows(HELD_X[:1], "nobody"), "NOT_FOUND", "MODEL_NOT_FOUND", "'digits'"),
    (rows(HELD_X[:1], "digits:9"), "NOT_FOUND", "MODEL_NOT_FOUND", "digits:9"),
    (rows(HELD_X[:1], "../" + "é" * 20_000), "INVALID_ARGUMENT", "BAD_NAME", "NAME:VERSION"),
    (rows(np.zeros((2, 28, 28))), "INVALID_ARGUMENT", "WRONG_SHAPE", "[-1, 1, 8, 8]"),
    (rows(HELD_X[:0]), "INVALID_ARGUMENT", "NO_INPUT", "no rows"),
    (rows(np.full((1, 64), np.nan, np.float32)), "INVALID_ARGUMENT", "BAD_VALUES", "NaN"),
    (rows(np.full((1, 64), 65535.0)), "INVALID_ARGUMENT", "BAD_VALUES", "0 to 255"),
    (PredictRequest(model="digits"), "INVALID_ARGUMENT", "NO_INPUT", "tensors"),
    (
        PredictRequest(model="digits", tensors=[Tensor(shape=[1, 64], data=bytes(8))]),
        "INVALID_ARGUMENT",
        "BAD_TENSOR",
        "64",
    ),
    (
        PredictRequest(model="digits", tensors=[Tensor(shape=[-1, -1], values=[1])]),
        "INVALID_ARGUMENT",
        "BAD_TENSOR",
        "-1",
    ),
    (PredictRequest(model="digits", images=[picture(X[0]), b"?"]), "INVALID_ARGUMENT", "BAD_IMAGE", "images[1]"),
]


@pytest.mark.parametrize(("request_", "code", "reason", "words"), BAD_REQUESTS, ids=range(len(BAD_REQUESTS)))
def test_an_error_has_a_code_a_reason_and_a_cause(channel, request_, code, reason, words):
    found = failure(PredictionsStub(channel).Predict, request_)
    assert found[:2] == (code, reason) and words in found[2]


def test_bytes_that_are_no_message_are_refused(channel):
    assert failure(channel.unary_unary("/netkiln.v1.Predictions/Predict"), b"\xff\xff")[1] == "BAD_MESSAGE"


def test_an_unexpected_error_gives_only_an_id(caplog):
    error = public_error(RuntimeError("/secret/path"))
    assert "secret" not in error.message and "secret" in caplog.text and error.message[-13:-1] in caplog.text


def test_concurrent_requests_each_get_their_lone_answer_among_bad_ones(channel):
    predict = PredictionsStub(channel).Predict
    requests = [rows(HELD_X[n : n + 1 + n % 10]) for n in range(120)]
    alone = [probabilities(predict(request)) for request in requests]

    def among_others(n):
        assert failure(predict, BAD_REQUESTS[n % len(BAD_REQUESTS)][0])
        return probabilities(predict(requests[n]))

    with ThreadPoolExecutor(16) as pool:
        for expected, found in zip(alone, pool.map(among_others, range(120)), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_five_megabyte_request_works(channel):
    many = np.tile(HELD_X, (30, 1, 1)).astype(np.float64)
    found = probabilities(PredictionsStub(channel).Predict(rows(many))).reshape(30, len(HELD_X), 10)
    assert many.nbytes > 5e6 and np.mean(found[0].argmax(axis=1) == HELD_Y) > 0.97
    np.testing.assert_allclose(found[29], found[0], atol=1e-5)


def test_a_stream_answers_in_order_and_outlives_a_bad_request(channel):
    replies = list(PredictionsStub(channel).PredictStream(iter([rows(X[:1]), rows(X[:1, 1:]), rows(X[1:3])])))
    assert [[one.label for one in reply.predictions] for reply in replies] == [["0"], [], ["1", "2"]]
    assert replies[1].error.reason == "WRONG_SHAPE"


def test_health(channel):
    for service in ("", "netkiln.v1.Jobs"):
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
        assert reply.status == reply.SERVING


def test_watch_resumes_from_a_cursor(channel, kiln):
    watch, id = jobs_pb2_grpc.JobsStub(channel).Watch, kiln.model("digits").record.job_id
    events = list(watch(jobs_pb2.WatchJobRequest(id=id)))
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    assert events[-1].state == jobs_pb2.Job.SUCCEEDED
    assert list(watch(jobs_pb2.WatchJobRequest(id=id, after_sequence=5))) == events[5:]


def test_the_server_checks_a_spec_itself(channel, kiln):
    dataset = kiln.upload(X).id
    unknown_field = specs_pb2.TrainingSpec.FromString(b"\xf8\x7f\x01")
    for spec in (specs_pb2.TrainingSpec(epochs=0), unknown_field):
        request = jobs_pb2.CreateJobRequest(training=jobs_pb2.Training(name="x", dataset=dataset, spec=spec))
        assert failure(jobs_pb2_grpc.JobsStub(channel).Create, request)[1] == "BAD_SPEC"


def test_only_uris_under_a_root_are_read(server, kiln, tmp_path):
    root = write_files(server.home / "shared", class_folders(X[:20], Y[:20], "set/"))
    assert kiln.upload((root / "set").as_uri()).id == kiln.upload(root / "set").id
    (tmp_path / "private.npz").write_bytes(npz(x=X, y=Y))
    (root / "link.npz").symlink_to(tmp_path / "private.npz")
    (root / "set/0/link.png").symlink_to(tmp_path / "private.npz")
    for path in (tmp_path / "private.npz", root / "link.npz", root / "../netkiln.db", root / "set", f"{root}-2/a"):
        with refused("URI_NOT_ALLOWED"):
            kiln.upload(f"file://{path}")
    with refused("BAD_URI"):
        kiln.upload(f"http://{server.http_address}/metrics")
    with refused("FILE_NOT_FOUND"):
        kiln.upload((root / "missing").as_uri())


def test_http_serves_metrics_but_not_to_other_sites(server, kiln):
    kiln.predict("digits", X[:1])
    url = f"http://{server.http_address}/metrics"
    with urllib.request.urlopen(url) as reply:
        assert ',model="digits",version="1"}' in reply.read().decode()
    for headers in ({"Host": "site.example"}, {"Origin": "http://site.example"}, {"Origin": "null"}):
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(urllib.request.Request(url, headers=headers))


def test_grpcurl_trains_watches_and_predicts_by_reflection_alone(server):
    def call(method, **request):
        command = [program("grpcurl"), "-plaintext", "-d", "@", server.address, f"netkiln.v1.{method}"]
        return subprocess.run(command, input=json.dumps(request), capture_output=True, text=True, check=True).stdout

    dataset = json.loads(call("Datasets/Upload", name="d.npz", data=base64.b64encode(npz(x=X, y=Y)).decode()))
    spec = {"epochs": 10, "network": {"mlp": {"hidden": {"values": [64]}}}}
    job = json.loads(call("Jobs/Create", training={"name": "curled", "dataset": dataset["id"], "spec": spec}))
    assert "SUCCEEDED" in call("Jobs/Watch", id=job["id"])
    tensor = {"shape": [1, 8, 8], "values": X[0].ravel().tolist()}
    for inputs in ({"tensors": [tensor]}, {"images": [base64.b64encode(picture(X[0])).decode()]}):
        assert json.loads(call("Predictions/Predict", model="curled", **inputs))["predictions"][0]["label"] == "0"
