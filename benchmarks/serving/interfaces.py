"""netkiln alone: other request sizes, protocols and clients, and what a serving process costs."""

import json
import time
import timeit
import urllib.request
from functools import partial

import grpc
import numpy as np

from benchmarks.serving.load import CLIENT_CORE, INFER, PREDICT, SERVER_CORE, grpc_load, load, on_cores
from benchmarks.serving.models import infer_request, inputs
from netkiln.protocol.tensors import to_tensor
from netkiln.v1.predictions_pb2 import PredictRequest
from netkiln_core.runtime.sessions import Session
from tests.support.processes import Server
from tests.support.samples import picture, reviews, sales


def show(title, result):
    print(f"{title:<62}{result[0]:>10,.0f}/s   p50 {result[1]:7.2f} ms   p99 {result[2]:7.2f} ms", flush=True)


def microseconds(function, count):
    return min(timeit.repeat(function, number=count, repeat=5)) / count * 1e6


def rest(server, body, headers):
    url = f"http://{server.http_address}/v2/models/mlp/infer"
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as reply:
        reply_bytes = len(reply.read())
    options = [word for name, value in headers.items() for word in ("-H", f"{name}: {value}")]
    return load(url, body, reply_bytes, 64, 2, ["--h1", *options])


def interfaces(server, folder):
    at, row = server.address, inputs("mlp", 1)
    for model in ("mlp", "lenet"):
        session = Session((folder / f"{model}.onnx").read_bytes(), threads=1)
        print(
            f"{model}, onnxruntime alone at 64 rows: {64 / session.seconds({'x': inputs(model, 64)}, 0.5):,.0f} rows/s"
        )
    show("mlp, ModelInfer, 64 in flight", grpc_load(at, INFER, infer_request("mlp", row), 64))
    native = PredictRequest(model="mlp", tensors=[to_tensor(row)])
    show("mlp, Predict, 64 in flight", grpc_load(at, PREDICT, native, 64))
    show("mlp, 1,000 connections", grpc_load(at, INFER, infer_request("mlp", row), 1000, 1000))
    show("mlp, 32 rows, 8 in flight", grpc_load(at, INFER, infer_request("mlp", inputs("mlp", 32)), 8))
    show("mlp, 5 MB (1,600 rows), 2 in flight", grpc_load(at, INFER, infer_request("mlp", inputs("mlp", 1600)), 2))
    tensor = {"name": "x", "datatype": "FP32", "shape": row.shape}
    text = json.dumps({"inputs": [{**tensor, "data": row.round(4).astype(float).round(4).ravel().tolist()}]})
    show("mlp, REST with JSON, 64 connections", rest(server, text.encode(), {}))
    head = json.dumps({"inputs": [{**tensor, "parameters": {"binary_data_size": row.nbytes}}]}).encode()
    show(
        "mlp, REST with binary tensors",
        rest(server, head + row.tobytes(), {"Inference-Header-Content-Length": len(head)}),
    )

    images = np.zeros((200, 28, 28), np.uint8)
    images[:, 4:24, 8:20] = np.random.default_rng(0).integers(0, 256, (200, 20, 12))
    with Server(folder / "home", "worker"), server.client() as kiln:
        kiln.train(images, labels=np.arange(200) % 10, name="trained", epochs=1).wait()
        kiln.train(reviews(), target="mood", inputs="text", name="mood").wait()
        kiln.train(sales(), target="sold", horizon=1, name="sales").wait()
    array = images[:1, None].astype(np.float32)
    show("default CNN, ModelInfer, 64 in flight", grpc_load(at, INFER, infer_request("trained", array, "image"), 64))
    for title, given in {
        "a tensor": {"tensors": [to_tensor(array)]},
        "a PNG": {"images": [picture(images[0])]},
    }.items():
        show(f"default CNN, Predict with {title}", grpc_load(at, PREDICT, PredictRequest(model="trained", **given), 64))

    texts = [row["text"] for row in reviews(10_000, seed=1)]
    show(
        "text column, Predict, 64 in flight", grpc_load(at, PREDICT, PredictRequest(model="mood", texts=texts[:1]), 64)
    )

    with on_cores(CLIENT_CORE), server.client() as kiln, grpc.insecure_channel(at) as channel:
        bare, many = channel.unary_unary(PREDICT), np.tile(array, (10_000, 1, 1, 1))
        message = PredictRequest(model="trained", tensors=[to_tensor(array)]).SerializeToString()
        print(f"default CNN, one row, bare grpcio client: {microseconds(lambda: bare(message), 500):.0f} us")
        print(f"default CNN, one row, SDK: {microseconds(lambda: kiln.predict('trained', array), 500):.0f} us")
        print(f"default CNN, 10,000 rows, SDK: {microseconds(lambda: kiln.predict('trained', many), 1) / 1e3:.0f} ms")
        for title, model, given in [
            ("one text", "mood", texts[:1]),
            ("10,000 texts", "mood", texts),
            ("a forecast from 60 rows", "sales", sales(30)),
            ("a forecast from 20,000 rows", "sales", sales(10_000)),
        ]:
            print(f"{title}, SDK: {microseconds(partial(kiln.predict, model, given), 3) / 1e3:.2f} ms")
    (folder / "one.png").write_bytes(picture(images[0]))
    print(f"CLI: {microseconds(lambda: server.cli('predict', 'trained', folder / 'one.png'), 1) / 1e3:.0f} ms")

    for transport in ("express", "grpcio"):
        start = time.monotonic()
        with on_cores(SERVER_CORE), Server(folder / "home", "serve", transport=transport) as other:
            ready_s = time.monotonic() - start
            show(
                f"mlp, a new server on {transport}, 64 in flight",
                grpc_load(other.address, INFER, infer_request("mlp", row), 64),
            )
            print(f"  ready in {ready_s:.2f} s, and {other.process.memory_info().rss / 1e6:.0f} MB after the load")
