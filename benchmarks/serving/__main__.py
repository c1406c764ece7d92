"""Serving speed beside MLServer and Triton's Python backend. Needs h2load and two quiet cores.

python -m benchmarks.serving [--environments DIR] [peers] [interfaces] [rollout] [keys] [clients --zoo DIR]
"""

import argparse
import statistics
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.serving import peers
from benchmarks.serving.clients import clients
from benchmarks.serving.interfaces import interfaces, show
from benchmarks.serving.keys import with_keys
from benchmarks.serving.load import INFER, SERVER_CORE, call, grpc_load, on_cores
from benchmarks.serving.models import SHAPES, infer_request, inputs, write_models
from benchmarks.serving.rollout import rollout
from netkiln.v1.inference_pb2 import ModelInferResponse
from netkiln_core.runtime.sessions import Session
from tests.support.processes import Server

CASES = [("mlp", 1), ("mlp", 64), ("lenet", 64)]
ROUNDS = 3


def side_by_side(server, folder, environments):
    """Servers take turns, so that a drifting machine treats them alike. A peer's better set-up counts."""
    for peer in peers.SERVERS:
        peers.install(environments, peer)
    with ExitStack() as stack:
        with on_cores(SERVER_CORE):
            addresses = {peer: stack.enter_context(peers.running(environments, peer, folder)) for peer in peers.SERVERS}
        for model, in_flight in CASES:
            row = inputs(model, 1)
            [expected] = Session((folder / f"{model}.onnx").read_bytes()).run({"x": row})
            entrants = {("netkiln", model): server.address}
            entrants |= {(peer, model + suffix): at for peer, at in addresses.items() for suffix in ("", "-batched")}
            results = {entrant: [] for entrant in entrants}
            for _ in range(ROUNDS):
                for (who, name), address in entrants.items():
                    reply = ModelInferResponse.FromString(call(address, INFER, infer_request(name, row)))
                    np.testing.assert_allclose(
                        np.frombuffer(reply.raw_output_contents[0], "f4"), expected[0], atol=1e-5
                    )
                    results[who, name].append(grpc_load(address, INFER, infer_request(name, row), in_flight, seconds=1))
            best = {}
            for (who, _), rounds in results.items():
                best[who] = max(best.get(who, ()), statistics.median_low(rounds))
            for who, result in best.items():
                show(
                    f"{model}, {in_flight} in flight, {who} (netkiln is {best['netkiln'][0] / result[0]:.1f}x)", result
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peers", "interfaces", "rollout", "keys"])
    parser.add_argument("--environments", type=Path, default=Path(".venv/peers"), help="where to install the peers")
    parser.add_argument("--zoo", type=Path, help="folders that each hold model.onnx and its test_data_set_N")
    options = parser.parse_args()
    with TemporaryDirectory() as name, ExitStack() as stack:
        write_models(folder := Path(name))
        (folder / "home").mkdir()
        with on_cores(SERVER_CORE):
            server = stack.enter_context(Server(folder / "home", "serve"))
        with server.client() as kiln:
            for model in SHAPES:
                kiln.import_model(folder / f"{model}.onnx", name=model)
        if "peers" in options.parts:
            side_by_side(server, folder, options.environments.resolve())
        if "interfaces" in options.parts:
            interfaces(server, folder)
        if "rollout" in options.parts:
            rollout(server, folder)
        if "keys" in options.parts:
            with_keys(server, folder)
        if "clients" in options.parts:
            clients(server, folder, options.environments.resolve(), options.zoo)


main()
