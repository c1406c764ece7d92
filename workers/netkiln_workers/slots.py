"""A slot runs one job at a time. It owns a job server, which keeps a forked process ready for the next job.

The slot writes "PID ASSIGNMENT" to the server's standard input, which the forked process reads. On a second pipe, the
status pipe, it reads "pid N" when a process is ready, an empty line as a job's heartbeat, and "exit N" when it ends.
"""

import os
import select
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, Self

from netkiln_core.system.processes import start_child
from netkiln_core.system.settings import Settings

# Extra time for a job's first heartbeat, since a new job server is silent until it has imported torch.
START_S = 60


class Assignment(NamedTuple):
    """Tells a process which job to run, and its place among the job's processes."""

    job_id: str
    attempt: int
    rank: int
    world_size: int
    rendezvous_file: str
    """The file through which the job's processes find each other."""

    def to_line(self) -> bytes:
        return f"{self.job_id} {self.attempt} {self.rank} {self.world_size} {self.rendezvous_file}\n".encode()

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        job_id, attempt, rank, world_size, rendezvous_file = line.decode().strip().split(maxsplit=4)
        return cls(job_id, int(attempt), int(rank), int(world_size), rendezvous_file)


class Slot:
    def __init__(self, settings: Settings, defaults: Mapping[str, str], variables: Mapping[str, str]) -> None:
        """`defaults` and `variables` go into the job server's environment. The worker's own overrides `defaults`."""
        self._settings = settings
        self._defaults = defaults
        self._variables = variables
        self._start_server()

    def _start_server(self) -> None:
        self._status_fd, write_fd = os.pipe()
        self._server = start_child(
            "netkiln_workers.job_server",
            self._settings,
            str(write_fd),
            fds=[write_fd],
            defaults=self._defaults,
            variables=self._variables,
        )
        os.close(write_fd)
        self._partial_line = b""
        self._pid = 0  # Of the forked process, or 0 while there is none.
        self._unsent_assignment: Assignment | None = None
        self.last_heartbeat = 0.0
        self.exit_status: int | None = None
        """None while the job's process runs. A negative status is the number of the signal that ended it."""

    def begin(self, assignment: Assignment) -> None:
        """Starts a job, at once or as soon as a process is ready."""
        while self._read_status(0):  # The process that was ready may have died and been replaced since the last job.
            pass
        if self._server.poll() is not None:
            self.restart()
        self.exit_status = None
        self.last_heartbeat = time.monotonic() + START_S
        self._unsent_assignment = assignment
        self._send_assignment_if_ready()

    def ends_within(self, timeout_s: float) -> bool:
        """Waits for the job's process to end, and returns whether it has."""
        deadline = time.monotonic() + timeout_s
        while self.exit_status is None and (remaining_s := deadline - time.monotonic()) > 0:
            self._read_status(remaining_s)
        return self.exit_status is not None

    def ask_to_stop(self) -> None:
        self._signal(signal.SIGTERM)

    def end(self) -> None:
        """Kills the job's process if it is still running."""
        if self.exit_status is not None:
            return
        self._signal(signal.SIGKILL)
        if self._unsent_assignment or not self.ends_within(2):  # The job server itself is not answering.
            self.restart()
            self.exit_status = -signal.SIGKILL

    def restart(self) -> None:
        self.close()
        self._start_server()

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()
        assert self._server.stdin
        self._server.stdin.close()
        os.close(self._status_fd)

    def _signal(self, number: int) -> None:
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def _send_assignment_if_ready(self) -> None:
        assert self._server.stdin
        if self._pid and self._unsent_assignment:
            # If the process dies before it reads the line, the pid tells its successor to ignore it.
            with suppress(BrokenPipeError):
                self._server.stdin.write(b"%d %b" % (self._pid, self._unsent_assignment.to_line()))
            self._unsent_assignment = None

    def _read_status(self, timeout_s: float) -> bool:
        """Waits for data on the status pipe and handles it. Returns whether there was any."""
        readable, _, _ = select.select([self._status_fd], [], [], timeout_s)
        if not readable:
            server_status = self._server.poll()
            if server_status is not None:
                self.exit_status = server_status
            return False
        data = os.read(self._status_fd, 4096)
        if not data:  # The pipe is closed, so the job server has exited.
            self.exit_status = self._server.wait()
            return False
        self.last_heartbeat = time.monotonic()
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            if line:
                self._handle_status_line(line)
        return True

    def _handle_status_line(self, line: bytes) -> None:
        keyword, number = line.split()
        if keyword == b"pid":
            self._pid = int(number)
            if self.exit_status is None:
                self._send_assignment_if_ready()
        elif keyword == b"exit":
            self._pid = 0
            self.exit_status = int(number)
