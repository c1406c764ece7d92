"""How long training takes while other processes keep cores busy, with all threads and with one.

python -m benchmarks.busy_machine
"""

import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from netkiln_core.system.machine import cpu_count
from tests.support import samples
from tests.support.processes import Server

IMAGES = np.random.default_rng(0).integers(256, size=(8000, 28, 28), dtype=np.uint8)
JOBS = {
    "images": (samples.npz(x=IMAGES, y=np.arange(len(IMAGES)) % 10), {"epochs": 2}),
    "table": (samples.json_lines(samples.customers(4000)), {"target": "churned", "epochs": 8}),
    "text": (samples.json_lines(samples.reviews(4000)), {"target": "mood", "inputs": "text", "epochs": 4}),
}


def seconds_to_train(kiln, data, spec, threads):
    start = time.monotonic()
    kiln.train(data, name="timed", threads=threads, **spec).finish()
    return time.monotonic() - start


def main():
    with TemporaryDirectory() as home, Server(Path(home)) as server, server.client() as kiln, ExitStack() as others:
        datasets = {name: kiln.upload(data) for name, (data, _) in JOBS.items()}
        seconds_to_train(kiln, datasets["images"], {"epochs": 1}, 1)  # It waits for the worker to start.
        for busy_cores in range(cpu_count() + 1):
            for name, (_, spec) in JOBS.items():
                one, every = (seconds_to_train(kiln, datasets[name], spec, threads) for threads in (1, cpu_count()))
                print(f"{busy_cores} busy, {name}: {every:.1f} s, or {every / one:.2f}x one thread's", flush=True)
            other = others.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            others.callback(other.kill)


if __name__ == "__main__":
    main()
