"""Serving while versions are swapped, and beside a slow model."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.serving.interfaces import show
from benchmarks.serving.load import INFER, grpc_load
from benchmarks.serving.models import infer_request, inputs


def rollout(server, folder):
    fast = infer_request("mlp", inputs("mlp", 1))
    with server.client() as kiln, ThreadPoolExecutor() as pool:
        kiln.import_model(folder / "mlp.onnx", name="mlp")
        done = threading.Event()

        def keep_loading():
            while not done.is_set():  # Each run checks that every reply had its body.
                grpc_load(server.address, INFER, fast, 64, seconds=0.5)

        loading = pool.submit(keep_loading)
        try:
            for swap in range(1, 1001):
                kiln.set_alias("mlp", "default", 1 + swap % 2)
                if swap in (20, 200, 1000):
                    print(f"After {swap} swaps under load: {server.process.memory_info().rss / 1e6:.0f} MB", flush=True)
        finally:
            done.set()
        loading.result()
        print("No request failed.")

        stop_at = time.monotonic() + 12

        def keep_busy():
            while time.monotonic() < stop_at:
                kiln.predict("slow", inputs("slow", 16))

        kiln.predict("slow", inputs("slow", 1))
        busy = [pool.submit(keep_busy) for _ in range(4)]
        for in_flight in (1, 8, 64):
            show(
                f"mlp beside a saturated slow model, {in_flight} in flight",
                grpc_load(server.address, INFER, fast, in_flight),
            )
        assert time.monotonic() < stop_at, "The slow model's load ended too soon."
        for thread in busy:
            thread.result()
