"""A job's checkpoints. Each is a new file whose name holds its step and checksum; the two newest are kept."""

import hashlib
import math
import time
from contextlib import suppress
from io import BytesIO
from typing import Any

import torch

from netkiln.errors import Unavailable
from netkiln_core.store.history import job_folder
from netkiln_workers.attempt import Attempt

# Increase it whenever the same data makes other inputs than before, since saved weights would not fit them.
FORMAT = 2


class Checkpoints:
    def __init__(self, attempt: Attempt, run: int = 0) -> None:
        """A job may train several networks in turn, each in a `run` of its own."""
        self._attempt = attempt
        self._artifacts = attempt.store.artifacts
        self._folder = f"{job_folder(attempt.lease.job_id)}/checkpoints" + f"-{run}" * bool(run)
        self._interval_s = attempt.store.settings.checkpoint_s
        self._next = time.monotonic() + min(1, self._interval_s)

    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, step: int, state: dict[str, Any]) -> None:
        """Training only waits for the copy, and not for the disk."""
        start, self._next = time.monotonic(), math.inf
        torch.save({**state, "format": FORMAT}, content := BytesIO())
        # However large the network, copying takes a twentieth of the time at most.
        pause_s = max(self._interval_s, 20 * (time.monotonic() - start))
        self._attempt.later(lambda: self._write(step, content, pause_s))

    def _write(self, step: int, content: BytesIO, pause_s: float) -> None:
        with suppress(Unavailable):
            self._attempt.lease.renew()  # An attempt that was taken over must not prune its successor's files.
        try:
            content.seek(0)
            self._artifacts.put(f"{self._folder}/{step:012}-{_checksum(content.getbuffer())}", content)
            for name in self._artifacts.names(self._folder)[:-2]:
                self._artifacts.delete(f"{self._folder}/{name}")
            with suppress(Unavailable):
                self._attempt.lease.checkpointed()
        except OSError as error:  # There may be room again by the time that the model is ready.
            self._attempt.write(f"A checkpoint cannot be saved ({error.strerror or error}). Training goes on.")
            pause_s *= 10
        self._next = time.monotonic() + pause_s

    def newest(self) -> tuple[int, dict[str, Any]] | None:
        """Its step and its state."""
        for name in reversed(self._artifacts.names(self._folder)):
            with suppress(FileNotFoundError):
                content = self._artifacts.read(f"{self._folder}/{name}")
                if name.endswith(_checksum(content)):
                    state = torch.load(BytesIO(content), map_location="cpu", weights_only=True)
                    if state.pop("format", 1) == FORMAT:
                        return int(name[:12]), state
                    self._attempt.report("A checkpoint is from a release that read data otherwise, and is passed over.")
                else:
                    self._attempt.report("A checkpoint is damaged, and is passed over.")
                self._artifacts.delete(f"{self._folder}/{name}")
        return None


def _checksum(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
