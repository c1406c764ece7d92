"""Whoever waits for a prediction. Predictions answer by callback, since a task for each would halve their rate."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol

from netkiln.errors import TimedOut

MAX_IN_FLIGHT = 256
MAX_IN_FLIGHT_BYTES = 32 << 20


class Caller(Protocol):
    deadline: float
    """On time.monotonic's clock. It is in the past once the caller has gone, and the request is then dropped."""

    def succeed(self, reply: Any) -> None: ...

    def fail(self, error: Exception) -> None: ...


# Takes a serialised request. It either raises, or sees to it that the caller gets a serialised reply or an error.
Direct = Callable[[bytes, Caller], None]


class Awaited:
    """A caller for code that would rather await. Cancelling `answer` drops the request."""

    def __init__(self) -> None:
        self.answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    @property
    def deadline(self) -> float:
        return -math.inf if self.answer.done() else math.inf

    def succeed(self, reply: Any) -> None:
        if not self.answer.done():
            self.answer.set_result(reply)

    def fail(self, error: Exception) -> None:
        if not self.answer.done():
            self.answer.set_exception(error)


def expired() -> TimedOut:
    return TimedOut("DEADLINE_EXCEEDED", "The deadline has passed.")


def ask(direct: Callable[[Any, Any], None], request: Any) -> asyncio.Future[Any]:
    caller = Awaited()
    try:
        direct(request, caller)
    except Exception as error:
        caller.fail(error)
    return caller.answer


async def pipelined(direct: Direct, requests: AsyncIterator[bytes]) -> AsyncIterator[tuple[bytes, bytes | Exception]]:
    """Each request with its reply or error, in order. Reading runs ahead, so that one stream can fill batches."""
    pending: asyncio.Queue[tuple[bytes, asyncio.Future[bytes]] | None] = asyncio.Queue()
    room, held_bytes = asyncio.Event(), 0

    async def read() -> None:
        nonlocal held_bytes
        try:
            async for request in requests:
                pending.put_nowait((request, ask(direct, request)))
                held_bytes += len(request)
                while pending.qsize() >= MAX_IN_FLIGHT or held_bytes > MAX_IN_FLIGHT_BYTES:
                    room.clear()
                    await room.wait()
        finally:
            pending.put_nowait(None)

    reader = asyncio.create_task(read())
    try:
        while item := await pending.get():
            request, answer = item
            try:
                reply: bytes | Exception = await answer
            except Exception as error:
                reply = error
            yield request, reply
            held_bytes -= len(request)
            room.set()
        await reader
    finally:
        reader.cancel()
        while not pending.empty():
            if (item := pending.get_nowait()) and not item[1].cancel():
                item[1].exception()  # Or asyncio logs it as never seen.
