"""The serving process's end of one describing process. See __main__.py for the other."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import UnsupportedOperation
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import BinaryIO, cast

import psutil

from netkiln.errors import OverLimit, Unavailable
from netkiln.v1.datasets_pb2 import Dataset
from netkiln_core.system.processes import start_child, stop_child
from netkiln_core.system.settings import Settings

# The limit on CPU time for one file. On a busy machine, work at low priority may take many times longer by the clock.
BASE_TIMEOUT_S = 300
TIMEOUT_S_PER_BYTE = 1e-6
_MAX_SLOWDOWN = 10
# Memory is watched this often. An rlimit would also count what Arrow reserves and never uses: gigabytes, in a wide CSV.
_POLL_S = 0.01
# Work beyond either of these runs at low priority. Light work does not, as a busy machine would then keep it waiting.
_MAX_LIGHT_FILE_BYTES = 8 << 20
_MAX_LIGHT_CPU_S = 2
_NICENESS = 10
_MAX_IDLE_BYTES = 200 << 20
_VARIABLES = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}  # Both save memory.


class DescribingProcess:
    def __init__(self, settings: Settings, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        self._connection, childs_end = Pipe()
        with childs_end:
            fd = childs_end.fileno()
            self._child = start_child(__package__, settings, str(fd), fds=[fd], variables=_VARIABLES)
        self._process = psutil.Process(self._child.pid)
        self._has_low_priority = False

    def describe(self, file: BinaryIO, name: str, max_bytes: int, encoding: str) -> Dataset:
        """The process is killed if it passes its limits, or if another thread closes `file` to abandon the work."""
        with _descriptor_of(file) as fd:
            try:
                self._connection.send((name, max_bytes, encoding))
                send_handle(self._connection, fd, self._child.pid)
                answer = self._wait_for_answer(file, name, os.fstat(fd).st_size)
            except (EOFError, ConnectionError, psutil.NoSuchProcess):
                killed_by_signal = self._child.wait() < 0  # The kernel ran out of memory, or refused it some.
                answer = MemoryError() if killed_by_signal else RuntimeError("The describing process failed.")
            except BaseException:
                self.stop()
                raise
        if isinstance(answer, MemoryError):
            self.stop()
            raise OverLimit(
                "OUT_OF_MEMORY",
                f"Reading {name} takes more than the {self._memory_bytes >> 20:,} MiB that this server has for it. "
                "Give the service more memory. Or save a table as CSV, JSON Lines or Parquet, which take little.",
            )
        if isinstance(answer, Exception):
            raise answer
        return Dataset.FromString(answer)

    def _wait_for_answer(self, file: BinaryIO, name: str, size_bytes: int) -> bytes | Exception:
        timeout_s = BASE_TIMEOUT_S + TIMEOUT_S_PER_BYTE * size_bytes
        deadline = time.monotonic() + _MAX_SLOWDOWN * timeout_s
        earlier_cpu_s = self._cpu_s()
        while not self._connection.poll(_POLL_S):
            if self._process.memory_info().rss > self._memory_bytes:
                self.stop()
                return MemoryError()
            if file.closed:
                raise Unavailable("UPLOAD_INCOMPLETE", f"The upload of {name} was abandoned. Send it again.")
            cpu_s = self._cpu_s() - earlier_cpu_s
            if cpu_s > timeout_s or time.monotonic() > deadline:
                raise OverLimit("DATA_TOO_LARGE", f"Reading {name} took over {timeout_s:,.0f} s. Use a smaller file.")
            is_heavy = size_bytes > _MAX_LIGHT_FILE_BYTES or cpu_s > _MAX_LIGHT_CPU_S
            if is_heavy and not self._has_low_priority:
                self._lower_priority()
        answer: bytes | Exception = self._connection.recv()
        return answer

    def _cpu_s(self) -> float:
        times = self._process.cpu_times()
        return float(times.user + times.system)

    def _lower_priority(self) -> None:
        self._has_low_priority = True
        self._process.nice(self._process.nice() + _NICENESS)
        with suppress(OSError):  # Linux may share the CPU between sessions first, and the process has its own.
            Path(f"/proc/{self._child.pid}/autogroup").write_text(str(_NICENESS))

    def is_reusable(self) -> bool:
        """A process cannot get its priority back, and only its end gives all its memory back."""
        if self._has_low_priority or self._child.poll() is not None:
            return False
        return bool(self._process.memory_info().rss <= _MAX_IDLE_BYTES)

    def stop(self) -> None:
        stop_child(self._child, 0)
        self._connection.close()


@contextmanager
def _descriptor_of(file: BinaryIO) -> Iterator[int]:
    """A descriptor that stays open even if `file` is closed. A file that has none, as on S3, is copied first."""
    try:
        fd = os.dup(file.fileno())
    except (UnsupportedOperation, AttributeError):
        with TemporaryFile() as copy:
            file.seek(0)
            copyfileobj(file, copy)
            with _descriptor_of(cast(BinaryIO, copy)) as fd:
                yield fd
        return
    with open(fd, "rb", buffering=0) as duplicate:
        file.flush()  # It also raises if `file` has just been closed, when its number may belong to another file.
        position = duplicate.tell()
        try:
            yield fd
        finally:
            duplicate.seek(position)  # All descriptors of a file share one position, which `file` has cached.
