"""A job's checkpoints. Each is a new file whose name holds its step and checksum; the two newest are kept."""

import hashlib
import math
import time
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple

import torch

from netkiln.errors import Unavailable
from netkiln_core.store.history import job_folder
from netkiln_workers.attempt import Attempt

# Increase this whenever the same data is encoded into other inputs than before, since saved weights would not fit them.
FORMAT = 3
_FILES_KEPT = 2
_STEP_DIGITS = 12


class Checkpoint(NamedTuple):
    step: int
    state: dict[str, Any]


class Checkpoints:
    def __init__(self, attempt: Attempt, run: int = 0) -> None:
        """A job may train several networks in turn. Each is a `run`, with a folder of checkpoints of its own."""
        self._attempt = attempt
        self._artifacts = attempt.store.artifacts
        folder_name = f"checkpoints-{run}" if run else "checkpoints"
        self._folder = f"{job_folder(attempt.lease.job_id)}/{folder_name}"
        self._interval_s = attempt.store.settings.checkpoint_s
        self._due_at = time.monotonic() + min(1, self._interval_s)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def save(self, step: int, state: dict[str, Any]) -> None:
        """Serialises `state` now and writes it in the background, so training does not wait for the disk."""
        self._due_at = math.inf  # No other checkpoint is due until this one is written.
        start = time.monotonic()
        content = BytesIO()
        torch.save({**state, "format": FORMAT}, content)
        serialising_s = time.monotonic() - start
        # However large the network is, serialising it takes at most a twentieth of the training time.
        pause_s = max(self._interval_s, 20 * serialising_s)
        self._attempt.later(lambda: self._write(step, content, pause_s))

    def _write(self, step: int, content: BytesIO, pause_s: float) -> None:
        with suppress(Unavailable):
            # This raises if another attempt has taken over the job, whose files must not be deleted below.
            self._attempt.lease.renew()
        try:
            content.seek(0)
            self._artifacts.put(f"{self._folder}/{step:0{_STEP_DIGITS}}-{_checksum(content.getbuffer())}", content)
            for name in self._artifacts.names(self._folder)[:-_FILES_KEPT]:
                self._artifacts.delete(f"{self._folder}/{name}")
            with suppress(Unavailable):
                self._attempt.lease.checkpointed()
        except Unavailable:
            self._attempt.write("A checkpoint cannot be saved while S3 is unavailable. Training goes on.")
        except OSError as error:  # A full disk may have room again by the time that the model is ready.
            self._attempt.write(f"A checkpoint cannot be saved ({error.strerror or error}). Training goes on.")
            pause_s *= 10
        self._due_at = time.monotonic() + pause_s

    def newest(self) -> Checkpoint | None:
        """The newest checkpoint that can be used. Newer ones that are damaged or of another format are deleted."""
        return self._attempt.with_retries(self._read_newest)

    def _read_newest(self) -> Checkpoint | None:
        for name in reversed(self._artifacts.names(self._folder)):
            path = f"{self._folder}/{name}"
            with suppress(FileNotFoundError):
                content = self._artifacts.read(path)
                if name.endswith(_checksum(content)):
                    state = torch.load(BytesIO(content), map_location="cpu", weights_only=True)
                    if state.pop("format", 1) == FORMAT:
                        return Checkpoint(int(name[:_STEP_DIGITS]), state)
                    self._attempt.report("A checkpoint is from a release that read data otherwise, and is passed over.")
                else:
                    self._attempt.report("A checkpoint is damaged, and is passed over.")
                self._artifacts.delete(path)
        return None


def _checksum(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
