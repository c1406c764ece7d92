"""Autotuning: finds the precision, memory layout and thread count with which this CPU runs a job's step fastest.

The choice changes the last bits of the weights. So it goes into the job's spec, for later attempts, and is cached by
processor and network, for later jobs. A cache entry expires, and soon if the machine was busy during the timing.
"""

import hashlib
import json
import platform
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from netkiln.errors import Unavailable
from netkiln.specs import Cnn, TrainingSpec
from netkiln_core.store.artifacts import Artifacts
from netkiln_workers.attempt import Attempt
from netkiln_workers.training.devices import Device
from netkiln_workers.training.machine_load import LoadMeter
from netkiln_workers.training.problem import Problem
from netkiln_workers.training.step import Member, Trainer

# With fewer steps or more parameters than these, tuning would cost more time than it saves.
_MIN_STEPS = 1000
_MAX_PARAMETERS = 20_000_000
# A trial runs until it has both this many timed steps and this much time.
_MIN_TIMED_STEPS = 3
_MIN_TRIAL_S = 0.06
# An option replaces the current one only if it is this many times as fast.
_MIN_SPEEDUP = 1.08

# Part of each entry's name, so that workers of different releases never read each other's entries.
_CACHE_FORMAT = 2
CACHE_LIFETIME_S = 30 * 24 * 3600
BUSY_CACHE_LIFETIME_S = 3600

Choice = dict[str, Any]
"""A value for each of the spec's keys `layout`, `precision` and `threads`."""
Options = dict[str, list[Any]]
"""The values to try for each of those keys. The first is the default."""


def autotune(
    problem: Problem, members: Sequence[Member], asked: TrainingSpec, device: Device, attempt: Attempt
) -> Choice:
    """The fastest settings for `members`, which train together. What the user's spec `asked` for is kept."""
    spec = problem.spec
    options = _options(spec, asked, device)
    steps = (spec.epochs or 0) * len(members[0].batches)
    on_one_cpu = not device.is_gpu and (spec.devices or 1) == 1
    if not on_one_cpu or steps < _MIN_STEPS or problem.manifest.parameters > _MAX_PARAMETERS:
        choice = _defaults(options)
        if spec.devices and not asked.threads:
            choice["threads"] = max(1, choice["threads"] // spec.devices)
        return choice

    path = _cache_path(problem, len(members), options)
    if cached := _read_cache(attempt.store.artifacts, path):
        return cached

    def step_time_s(choice: Choice) -> float:
        attempt.tick()
        copies = [Member(deepcopy(member.module), member.batches, member.spec.replace(**choice)) for member in members]
        return _step_time_s(Trainer(copies, problem.task, device))

    load = LoadMeter()
    choice = _fastest(options, step_time_s)
    was_busy = load.was_busy(max(options["threads"]))
    _write_cache(attempt.store.artifacts, path, choice, BUSY_CACHE_LIFETIME_S if was_busy else CACHE_LIFETIME_S)
    return choice


def _options(spec: TrainingSpec, asked: TrainingSpec, device: Device) -> Options:
    if asked.layout:
        layouts = [asked.layout]
    elif isinstance(spec.network, Cnn):
        layouts = ["channels_last", "channels_first"]
    else:
        layouts = ["channels_last"]

    precisions = [spec.precision]
    if asked.precision == "auto" and device.bf16:
        precisions.append("fp32")

    if asked.threads:
        thread_counts = [asked.threads]
    else:
        thread_counts = [torch.get_num_threads()]
        while thread_counts[-1] > 1:
            thread_counts.append(thread_counts[-1] // 2)
    return {"layout": layouts, "precision": precisions, "threads": thread_counts}


def _defaults(options: Options) -> Choice:
    return {key: values[0] for key, values in options.items()}


def _fastest(options: Options, step_time_s: Callable[[Choice], float]) -> Choice:
    """A greedy search, one key at a time. It moves on to the next key at the first value that is not clearly faster."""
    best = _defaults(options)
    best_s = step_time_s(best)
    for key, values in options.items():
        for value in values[1:]:
            candidate = best | {key: value}
            candidate_s = step_time_s(candidate)
            # Before the best choice is replaced it is timed again, in case its first timing was disturbed.
            if candidate_s * _MIN_SPEEDUP > best_s or candidate_s * _MIN_SPEEDUP > step_time_s(best):
                break
            best, best_s = candidate, candidate_s
    return best


def _step_time_s(trainer: Trainer) -> float:
    """The shortest time of a few steps, after one to warm up."""

    def timed_step(number: int) -> float:
        trainer.batches.load(number % len(trainer.batches))
        start = time.perf_counter()
        trainer.step()
        return time.perf_counter() - start

    trainer.begin_epoch(0)
    timed_step(0)
    times_s: list[float] = []
    while len(times_s) < _MIN_TIMED_STEPS or sum(times_s) < _MIN_TRIAL_S:
        times_s.append(timed_step(len(times_s) + 1))
    return min(times_s)


def _cache_path(problem: Problem, member_count: int, options: Options) -> str:
    """Named after everything that the step's speed depends on."""
    spec = problem.spec
    key = (
        _CACHE_FORMAT,
        _processor(),
        torch.__version__,
        options,
        spec.network,
        spec.batch_size,
        spec.window,
        member_count,
        str(problem.manifest.inputs),
    )
    return f"tuning/{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"


def _read_cache(artifacts: Artifacts, path: str) -> Choice | None:
    try:
        entry = json.loads(artifacts.read(path))
    except (FileNotFoundError, Unavailable):
        return None
    return dict(entry["choice"]) if time.time() < entry["expires_at"] else None


def _write_cache(artifacts: Artifacts, path: str, choice: Choice, lifetime_s: float) -> None:
    entry = {"choice": choice, "expires_at": time.time() + lifetime_s}
    with suppress(OSError, Unavailable):  # The job can go on without the cache.
        artifacts.put(path, BytesIO(json.dumps(entry).encode()))


def _processor() -> str:
    """The CPU's model and instruction sets."""
    try:
        cpuinfo = Path("/proc/cpuinfo").read_text()
    except OSError:
        return platform.processor()
    lines = re.findall(r"(?m)^(?:model|flags|Features|CPU part).*", cpuinfo)
    return " ".join(sorted(set(lines)))
