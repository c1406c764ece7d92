"""A job's checkpoints. Each is a new file whose name holds its step and checksum; the two newest are kept."""

import hashlib
import time
from contextlib import suppress
from io import BytesIO
from typing import Any

import torch

from netkiln.errors import Unavailable
from netkiln.store.history import job_folder
from netkiln_workers.attempt import Attempt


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
        start = time.monotonic()
        with suppress(Unavailable):
            self._attempt.lease.renew()  # An attempt that was taken over must not prune its successor's files.
        content = BytesIO()
        torch.save(state, content)
        content.seek(0)
        try:
            self._artifacts.put(f"{self._folder}/{step:012}-{_checksum(content.getbuffer())}", content)
        except OSError as error:  # There may be room again by the time that the model is ready.
            self._attempt.report(f"A checkpoint cannot be saved ({error.strerror or error}). Training goes on.")
            self._next = time.monotonic() + 10 * self._interval_s
            return
        for name in self._artifacts.names(self._folder)[:-2]:
            self._artifacts.delete(f"{self._folder}/{name}")
        with suppress(Unavailable):
            self._attempt.lease.checkpointed()
        # However large the network, saving takes a twentieth of the time at most.
        self._next = time.monotonic() + max(self._interval_s, 20 * (time.monotonic() - start))

    def newest(self) -> dict[str, Any] | None:
        for name in reversed(self._artifacts.names(self._folder)):
            content = self._artifacts.read(f"{self._folder}/{name}")
            if name.endswith(_checksum(content)):
                state: dict[str, Any] = torch.load(BytesIO(content), map_location="cpu", weights_only=True)
                return state
            self._attempt.report("A checkpoint is damaged, and is passed over.")
            self._artifacts.delete(f"{self._folder}/{name}")
        return None


def _checksum(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
