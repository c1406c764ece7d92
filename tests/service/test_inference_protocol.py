"""The Open Inference Protocol, through Triton's own clients."""

import json
import queue
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from netkiln.v1 import inference_pb2 as pb
from tests.support.checks import refused
from tests.support.graphs import adder, graph, infer_request, install
from tests.support.processes import program
from tests.support.samples import digits, npz, picture

X, Y, _, _ = digits()
TYPES = {
    **{
        f"{kind}{bits}": np.array([[np.iinfo(f"{kind}{bits}").max, 0]], f"{kind}{bits}")
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    **{name: np.array([[0.5, -3]], kind) for name, kind in {"float16": "f2", "float": "f4", "double": "f8"}.items()},
    "bool": np.array([[True, False]]),
    "string": np.array([["é\0".encode(), b""]], object),
    "bfloat16": np.array([[0.5, -3]], ml_dtypes.bfloat16),
}


def each_type(template, between):
    return between.join(map(template.format, TYPES))


MODELS = {
    "plus": adder(1),
    "echo": graph(
        f"({each_type('{0}[n, 2] {0}_in', ', ')}) => ({each_type('{0}[n, 2] {0}_out', ', ')})"
        f"{{ {each_type('{0}_out = Identity({0}_in)', ' ')} }}"
    ),
    "two": graph("(float[n, m] x) => (float[n, m] y, float[n, 1] top) { y = Neg(x) top = ReduceMax<axes = [1]>(x) }"),
    "centre": graph("(float[n, 4] x) => (float[n, 4] y) { mean = ReduceMean<axes = [0]>(x) y = Sub(x, mean) }"),
    "minus": graph("(int8[n] a, int8[n] b) => (int8[n] y) { y = Sub(a, b) }"),
    "lookup": graph("(int64[n] i) => (float[n] y) <float[3] table = {10, 20, 30}> { y = Gather(table, i) }"),
}


@pytest.fixture(scope="session")
def served(server):
    with server.client() as kiln:
        for name, content in MODELS.items():
            install(kiln, server.home, name, content, classes=list("abcd") if name == "plus" else ())
    return server


class Triton:
    def __init__(self, server, protocol):
        self.module = getattr(tritonclient, protocol)
        self.client = self.module.InferenceServerClient(server.address if protocol == "grpc" else server.http_address)
        self.as_json = {"as_json": True} if protocol == "grpc" else {}

    def inputs(self, arrays, **options):
        described = {
            name: self.module.InferInput(name, a.shape, np_to_triton_dtype(a.dtype)) for name, a in arrays.items()
        }
        return [described[name].set_data_from_numpy(array, **options) for name, array in arrays.items()]

    def infer(self, model, arrays, outputs=(), **options):
        wanted = [self.module.InferRequestedOutput(name, class_count=count) for name, count in outputs] or None
        return self.client.infer(model, self.inputs(arrays), outputs=wanted, **options)


@pytest.fixture(params=["grpc", "http"])
def triton(served, request):
    triton = Triton(served, request.param)
    yield triton
    triton.client.close()


@pytest.fixture
def infer(served):
    with grpc.insecure_channel(served.address) as channel:
        path = "/inference.GRPCInferenceService/ModelInfer"
        yield channel.unary_unary(path, pb.ModelInferRequest.SerializeToString, pb.ModelInferResponse.FromString)


def test_health_metadata_config_and_index(triton):
    client, plain = triton.client, triton.as_json
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("digits", "1")
    assert not client.is_model_ready("nobody") and not client.is_model_ready("digits", "7")
    assert "classification" in client.get_server_metadata(**plain)["extensions"]
    metadata = client.get_model_metadata("digits", **plain)
    assert (metadata["versions"], list(map(int, metadata["inputs"][0]["shape"]))) == (["1"], [-1, 1, 8, 8])
    for model, (rows, dims) in {"plus": (256, [4]), "centre": (0, [-1, 4])}.items():
        config = client.get_model_config(model, **plain)
        config = config.get("config", config)
        assert config.get("max_batch_size", 0) == rows and config["input"][0]["data_type"] == "TYPE_FP32"
        assert list(map(int, config["output"][0]["dims"])) == dims
    index = client.get_model_repository_index(**plain)
    assert ("plus", "1", "READY") in [
        (one["name"], one["version"], one["state"]) for one in (index["models"] if plain else index)
    ]


def test_every_datatype_comes_back_unchanged(triton):
    for _ in range(3):
        result = triton.infer("echo", {f"{kind}_in": array for kind, array in reversed(TYPES.items())})
        for kind, array in TYPES.items():
            assert result.as_numpy(f"{kind}_out").tolist() == array.tolist()


def test_inputs_go_by_name_even_when_they_look_alike(triton):
    for a, b in [(1, 1), (1, 1), (5, 3)]:  # Python keeps one object for each single byte.
        assert triton.infer("minus", {"b": np.int8([b]), "a": np.int8([a])}).as_numpy("y") == a - b


def test_a_trained_model_takes_tensors_or_files_and_names_its_classes(triton):
    images = X[:3, None].astype(np.float32)
    assert triton.infer("digits", {"image": images}).as_numpy("probabilities").argmax(axis=1).tolist() == [0, 1, 2]
    files = np.array([picture(255 - image) for image in X[:3]], object)
    best = triton.infer("digits@default", {"image": files}, [("probabilities", 2)]).as_numpy("probabilities")
    assert best.shape == (3, 2) and [row[0].split(b":")[1:] for row in best] == [
        [b"0", b"0"],
        [b"1", b"1"],
        [b"2", b"2"],
    ]
    result = triton.infer("plus", {"x": np.array([[0, 5, 2, 1]], "f4")}, [("y", 9)], request_id="é", model_version="1")
    assert result.as_numpy("y").tolist() == [[b"6.000000:1:b", b"3.000000:2:c", b"2.000000:3:d", b"1.000000:0:a"]]
    assert result.get_response(**triton.as_json)["id"] == "é"


@pytest.mark.parametrize(
    ("model", "arrays", "outputs", "words"),
    [
        ("nobody", {"x": np.ones((1, 4), "f4")}, (), "no model 'nobody'"),
        ("plus", {"z": np.ones((1, 4), "f4")}, (), "takes the tensors 'x'"),
        ("plus", {"x": np.ones((1, 4), "i4")}, (), "datatype FP32"),
        ("plus", {"x": np.ones((1, 5), "f4")}, (), r"\[1, 5\]"),
        ("plus", {"x": np.ones((1, 4), "f4")}, [("z", 0)], "no output 'z'"),
        ("lookup", {"i": np.array([3])}, (), "out of data bounds"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(triton, model, arrays, outputs, words):
    with pytest.raises(InferenceServerException, match=words):
        triton.infer(model, arrays, outputs)


def test_concurrent_requests_each_get_their_lone_answer(served):
    triton = Triton(served, "grpc")

    def one(n):
        x = np.random.default_rng(n).normal(size=(1 + n % 10, 4)).astype("f4")
        np.testing.assert_allclose(triton.infer("centre", {"x": x}).as_numpy("y"), x - x.mean(0), atol=1e-6)
        x = x[:, : 1 + n % 3]
        result = triton.infer("two", {"x": x}, [(name, 0) for name in [["y"], ["top"], ["top", "y"]][n // 3 % 3]])
        for output in result.get_response().outputs:
            np.testing.assert_array_equal(result.as_numpy(output.name), -x if output.name == "y" else x.max(1)[:, None])
        if n % 4 < 3:
            assert triton.infer("lookup", {"i": np.array([n % 4])}).as_numpy("y").tolist() == [10 + n % 4 * 10]
        else:
            with pytest.raises(InferenceServerException):
                triton.infer("lookup", {"i": np.array([3])})

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(one, range(300)))


def test_a_stream_answers_in_order_and_outlives_an_error(served):
    triton, replies = Triton(served, "grpc"), queue.Queue()
    triton.client.start_stream(lambda result, error: replies.put(result or error))
    for n in range(600):
        triton.client.async_stream_infer(
            "plus", triton.inputs({"x": np.full((1, 4 + (n == 7)), n, "f4")}), request_id=str(n)
        )
    for n in range(600):
        reply = replies.get(timeout=20)
        if n == 7:
            assert "shape" in str(reply)
        else:
            response = reply.get_response()
            assert (response.id, reply.as_numpy("y")[0, 0]) == (str(n), n + 1)
            assert response.parameters["triton_final_response"].bool_param
    triton.client.close()


def test_a_remembered_form_lets_no_malformed_request_through(infer):
    good = infer_request("plus", np.ones((1, 4)))
    for value in range(4):
        reply = infer(infer_request("plus", np.full((1, 4), value)))
        assert np.frombuffer(reply.raw_output_contents[0], "f4").tolist() == [value + 1] * 4
    for raw in ([bytes(12)], [bytes(32)], [bytes(15)], [bytes(16)] * 2, []):
        with pytest.raises(grpc.RpcError) as caught:
            infer(pb.ModelInferRequest(model_name="plus", inputs=good.inputs, raw_input_contents=raw))
        assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_large_compressed_empty_and_oversized_requests(infer):
    x = np.arange(2_000_000).reshape(-1, 4) % 1000
    for compression in grpc.Compression:
        reply = infer(infer_request("plus", x[:200_000]), compression=compression)
        np.testing.assert_array_equal(np.frombuffer(reply.raw_output_contents[0], "f4"), x[:200_000].ravel() + 1)
    assert list(infer(infer_request("plus", x[:0])).outputs[0].shape) == [0, 4]
    for compression in (None, grpc.Compression.Gzip):
        with pytest.raises(grpc.RpcError) as caught:
            infer(infer_request("plus", np.zeros((4_200_000, 4), "f4")), compression=compression)
        assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def post(server, model, body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(f"http://{server.http_address}/v2/models/{model}/infer", data) as reply:
            return 200, json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_json_carries_every_datatype_exactly(served):
    plain = {kind: [["é\0", ""]] if kind == "string" else array.tolist() for kind, array in TYPES.items()}
    inputs = [
        {"name": f"{kind}_in", "datatype": np_to_triton_dtype(TYPES[kind].dtype), "shape": [1, 2], "data": data}
        for kind, data in plain.items()
    ]
    status, reply = post(served, "echo", {"inputs": inputs})
    assert status == 200 and [output["data"] for output in reply["outputs"]] == [data[0] for data in plain.values()]


@pytest.mark.parametrize(
    "change",
    [
        {"data": [1.5]},
        {"data": [2**70]},
        {"data": [None]},
        {"data": ["1"]},
        {"data": [[1], 2]},
        {"data": [1, 2]},
        {"shape": "1"},
        {"shape": [-1]},
        {"datatype": "INT128"},
        {"parameters": {"binary_data_size": 8}},
        {"name": 3},
    ],
    ids=str,
)
def test_malformed_json_tensors_are_refused(served, change):
    tensor = {"name": "i", "datatype": "INT64", "shape": [1], "data": [1]}
    assert post(served, "lookup", {"inputs": [tensor]})[1]["outputs"][0]["data"] == [20]
    status, reply = post(served, "lookup", {"inputs": [{**tensor, **change}]})
    assert status == 400 and reply["error"]


@pytest.mark.parametrize("body", [b"{", b"[]", b"{}", b"[" * 100_000, b'{"inputs": 3}'], ids=range(5))
def test_a_body_that_is_no_request_is_refused(served, body):
    assert post(served, "plus", body)[1]["reason"] == "BAD_MESSAGE"


def test_grpcurl_gets_a_typed_reply_under_the_standard_name(served):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 4], "contents": {"fp32_contents": [1, 2, 3, 4]}}
    request = json.dumps({"model_name": "plus", "inputs": [tensor]})
    command = [
        program("grpcurl"),
        "-plaintext",
        "-d",
        request,
        served.address,
        "inference.GRPCInferenceService/ModelInfer",
    ]
    assert json.loads(subprocess.check_output(command))["outputs"][0]["contents"] == {"fp32_contents": [2, 3, 4, 5]}


def test_imported_models_answer_the_sdk_and_the_cli(served, kiln, tmp_path):
    x = np.arange(1_200_000.0).reshape(-1, 4) % 7
    np.testing.assert_array_equal(kiln.predict("plus", x).outputs["y"], x + 1)
    np.testing.assert_allclose(kiln.predict("centre", x).outputs["y"], x - x.mean(0), atol=1e-2)
    with refused("BAD_TENSOR", "INT64"):
        kiln.predict("lookup", {"i": [0.5]})
    (tmp_path / "x.npz").write_bytes(npz(x=x[:2]))
    found = served.json("predict", "two", tmp_path / "x.npz")["predictions"]
    assert [one["value"]["top"] for one in found] == [[3], [6]]


def test_an_import_is_idempotent_and_a_corrupt_one_is_refused(server, kiln, tmp_path):
    assert {str(install(kiln, tmp_path, "once", adder(1), request_id="once")) for _ in range(2)} == {"once:1"}
    (tmp_path / "bad.onnx").write_bytes(adder(1)[:30])
    assert "damaged" in server.cli("models", "import", tmp_path / "bad.onnx", "--name", "once", status=1).stderr
    kiln.model("once").export(tmp_path / "back.onnx")
    assert (tmp_path / "back.onnx").read_bytes() == adder(1) and len(kiln.models("once")) == 1


@pytest.mark.parametrize("order", [1, -1])
def test_our_stubs_import_beside_tritons(order):
    modules = ["tritonclient.grpc", "netkiln.client, netkiln.v1.inference_pb2"][::order]
    assert subprocess.run([sys.executable, "-c", f"import {', '.join(modules)}"]).returncode == 0
