"""Times each task through each interface, one call at a time, beside onnxruntime alone. Needs two quiet cores.

python -m benchmarks.tasks [NAME...]
"""

import json
import subprocess
import sys
import time
import timeit
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
from tritonclient.grpc import InferenceServerClient, InferInput
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor

from benchmarks.serving.load import PREDICT
from netkiln.protocol.names import ModelRef
from netkiln.protocol.tensors import to_tensor
from netkiln.v1.predictions_pb2 import GenerateRequest, PredictRequest
from netkiln_core.kinds.base.inputs import Options
from netkiln_core.kinds.loaded_model import LoadedModel
from netkiln_core.store import Store
from netkiln_core.store.tables import jobs
from netkiln_core.system.settings import Settings
from tests.support import samples
from tests.support.processes import Server


def images(count):
    return np.random.default_rng(count).integers(0, 256, (count, 1, 28, 28)).astype(np.float32)


def clips(count):
    return [samples.wav(samples.tune("do mi ré do mi ré", seed=seed)) for seed in range(count)]


def rating_pairs(count):
    return [{"user": str(n % 40), "movie": f"m{n % 29}"} for n in range(count)]


def tunes():
    names = {f"{n}.wav": notes for n, notes in enumerate(["do mi", "ré", "mi do ré"] * 60)}
    table = samples.csv_text([{"file": name, "text": notes} for name, notes in names.items()])
    return samples.zipped({"rows.csv": table, **{name: samples.wav(samples.tune(one)) for name, one in names.items()}})


# Training data and settings; what makes new inputs; the small and the large count.
CASES = {
    "images": (images(200), {"labels": np.arange(200) % 10, "epochs": 1}, images, 1, 5000),
    "table": (samples.customers(), {"target": "churned"}, partial(samples.customers, seed=5), 1, 5000),
    "text": (samples.reviews(), {"target": "stars", "inputs": "text"}, partial(samples.reviews, seed=5), 1, 5000),
    "ratings": (samples.ratings(), {"task": "rate"}, rating_pairs, 1, 5000),
    "forecast": (samples.sales(), {"target": "sold", "horizon": 1}, lambda rows: samples.sales(rows // 2), 60, 5000),
    "translation": (
        samples.phrases(),
        {"task": "transduce", "target": "french"},
        partial(samples.phrases, seed=5),
        1,
        5000,
    ),
    "speech": (tunes(), {"task": "transduce"}, clips, 1, 500),
    "generation": (samples.story().encode(), {"epochs": 2}, lambda count: [samples.story()[:count]], 10, 5000),
}


def tensors_of(given, manifest):
    if isinstance(given, np.ndarray):
        return {"image": given}
    found = {}
    for info in manifest.inputs:
        cells = [row.get(info.name, row.get("english")) if isinstance(row, dict) else row for row in given]
        found[info.name] = (
            np.array([cell if isinstance(cell, bytes) else cell.encode() for cell in cells], object)
            if info.datatype == "BYTES"
            else np.array(cells, float)
        )
    return found


def as_file(given, folder):
    if isinstance(given, np.ndarray):
        name, content = "rows.npy", samples.npy(given)
    elif isinstance(given[0], bytes):
        name, content = "rows.zip", samples.zipped({f"{n}.wav": clip for n, clip in enumerate(given)})
    elif isinstance(given[0], str):
        name, content = "rows.txt", given[0].replace("\n", " ").encode()
    else:
        name, content = "rows.csv", samples.csv_text(given).encode()
    (folder / name).write_bytes(content)
    return folder / name


def bare(store, ref, tensors):
    """The graph on inputs that are already prepared; for a model that writes, with the loop over its steps."""
    model = LoadedModel(store.models.version(ref), store.models.graph(ref))
    inputs = model.pipeline.encode(list(tensors.items()), Options())
    if model.continues_prompts:
        return partial(
            model.writer.texts, model.new_stepper(), inputs["prompts"].tolist(), GenerateRequest(), lambda: None
        )
    blocks = [inputs.sliced(at, at + 256) for at in range(0, inputs.rows, 256)]
    run = model.session.run
    if not model.writer:
        return lambda: list(map(run, blocks))
    stepper = model.new_stepper()
    return lambda: [model.writer.texts(stepper, list(run(one)[0]), GenerateRequest(), lambda: None) for one in blocks]


def rest(server, name, tensors):
    raw = [serialize_byte_tensor(one).item() if one.dtype.hasobject else one.tobytes() for one in tensors.values()]
    inputs = [
        {"name": key, "shape": one.shape, "datatype": np_to_triton_dtype(one.dtype)}
        | {"parameters": {"binary_data_size": len(data)}}
        for (key, one), data in zip(tensors.items(), raw, strict=True)
    ]
    head, connection = json.dumps({"inputs": inputs}).encode(), HTTPConnection(server.http_address)
    body, headers = b"".join([head, *raw]), {"Inference-Header-Content-Length": len(head)}

    def call():
        connection.request("POST", f"/v2/models/{name}/infer", body, headers)
        answer = (reply := connection.getresponse()).read()
        assert reply.status == 200, answer

    return call


def batch(kiln, name, file):
    kiln.batch(name, file, output=file.with_name("out.parquet"), overwrite=True).finish()


def milliseconds(call):
    count = int(np.clip(0.3 / timeit.timeit(call, number=1), 2, 200))
    return 1000 * np.median(timeit.repeat(call, number=1, repeat=count))


def time_case(server, kiln, store, name):
    data, spec, make, *counts = CASES[name]
    model = kiln.train(data, name=name, **spec).wait()
    time.sleep(1)
    for count in counts:
        tensors = tensors_of(given := make(count), model.record.manifest)
        file = as_file(given, server.home)
        message = PredictRequest(model=name, tensors=[to_tensor(one, key) for key, one in tensors.items()])
        inputs = [InferInput(key, one.shape, np_to_triton_dtype(one.dtype)) for key, one in tensors.items()]
        inputs = [one.set_data_from_numpy(tensors[one.name()]) for one in inputs]
        with grpc.insecure_channel(server.address) as channel, InferenceServerClient(server.address) as triton:
            calls = {
                "bare": bare(store, ModelRef(name, 1), tensors),
                "gRPC": partial(channel.unary_unary(PREDICT), message.SerializeToString()),
                "ModelInfer": partial(triton.infer, name, inputs),
                "REST": rest(server, name, tensors),
                "SDK": partial(kiln.predict, name, given),
                "CLI": partial(server.cli, "predict", name, file),
                "batch": partial(batch, kiln, name, file),
            }
            times = ", ".join(f"{title} {milliseconds(call):,.2f}" for title, call in calls.items())
        print(f"{name} of {count:,}, in ms: {times}", flush=True)


def time_lists(server, kiln, store):
    with store.database.write() as connection:
        row = dict(connection.execute(jobs.select()).first()._mapping)
        del row["position"]
        connection.execute(jobs.insert(), [{**row, "id": f"job-{n:012x}", "request_id": None} for n in range(10_000)])
    for title, call in {
        "the newest 100 of 10,000 jobs, SDK": partial(kiln.jobs, limit=100),
        "all 10,000, CLI": partial(server.cli, "jobs", "list"),
        "netkiln --help": partial(server.cli, "--help"),
        "import netkiln": partial(subprocess.run, [sys.executable, "-c", "import netkiln"], check=True),
    }.items():
        print(f"{title}: {milliseconds(call):.0f} ms")


def main():
    with TemporaryDirectory() as home, Server(Path(home)) as server, server.client() as kiln:
        store = Store(Settings(home=home))
        for name in sys.argv[1:] or CASES:
            time_case(server, kiln, store, name)
        time_lists(server, kiln, store)


if __name__ == "__main__":
    main()
