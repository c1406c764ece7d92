"""Load from h2load, on the last core."""

import os
import re
import subprocess
from contextlib import contextmanager
from tempfile import NamedTemporaryFile

import grpc
import numpy as np

SERVER_CORE, CLIENT_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
INFER = "/inference.GRPCInferenceService/ModelInfer"
PREDICT = "/netkiln.v1.Predictions/Predict"


@contextmanager
def on_cores(*cores):
    """Processes started in the block stay on these."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def call(address, path, request, metadata=()):
    with grpc.insecure_channel(address) as channel:
        return channel.unary_unary(path)(request.SerializeToString(), timeout=60, metadata=metadata)


def grpc_load(address, path, request, in_flight, connections=1, seconds=2, key=""):
    body, metadata = request.SerializeToString(), [("authorization", f"Bearer {key}")] * bool(key)
    options = ["-H", "content-type: application/grpc", "-H", "te: trailers", "-m", in_flight // connections]
    options += [f"--header={name}: {value}" for name, value in metadata]
    reply_bytes = len(call(address, path, request, metadata)) + 5
    return load(
        f"http://{address}{path}", b"\0" + len(body).to_bytes(4) + body, reply_bytes, connections, seconds, options
    )


def load(url, body, reply_bytes, connections, seconds, options):
    """Requests a second, and the median and 99th percentile in milliseconds."""
    with NamedTemporaryFile() as body_file, NamedTemporaryFile("r") as log, on_cores(CLIENT_CORE):
        body_file.write(body)
        body_file.flush()

        def run(count, *more):
            command = ["h2load", url, "-d", body_file.name, "-c", connections, "-n", count, *options, *more]
            report = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120).stdout
            # h2load ignores the gRPC status, but an error has no body.
            assert f"({count * reply_bytes}) data" in report, report
            return float(re.search(r"([\d.]+) req/s", report)[1])

        rate = run(max(connections * 2, 20 if len(body) > 1e6 else 256))
        rate = run(max(connections, int(rate * 0.3)))
        rate = run(max(connections, int(rate * seconds)), "--log-file", log.name)
        microseconds = [int(line.split()[2]) for line in log]
    return rate, *(np.percentile(microseconds, [50, 99]) / 1000)
