"""Serving processes that share a port ask each other to refresh their catalogs after a change.

A client's next call may reach any of them, and must see what its last call changed. Each process has two times in a
memory-mapped file: when it last asked for a refresh, and when its latest finished refresh began.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Literal

import numpy as np

POLL_S = 0.02
MAX_WAIT_S = 3


class Siblings:
    def __init__(self, folder: Path | None = None, index: int = 0, count: int = 1) -> None:
        """This process is number `index` of `count`. Process 0 creates the file in `folder`; a lone one needs none."""
        self._index = index
        self._is_alone = count == 1
        times = np.zeros((2, count))
        if folder:
            mode: Literal["w+", "r+"] = "w+" if index == 0 else "r+"
            times = np.asarray(np.memmap(folder / "siblings", float, mode, shape=times.shape))
        self._asked_at, self._refreshed_at = times
        self._own_refresh_began = 0.0

    async def ask_to_refresh(self) -> None:
        """Returns when every process has finished a refresh that began after this call, or after MAX_WAIT_S."""
        if self._is_alone:
            return
        asked_at = monotonic()
        self._asked_at[self._index] = asked_at
        while self._any_is_older_than(asked_at) and monotonic() < asked_at + MAX_WAIT_S:
            await asyncio.sleep(POLL_S / 4)

    def _any_is_older_than(self, time: float) -> bool:
        # A process that has never refreshed is still starting, and will read the database anyway.
        has_started = self._refreshed_at > 0
        return bool((has_started & (self._refreshed_at < time)).any())

    async def wait_until_asked(self, timeout_s: float) -> None:
        """Returns when a process has asked for a refresh since this one's last began, or after `timeout_s`."""
        deadline = monotonic() + timeout_s
        await asyncio.sleep(timeout_s if self._is_alone else POLL_S)
        while self._asked_at.max() <= self._own_refresh_began and monotonic() < deadline:
            await asyncio.sleep(POLL_S)

    @contextmanager
    def refreshing(self) -> Iterator[None]:
        """Surrounds a refresh, and tells the other processes when it has finished."""
        began = monotonic()
        self._own_refresh_began = began
        yield
        # Refreshes may overlap, and one that began later may have finished first.
        self._refreshed_at[self._index] = max(began, self._refreshed_at[self._index])
