"""Keeps a describing process for a while after its work, since starting one takes longer than a small file does."""

from threading import Lock, Semaphore, Timer
from typing import BinaryIO

from netkiln.v1.datasets_pb2 import Dataset
from netkiln_core.system.machine import memory_bytes
from netkiln_core.system.settings import Settings
from netkiln_service.describing.process import DescribingProcess

IDLE_S = 30
# A process may use a third of the container's memory, and this much at least.
MIN_MEMORY_BYTES = 384 << 20
_MEMORY_FOR_TWO_PROCESSES = 4 << 30


class DescribingPool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._memory_bytes = max(MIN_MEMORY_BYTES, memory_bytes() // 3)
        self._turns = Semaphore(2 if memory_bytes() >= _MEMORY_FOR_TWO_PROCESSES else 1)
        self._idle: dict[DescribingProcess, Timer] = {}
        """Each with the timer that stops it."""
        self._idle_lock = Lock()

    def describe(self, file: BinaryIO, name: str, max_bytes: int, encoding: str) -> Dataset:
        """Like `formats.description.describe`. It blocks, and any thread may call it."""
        with self._turns:
            process = self._take_idle() or DescribingProcess(self._settings, self._memory_bytes)
            try:
                return process.describe(file, name, max_bytes, encoding)
            finally:
                self._keep_or_stop(process)

    def _take_idle(self) -> DescribingProcess | None:
        with self._idle_lock:
            while self._idle:
                process, timer = self._idle.popitem()
                timer.cancel()
                if process.is_reusable():
                    return process
                process.stop()
        return None

    def _keep_or_stop(self, process: DescribingProcess) -> None:
        if not process.is_reusable():
            process.stop()
            return
        timer = Timer(IDLE_S, self._stop_if_idle, [process])
        timer.daemon = True
        with self._idle_lock:
            self._idle[process] = timer
        timer.start()

    def _stop_if_idle(self, process: DescribingProcess) -> None:
        with self._idle_lock:
            is_idle = self._idle.pop(process, None) is not None
        if is_idle:
            process.stop()
