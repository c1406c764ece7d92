"""Whoever waits for a prediction. Predictions answer by callback, since a task for each would halve their rate."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from time import monotonic
from typing import Any, NamedTuple, Protocol

from netkiln.errors import TimedOut

MAX_IN_FLIGHT = 256
MAX_IN_FLIGHT_BYTES = 32 << 20


class Caller(Protocol):
    deadline: float
    """On time.monotonic's clock. It is in the past once the caller has gone, and the request is then dropped."""

    def succeed(self, reply: Any) -> None: ...

    def fail(self, error: Exception) -> None: ...


# Takes a serialised request. It either raises, or sees to it that the caller gets a serialised reply or an error.
DirectHandler = Callable[[bytes, Caller], None]


class FutureCaller:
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


class OnStream(FutureCaller):
    """A caller that can take parts of its reply before the last."""

    def __init__(self, request: bytes, outbox: "asyncio.Queue[Answer | None]") -> None:
        super().__init__()
        self._request, self._outbox = request, outbox

    async def send(self, part: bytes) -> None:
        """Waits while the stream's reader is behind, unless it has gone."""
        putting = asyncio.ensure_future(self._outbox.put(Answer(self._request, part, last=False)))
        await asyncio.wait([putting, self.answer], return_when=asyncio.FIRST_COMPLETED)
        putting.cancel()


class Answer(NamedTuple):
    request: bytes
    reply: bytes | Exception
    last: bool = True


def deadline_exceeded() -> TimedOut:
    return TimedOut("DEADLINE_EXCEEDED", "The deadline has passed.")


def check_deadline(caller: Caller) -> None:
    if caller.deadline < monotonic():
        raise deadline_exceeded()


def ask(direct: Callable[[Any, Any], object], request: Any, caller: FutureCaller | None = None) -> asyncio.Future[Any]:
    caller = caller or FutureCaller()
    try:
        direct(request, caller)
    except Exception as error:
        caller.fail(error)
    return caller.answer


async def pipelined(
    direct: DirectHandler, requests: AsyncIterator[bytes], *, parts: bool = False
) -> AsyncGenerator[Answer]:
    """Answers in the requests' order. With `parts`, those before a request's last come as soon as they are ready.

    Reading runs ahead, so that one stream can fill batches.
    """
    pending: asyncio.Queue[tuple[bytes, asyncio.Future[bytes]] | None] = asyncio.Queue()
    outbox: asyncio.Queue[Answer | None] = asyncio.Queue(8)
    room, held_bytes = asyncio.Event(), 0

    async def read() -> None:
        nonlocal held_bytes
        try:
            async for request in requests:
                pending.put_nowait((request, ask(direct, request, OnStream(request, outbox) if parts else None)))
                held_bytes += len(request)
                while pending.qsize() >= MAX_IN_FLIGHT or held_bytes > MAX_IN_FLIGHT_BYTES:
                    room.clear()
                    await room.wait()
        finally:
            pending.put_nowait(None)

    async def collect() -> None:
        nonlocal held_bytes
        while item := await pending.get():
            request, answer = item
            try:
                reply: bytes | Exception = await answer
            except Exception as error:
                reply = error
            await outbox.put(Answer(request, reply))
            held_bytes -= len(request)
            room.set()
        await outbox.put(None)

    reader, collector = asyncio.create_task(read()), asyncio.create_task(collect())
    try:
        while answer := await outbox.get():
            yield answer
        await reader
    finally:
        reader.cancel()
        collector.cancel()
        while not pending.empty():
            if (item := pending.get_nowait()) and not item[1].cancel():
                item[1].exception()  # Or asyncio logs it as never seen.
