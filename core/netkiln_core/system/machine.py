"""How much of the machine this process may use. Libraries' own defaults ignore a container's limits."""

import ctypes
import math
import os
import shutil
import subprocess
from itertools import takewhile
from pathlib import Path

import psutil


def _cgroup(name: str) -> list[int]:
    """The numbers in a cgroup v2 file: none if it is absent or sets no limit."""
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []


def cpu_count() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if quota := _cgroup("cpu.max"):
        count = min(count, math.ceil(quota[0] / quota[1]))
    return count


def memory_bytes() -> int:
    return min([psutil.virtual_memory().total, *_cgroup("memory.max")])


def free_memory_bytes() -> int:
    limits = [limit - psutil.Process().memory_info().rss for limit in _cgroup("memory.max")]
    return min([psutil.virtual_memory().available, *limits])


def keep_freed_memory(most_bytes: int) -> None:
    """By default glibc hands large blocks back to the kernel at once, and the next batch faults them in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        mallopt(arena_max, 2)  # Or each thread would keep that much of its own.
        mallopt(trim_threshold, 2 * most_bytes)
        mallopt(mmap_threshold, most_bytes)


def find_gpus() -> list[str]:
    """Without torch, which only a job imports."""
    if not shutil.which("nvidia-smi"):
        return []
    found = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    if found.returncode or (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [] if found.returncode else found.stdout.split()
    return list(takewhile(lambda one: one and one != "-1", map(str.strip, visible.split(","))))
