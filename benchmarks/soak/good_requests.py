"""The traffic that the mistakes must not hurt. It is sent from a process of its own."""

import time
from collections import Counter

import grpc

from benchmarks.serving.load import INFER
from benchmarks.serving.models import infer_request, inputs

STEADY_PER_S = 200


def steady_traffic(address, stop, results):
    """Open-loop: a request's latency counts from when it was due, so a stall counts against all that it holds up."""
    message = infer_request("mlp", inputs("mlp", 1)).SerializeToString()
    latencies_s, failures = [], Counter()
    with grpc.insecure_channel(address) as channel:
        call = channel.unary_unary(INFER)
        call(message)
        due = time.monotonic()
        while not stop.is_set():
            due += 1 / STEADY_PER_S
            time.sleep(max(0, due - time.monotonic()))
            try:
                call(message, timeout=10)
            except grpc.RpcError as error:
                failures[error.details()] += 1
            latencies_s.append(time.monotonic() - due)
    results.put((latencies_s, failures))
