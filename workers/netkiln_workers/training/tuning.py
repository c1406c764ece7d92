"""Finds the precision, layout and thread count with which this CPU runs a job's step fastest.

The choice changes the last bits of the weights. So it goes into the job's spec, for later attempts, and is stored by
processor and network, for later jobs.
"""

import hashlib
import json
import platform
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from netkiln.specs import TrainingSpec
from netkiln_workers.attempt import Attempt
from netkiln_workers.training.devices import Device
from netkiln_workers.training.problem import Problem
from netkiln_workers.training.step import Member, Trainer

_FEWEST_STEPS, _MOST_WEIGHTS = 1000, 20_000_000  # Otherwise the trials would cost more than they gain.
_TRIAL_S, _CLEAR_GAIN = 0.06, 1.08


def tuned(
    problem: Problem, members: Sequence[Member], asked: TrainingSpec, device: Device, attempt: Attempt
) -> dict[str, Any]:
    """`members` are those that train together."""
    spec, threads = problem.spec, torch.get_num_threads()
    options: dict[str, list[Any]] = {
        "layout": [asked.layout]
        if asked.layout
        else ["channels_last", "channels_first"][: 1 + (members[0].spec.network.kind == "cnn")],  # type: ignore[union-attr]
        "precision": [spec.precision, *["fp32"] * (asked.precision == "auto" and device.bf16)],
        "threads": [asked.threads] if asked.threads else [threads >> n for n in range(threads.bit_length())],
    }
    best = {key: values[0] for key, values in options.items()}
    steps = (spec.epochs or 0) * len(members[0].batches)
    if device.is_gpu or (spec.devices or 1) > 1 or steps < _FEWEST_STEPS or problem.manifest.parameters > _MOST_WEIGHTS:
        return best | ({"threads": max(1, threads // spec.devices)} if spec.devices and not asked.threads else {})
    facts = (
        _processor(),
        torch.__version__,
        options,
        spec.network,
        spec.batch_size,
        spec.window,
        len(members),
        str(problem.manifest.inputs),
    )
    path = f"tuning/{hashlib.sha256(repr(facts).encode()).hexdigest()[:24]}"
    with suppress(FileNotFoundError):
        return dict(json.loads(attempt.store.artifacts.read(path)))

    def seconds(choice: dict[str, Any]) -> float:
        attempt.tick()
        copies = [Member(deepcopy(one.module), one.batches, one.spec.but(**choice)) for one in members]
        trainer, times = Trainer(copies, problem.task, device), [0.0]
        trainer.begin_epoch(0)
        while len(times) < 5 or sum(times[2:]) < _TRIAL_S:
            trainer.batches.load((len(times) - 1) % len(trainer.batches))
            start = time.perf_counter()
            trainer.step()
            times.append(time.perf_counter() - start)
        return min(times[2:])

    least = seconds(best)
    for key, values in options.items():
        for value in values[1:]:
            took = seconds(best | {key: value})
            if took * _CLEAR_GAIN > least or took * _CLEAR_GAIN > seconds(best):  # Again, in case it was disturbed.
                break
            best, least = best | {key: value}, took
    with suppress(OSError):
        attempt.store.artifacts.put(path, BytesIO(json.dumps(best).encode()))
    return best


def _processor() -> str:
    with suppress(OSError):
        return " ".join(
            sorted(set(re.findall(r"(?m)^(?:model|flags|Features|CPU part).*", Path("/proc/cpuinfo").read_text())))
        )
    return platform.processor()
