"""Notices when other processes need the cores, and keeps PyTorch's idle threads from spinning meanwhile.

Between operations, OpenMP's threads spin for milliseconds before they sleep, which is fastest on a quiet machine. On a
busy one, a spinning thread holds the core that the thread it waits for needs, and a step takes many times longer.
Using fewer threads would help too, but would change the last bits of the weights.
"""

import ctypes
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

# The machine is busy if other processes take more than this much of the cores that the job's threads need.
_BUSY_CORES = 0.3
_CHECK_EVERY_S = 0.25


class LoadMeter:
    """Measures how much of the machine other processes use, from the moment that it is made."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._available_at_start_s = self._available_s()

    def was_busy(self, threads: int) -> bool:
        """Whether too few cores for so many threads were, on average, either idle or running this process."""
        free_cores = (self._available_s() - self._available_at_start_s) / (time.monotonic() - self._start)
        return free_cores < min(threads, psutil.cpu_count() or 1) - _BUSY_CORES

    @staticmethod
    def _available_s() -> float:
        times = psutil.cpu_times()
        return times.idle + getattr(times, "iowait", 0.0) + time.process_time()


def limit_spinning_while_busy() -> None:
    """Starts a thread that does so for the rest of this process's life. It does nothing without GNU's OpenMP."""
    threads = torch.get_num_threads()
    if threads > 1 and _gomp_parallel():
        threading.Thread(target=_watch_load, args=(threads,), daemon=True).start()


def _watch_load(threads: int) -> None:
    def is_busy() -> bool:
        meter = LoadMeter()
        time.sleep(_CHECK_EVERY_S)
        return meter.was_busy(threads)

    while True:
        if is_busy():
            with brief_spinning():
                while is_busy():
                    pass


@contextmanager
def brief_spinning() -> Iterator[None]:
    """Within the block, OpenMP's threads go to sleep almost at once.

    Its spin count is fixed when it starts. But as the manual of GOMP_SPINCOUNT says, it spins only 100 times while it
    has more threads than there are CPUs. So this keeps a team of that many threads, which sleep until the block ends.
    """
    block_has_ended = threading.Event()

    def hold_idle_team() -> None:
        run_in_parallel = _gomp_parallel()
        assert run_in_parallel
        do_nothing = ctypes.CDLL(None).getpid
        run_in_parallel(do_nothing, None, len(os.sched_getaffinity(0)) + 1, 0)
        block_has_ended.wait()  # A team lives as long as the thread that started it.

    holder = threading.Thread(target=hold_idle_team, daemon=True)
    holder.start()
    try:
        yield
    finally:
        block_has_ended.set()
        holder.join()


def _gomp_parallel() -> Callable[..., object] | None:
    """The function that starts a parallel region, from the copy of GNU's OpenMP that PyTorch uses on Linux."""
    library = Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"
    return getattr(ctypes.CDLL(str(library)), "GOMP_parallel", None) if library.exists() else None
