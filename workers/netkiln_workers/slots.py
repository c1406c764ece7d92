"""A place for one job at a time: a job server, and the process that it has ready."""

import os
import select
import signal
import time
from collections.abc import Mapping
from contextlib import suppress

from netkiln_core.system.processes import start_child
from netkiln_core.system.settings import Settings

START_S = 60  # A new server cannot answer until it has imported torch.


class Slot:
    def __init__(self, settings: Settings, defaults: Mapping[str, str], variables: Mapping[str, str]) -> None:
        self._settings, self._defaults, self._variables = settings, defaults, variables
        self._start()

    def _start(self) -> None:
        self._lines, far_end = os.pipe()
        module, options = "netkiln_workers.job_server", {"defaults": self._defaults, "variables": self._variables}
        self._server = start_child(module, self._settings, str(far_end), fds=[far_end], **options)
        os.close(far_end)
        self._unread, self._pid, self._order = b"", 0, b""
        self.last_beat = 0.0
        self.status: int | None = None
        """How the job's process ended."""

    def begin(self, order: str) -> None:
        while self._read(0):  # A spare may have died while it waited.
            pass
        if self._server.poll() is not None:
            self.restart()
        self.status, self.last_beat = None, time.monotonic() + START_S
        self._order = f"{order}\n".encode()
        self._hand_over()

    def ends_within(self, timeout_s: float) -> bool:
        until = time.monotonic() + timeout_s
        while self.status is None and (left_s := until - time.monotonic()) > 0:
            self._read(left_s)
        return self.status is not None

    def ask_to_stop(self) -> None:
        self._signal(signal.SIGTERM)

    def end(self) -> None:
        """Kills the job's process if it is still there."""
        if self.status is None:
            self._signal(signal.SIGKILL)
            if self._order or not self.ends_within(2):
                self.restart()
                self.status = -signal.SIGKILL

    def restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()
        assert self._server.stdin
        self._server.stdin.close()
        os.close(self._lines)

    def _signal(self, number: int) -> None:
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def _hand_over(self) -> None:
        assert self._server.stdin
        if self._pid and self._order:
            with suppress(BrokenPipeError):  # With the pid, since a process that dies first leaves its order behind.
                self._server.stdin.write(b"%d %b" % (self._pid, self._order))
            self._order = b""

    def _read(self, timeout_s: float) -> bool:
        if not select.select([self._lines], [], [], timeout_s)[0]:
            if (status := self._server.poll()) is not None:
                self.status = status
            return False
        if not (more := os.read(self._lines, 4096)):
            self.status = self._server.wait()
            return False
        *lines, self._unread = (self._unread + more).split(b"\n")
        self.last_beat = time.monotonic()
        for word, number in map(bytes.split, filter(None, lines)):
            self._pid = int(number) if word == b"pid" else 0
            self.status = int(number) if word == b"exit" else self.status
            if self.status is None:
                self._hand_over()
        return True
