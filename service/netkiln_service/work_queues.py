"""Threads for blocking work. Each kind of work has its own, so that one kind cannot starve another."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from netkiln.errors import OverLimit

T = TypeVar("T")


class WorkQueue:
    """Use it from the event loop only. When it is full, more work is refused at once."""

    def __init__(self, what: str, threads: int, max_waiting: int) -> None:
        """`what` names the work in the plural, as in "uploads"."""
        self.what = what
        self._executor = ThreadPoolExecutor(threads, what)
        self._capacity = threads + max_waiting
        self._unfinished = 0

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        """If the caller is cancelled, work that has not begun is dropped, and other work counts until it ends."""
        if self._unfinished >= self._capacity:
            raise OverLimit("OVERLOADED", f"Too many {self.what} are waiting. Try again shortly.")
        loop = asyncio.get_running_loop()
        future = self._executor.submit(contextvars.copy_context().run, function, *arguments)
        self._unfinished += 1
        future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(self._finish_one))
        return await asyncio.wrap_future(future)

    def _finish_one(self) -> None:
        self._unfinished -= 1
