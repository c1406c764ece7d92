"""Serving processes that share a port tell each other of changes, so that a client's next call sees its last one.

Each has two times in a shared file: when it last asked for a refresh, and when its last finished refresh began.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

import numpy as np

POLL_S = 0.02
PATIENCE_S = 3


class Siblings:
    def __init__(self, folder: Path | None = None, index: int = 0, count: int = 1) -> None:
        shape, self._index = (2, count), index
        mode = "r+" if index else "w+"
        times = np.memmap(folder / "siblings", float, mode, shape=shape) if folder else np.zeros(shape)  # type: ignore[call-overload]
        self._asked, self._done = np.asarray(times)
        self._poll_s = POLL_S if count > 1 else None
        self._began = 0.0

    async def ask_to_refresh(self) -> None:
        if self._poll_s:
            self._asked[self._index] = asked = monotonic()
            # One that has never refreshed is still starting, and will read the database afresh.
            while ((self._done > 0) & (self._done < asked)).any() and monotonic() < asked + PATIENCE_S:
                await asyncio.sleep(POLL_S / 4)

    async def wait_until_asked(self, timeout_s: float) -> None:
        until = monotonic() + timeout_s
        await asyncio.sleep(self._poll_s or timeout_s)
        while self._asked.max() <= self._began and monotonic() < until:
            await asyncio.sleep(POLL_S)

    @contextmanager
    def refreshing(self) -> Iterator[None]:
        self._began = began = monotonic()
        yield
        self._done[self._index] = max(began, self._done[self._index])
