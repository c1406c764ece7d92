"""Sends every costly mistake again and again, beside steady traffic to an MLP, to a service that is limited to 1 GB.

python -m benchmarks.soak [--minutes 10]

The service runs in a mount namespace of its own, where a folder stands in for its cgroup and says that the limit is
1 GB. No kernel enforces that, so the memory of all its processes together is sampled, and the peak is reported.
"""

import argparse
import multiprocessing
import os
import threading
import time
import warnings
from collections import Counter
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.serving.models import write_models
from benchmarks.soak.good_requests import steady_traffic
from benchmarks.soak.mistakes import MANY_MODELS, Mistakes
from netkiln_core.store import Store
from netkiln_core.system.settings import Settings
from netkiln_service.importing.inspection import inspect, parse_self_contained
from tests.support import processes, samples
from tests.support.graphs import adder
from tests.support.jobs import train

LIMIT_BYTES = 10**9


def limited_command(cgroup):
    """Starts netkiln with the folder `cgroup` in place of the real one."""
    cgroup.mkdir()
    (cgroup / "memory.max").write_text(str(LIMIT_BYTES))
    (cgroup / "memory.stat").touch()
    script = 'mount --bind "$0" /sys/fs/cgroup && exec "$@"'
    return ["unshare", "--mount", "--map-root-user", "sh", "-c", script, str(cgroup), *processes.COMMAND]


def fill_home(home):
    store = Store(Settings(home=home))
    store.database.migrate()
    train(store, samples.json_lines(samples.customers()), name="churn", spec={"target": "churned", "epochs": 2})
    train(store, samples.story().encode(), name="story", spec={"epochs": 2})
    train(store, samples.json_lines(samples.phrases()), name="french", spec={"task": "transduce", "target": "french"})
    for number in range(MANY_MODELS):
        staged = store.models.stage(*inspect(parse_self_contained(adder(number)), adder(number)))
        store.models.add(f"many-{number}", staged, promote=True, request_id="")


def memory_bytes(process):
    """Of a process and all its children. What they share counts once."""
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total


def watch_memory(process, cgroup, stop, samples_bytes):
    while not stop.wait(0.2):
        samples_bytes.append(memory_bytes(process))
        (cgroup / "memory.current").write_text(str(samples_bytes[-1]))


def settled_memory_bytes(process):
    """After idle helper processes have had time to exit."""
    time.sleep(32)
    return memory_bytes(process)


def soak(server, cgroup, mistakes, seconds):
    makers = [getattr(mistakes, name) for name in dir(mistakes) if name.startswith("make_")]
    print(f"Memory before any mistake: {memory_bytes(server.process) / 1e6:.0f} MB")
    for make in makers:  # One round first, which loads the models and libraries that the service then keeps.
        make()
    before = settled_memory_bytes(server.process)

    spawn = multiprocessing.get_context("spawn")
    stop, results, memory_samples = spawn.Event(), spawn.Queue(), []
    spawn.Process(target=steady_traffic, args=(server.address, stop, results)).start()
    threading.Thread(target=watch_memory, args=(server.process, cgroup, stop, memory_samples)).start()
    time.sleep(3)
    os.nice(10)  # The clients that make the mistakes stand for other machines.
    end = time.monotonic() + seconds
    try:
        for make in cycle(makers):
            if time.monotonic() > end:
                break
            make()
    finally:
        stop.set()
    latencies_s, failures = results.get()
    after = settled_memory_bytes(server.process)

    for (what, outcome), count in sorted(Counter(mistakes.outcomes).items()):
        print(f"{count:6,} x {what}: {outcome}")
    p50, p99, longest = 1000 * np.percentile(latencies_s, [50, 99, 100])
    print(f"{len(latencies_s):,} good requests, of which {failures.total()} failed {dict(failures)}")
    print(f"Their latency: p50 {p50:.1f} ms, p99 {p99:.1f} ms, longest {longest:.0f} ms")
    print(f"Five tokens among unread streams: {1000 * max(mistakes.short_generation_s):.0f} ms at the most")
    print(f"Memory: {before / 1e6:.0f} MB before, {max(memory_samples) / 1e6:.0f} at the peak, {after / 1e6:.0f} after")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as name:
        folder = Path(name)
        processes.COMMAND = limited_command(folder / "cgroup")
        (home := folder / "home").mkdir()
        fill_home(home)
        write_models(folder)
        with processes.Server(home, "serve") as server, server.client() as kiln:
            kiln.import_model(folder / "mlp.onnx", name="mlp")
            soak(server, folder / "cgroup", Mistakes(server, kiln, folder), 60 * options.minutes)


if __name__ == "__main__":
    main()
