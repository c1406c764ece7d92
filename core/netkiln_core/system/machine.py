"""How much of the machine this process may use. Libraries' own defaults ignore a container's limits."""

import ctypes
import math
import os
import shutil
import subprocess
from itertools import takewhile
from pathlib import Path

import psutil

# Parameters of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def _cgroup(name: str) -> list[int]:
    """The numbers in a cgroup v2 file: none if it is absent or sets no limit."""
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []


def cpu_count() -> int:
    """The CPUs that this process may run on, capped by its cgroup's quota."""
    count = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        count = len(os.sched_getaffinity(0))
    if limit := _cgroup("cpu.max"):
        quota_us, period_us = limit
        count = min(count, math.ceil(quota_us / period_us))
    return count


def memory_bytes() -> int:
    return min([psutil.virtual_memory().total, *_cgroup("memory.max")])


def free_memory_bytes() -> int:
    limits = [limit - psutil.Process().memory_info().rss for limit in _cgroup("memory.max")]
    return min([psutil.virtual_memory().available, *limits])


def keep_freed_memory(most_bytes: int) -> None:
    """Makes malloc keep freed blocks of up to `most_bytes` for reuse.

    By default glibc returns large blocks to the kernel at once, so that every batch pays for page faults again.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if not mallopt:
        return
    mallopt(_M_ARENA_MAX, 2)  # Otherwise each thread has its own arena, and each arena keeps that much memory.
    mallopt(_M_TRIM_THRESHOLD, 2 * most_bytes)
    mallopt(_M_MMAP_THRESHOLD, most_bytes)


def find_gpus() -> list[str]:
    """The ids of the usable GPUs. It asks nvidia-smi, because only a job's own process may import torch."""
    if not shutil.which("nvidia-smi"):
        return []
    query = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    if query.returncode != 0:
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return query.stdout.split()
    entries = [entry.strip() for entry in visible.split(",")]
    # CUDA ignores everything from the first invalid entry on.
    return list(takewhile(lambda entry: entry not in ("", "-1"), entries))
