"""What API keys cost."""

import statistics

from benchmarks.serving.load import INFER, SERVER_CORE, grpc_load, on_cores
from benchmarks.serving.models import infer_request, inputs
from tests.support.processes import Server

KEY = "a-key-for-this-benchmark-only"


def with_keys(server, folder):
    (home := folder / "keyed").mkdir()
    with on_cores(SERVER_CORE):
        keyed = Server(home, "serve", bootstrap_key=KEY).start()
    try:
        with keyed.client(api_key=KEY) as kiln:
            kiln.import_model(folder / "mlp.onnx", name="mlp")
        request = infer_request("mlp", inputs("mlp", 1))
        rounds = [
            [grpc_load(one.address, INFER, request, 64, key=key)[0] for one, key in ((server, ""), (keyed, KEY))]
            for _ in range(3)
        ]
    finally:
        keyed.stop()
    without, with_them = map(statistics.median, zip(*rounds, strict=True))
    print(f"MLP, 64 in flight: {with_them:,.0f}/s with keys and {without:,.0f}/s without, {with_them / without:.0%}")
