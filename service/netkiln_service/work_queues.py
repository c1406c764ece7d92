"""Threads for blocking work. Each kind of work has its own, so that one kind cannot starve another.

asyncio's default pool, which `asyncio.to_thread` uses, is left to short database calls.
"""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic
from typing import Any, ClassVar, TypeVar
from weakref import WeakSet

from netkiln.errors import OverLimit

T = TypeVar("T")


class WorkQueue:
    """Use it from the event loop only. When it is full, more work is refused at once."""

    def __init__(self, what: str, threads: int, max_waiting: int) -> None:
        """`what` names the work in the plural, as in "uploads"."""
        self.what = what
        self._executor = ThreadPoolExecutor(threads, what)
        self._threads = threads
        self._capacity = threads + max_waiting
        self._unfinished: set[Future[Any]] = set()
        self._last_progress_at = monotonic()

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        """If the caller is cancelled, work that has not begun is dropped, and other work counts until it ends."""
        if len(self._unfinished) >= self._capacity:
            raise OverLimit("OVERLOADED", f"Too many {self.what} are waiting. Try again shortly.")
        if self._has_free_thread():
            self._last_progress_at = monotonic()
        future = self._executor.submit(contextvars.copy_context().run, function, *arguments)
        self._unfinished.add(future)
        future.add_done_callback(self._finish)
        return await asyncio.wrap_future(future)

    def stalled_s(self) -> float:
        """How long all threads have been busy without finishing anything."""
        return 0 if self._has_free_thread() else monotonic() - self._last_progress_at

    def _has_free_thread(self) -> bool:
        return len(self._unfinished) < self._threads

    def _finish(self, future: Future[Any]) -> None:
        """This may run on the work's thread. It needs no lock, since each of its two changes is atomic."""
        if not future.cancelled():
            self._last_progress_at = monotonic()
        self._unfinished.discard(future)


class PredictionQueue(WorkQueue):
    """A queue that predictions on loaded models wait for. While one is stalled, the process is not ready.

    Work that waits for the database or the artifacts must not use one: an outage would stall it in every process at
    once, and leave none in rotation to answer with the models that are loaded.
    """

    instances: ClassVar["WeakSet[PredictionQueue]"] = WeakSet()

    def __init__(self, what: str, threads: int, max_waiting: int) -> None:
        super().__init__(what, threads, max_waiting)
        self.instances.add(self)
