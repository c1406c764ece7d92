"""Checks that are too heavy to install for the tests: KServe's and Node's clients, and models from the ONNX zoo."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import tritonclient.grpc as triton

from benchmarks.serving import peers
from tests.support.graphs import adder, install

HERE = Path(__file__).parent


def clients(server, folder, environments, zoo):
    with server.client() as kiln:
        install(kiln, folder, "plus", adder(1))
        for model in sorted(zoo.glob("*/model.onnx")) if zoo else ():
            reproduce(server, kiln.import_model(model, name=model.parent.name), model.parent)

    peers.install(environments, "kserve")
    subprocess.run(
        ["npm", "install", "--silent", "--prefix", environments, "@grpc/grpc-js", "@grpc/proto-loader"], check=True
    )
    proto = (HERE.parents[1] / "protos/netkiln/v1/inference.proto").read_text()
    (folder / "standard.proto").write_text(proto.replace("package netkiln.oip", "package inference"))
    for name, command in {
        "KServe": [environments / "kserve/bin/python", HERE / "client_kserve.py", server.address, server.http_address],
        "grpc-js": ["node", HERE / "client_node.js", server.address, folder / "standard.proto"],
    }.items():
        printed = subprocess.check_output(command, env={**os.environ, "NODE_PATH": str(environments / "node_modules")})
        answers = json.loads(printed.splitlines()[-1])
        assert answers and all(answer == [2, 3, 4, 5] for answer in answers), answers
        print(f"{name}: {len(answers)} kinds of call answered rightly.")


def reproduce(server, model, folder):
    def tensors(case, kind):
        return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in sorted(case.glob(f"{kind}_*.pb"))]

    manifest, client = model.record.manifest, triton.InferenceServerClient(server.address)
    cases = [(tensors(case, "input"), tensors(case, "output")) for case in sorted(folder.glob("test_data_set_*"))]

    def check(number):
        arrays, expected = cases[number % len(cases)]
        inputs = [
            triton.InferInput(info.name, array.shape, info.datatype).set_data_from_numpy(array)
            for info, array in zip(manifest.inputs, arrays, strict=True)
        ]
        result = client.infer(model.name, inputs)
        for info, array in zip(manifest.outputs, expected, strict=True):
            np.testing.assert_allclose(result.as_numpy(info.name), array, atol=1e-4 * np.abs(array).max())

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(check, range(96)))
    print(f"{model}: 96 concurrent requests gave the test outputs. {manifest.unbatched_because or 'They were merged'}.")
