"""How much of the machine this process may use. Libraries' own defaults ignore a container's limits."""

import ctypes
import math
import os
import re
import shutil
import subprocess
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import psutil

_CGROUP = Path("/sys/fs/cgroup")
# Parameters of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_MAX_RESERVE_BYTES = 256 << 20


class _MallocStatistics(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    )


def _cgroup(name: str) -> list[int]:
    """The numbers in a cgroup v2 file: none if it is absent or sets no limit."""
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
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


def spare_memory_bytes() -> int:
    """What all processes of this container or machine together can still take. Cached files count as spare."""
    spare_bytes = psutil.virtual_memory().available
    for limit, used in zip(_cgroup("memory.max"), _cgroup("memory.current"), strict=False):
        cached = re.findall(r"^(?:in)?active_file (\d+)", (_CGROUP / "memory.stat").read_text(), re.MULTILINE)
        spare_bytes = min(spare_bytes, limit - used + sum(map(int, cached)))
    return spare_bytes


def memory_is_nearly_full() -> bool:
    return spare_memory_bytes() < min(memory_bytes() // 10, _MAX_RESERVE_BYTES)


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def allocated_bytes() -> int:
    """What this process has from malloc and has not freed. It is 0 where the C library cannot say."""
    if not (mallinfo := _libc_function("mallinfo2")):
        return 0
    mallinfo.restype = _MallocStatistics
    statistics = mallinfo()
    in_heaps, in_own_mappings = statistics.uordblks, statistics.hblkhd
    return int(in_heaps + in_own_mappings)


def release_freed_memory() -> None:
    """Makes malloc return its free pages to the system."""
    if malloc_trim := _libc_function("malloc_trim"):
        malloc_trim(0)


@cache
def _libc_function(name: str) -> Any:
    return getattr(ctypes.CDLL(None), name, None)


def keep_freed_memory(most_bytes: int) -> None:
    """Makes malloc keep freed blocks of up to `most_bytes` for reuse.

    By default glibc returns large blocks to the kernel at once, so that every batch pays for page faults again.
    """
    mallopt = _libc_function("mallopt")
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
