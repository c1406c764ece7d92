"""Callers: the objects through which predictions are answered.

Predictions answer by callback, since an asyncio task for each would halve their rate. This module adapts those
callbacks for code that awaits an answer, or a stream of answers.
"""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from time import monotonic
from typing import Any, NamedTuple, Protocol

from netkiln.errors import TimedOut

# A stream stops reading while it has this many unanswered requests, or this many bytes of them.
MAX_IN_FLIGHT = 256
MAX_IN_FLIGHT_BYTES = 32 << 20


class Caller(Protocol):
    deadline: float
    """On time.monotonic's clock. A caller that has gone away sets it in the past, so that its request is dropped."""

    def succeed(self, reply: Any) -> None: ...

    def fail(self, error: Exception) -> None: ...


# Takes a serialised request. It either raises, or arranges for the caller to get a serialised reply or an error.
DirectHandler = Callable[[bytes, Caller], None]


class FutureCaller:
    """A caller that puts its reply or error in the future `answer`. Cancelling that future drops the request."""

    def __init__(self, on_behalf_of: Caller | None = None) -> None:
        """It shares the deadline of any caller that it asks `on_behalf_of`."""
        self.answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._on_behalf_of = on_behalf_of

    @property
    def deadline(self) -> float:
        if self.answer.done():
            return -math.inf
        return self._on_behalf_of.deadline if self._on_behalf_of else math.inf

    def succeed(self, reply: Any) -> None:
        if not self.answer.done():
            self.answer.set_result(reply)

    def fail(self, error: Exception) -> None:
        if not self.answer.done():
            self.answer.set_exception(error)


class StreamCaller(FutureCaller):
    """The caller of one request on a stream. It also takes partial replies, such as tokens as they are generated."""

    def __init__(self, request: bytes, outbox: "asyncio.Queue[Answer | None]") -> None:
        super().__init__()
        self._request = request
        self._outbox = outbox

    async def send(self, part: bytes) -> None:
        """Sends a partial reply. Waits while the client is slow to read, unless the request is cancelled."""
        putting = asyncio.ensure_future(self._outbox.put(Answer(self._request, part, last=False)))
        await asyncio.wait([putting, self.answer], return_when=asyncio.FIRST_COMPLETED)
        putting.cancel()


class Answer(NamedTuple):
    request: bytes
    reply: bytes | Exception
    last: bool = True
    """False for a partial reply."""


def deadline_exceeded() -> TimedOut:
    return TimedOut("DEADLINE_EXCEEDED", "The deadline has passed.")


def check_deadline(caller: Caller) -> None:
    if caller.deadline < monotonic():
        raise deadline_exceeded()


def ask(handler: Callable[[Any, Any], object], request: Any, caller: FutureCaller | None = None) -> asyncio.Future[Any]:
    """Calls a handler that answers by callback, and returns a future of its reply."""
    caller = caller or FutureCaller()
    try:
        handler(request, caller)
    except Exception as error:
        caller.fail(error)
    return caller.answer


async def pipelined(
    handler: DirectHandler, requests: AsyncIterator[bytes], *, parts: bool = False
) -> AsyncGenerator[Answer]:
    """Answers a stream of requests in order. It reads ahead of the answers, so that one stream can fill batches.

    With `parts`, partial replies are yielded too, as soon as they are ready.
    """
    pipeline = _Pipeline(handler, parts)
    reader = asyncio.create_task(pipeline.submit_requests(requests))
    collector = asyncio.create_task(pipeline.collect_replies())
    try:
        while answer := await pipeline.outbox.get():
            yield answer
        await reader  # Raises any error from reading the requests.
    finally:
        reader.cancel()
        collector.cancel()
        pipeline.cancel_in_flight()


class _Pipeline:
    """The queues of one stream. In both, None marks the end."""

    def __init__(self, handler: DirectHandler, parts: bool) -> None:
        self.outbox: asyncio.Queue[Answer | None] = asyncio.Queue(8)
        self._handler = handler
        self._parts = parts
        self._in_flight: asyncio.Queue[tuple[bytes, asyncio.Future[bytes]] | None] = asyncio.Queue()
        self._in_flight_bytes = 0
        self._answered = asyncio.Event()

    async def submit_requests(self, requests: AsyncIterator[bytes]) -> None:
        try:
            async for request in requests:
                caller = StreamCaller(request, self.outbox) if self._parts else None
                self._in_flight.put_nowait((request, ask(self._handler, request, caller)))
                self._in_flight_bytes += len(request)
                while self._in_flight.qsize() >= MAX_IN_FLIGHT or self._in_flight_bytes > MAX_IN_FLIGHT_BYTES:
                    self._answered.clear()
                    await self._answered.wait()
        finally:
            self._in_flight.put_nowait(None)

    async def collect_replies(self) -> None:
        while item := await self._in_flight.get():
            request, future = item
            try:
                reply: bytes | Exception = await future
            except Exception as error:
                reply = error
            await self.outbox.put(Answer(request, reply))
            self._in_flight_bytes -= len(request)
            self._answered.set()
        await self.outbox.put(None)

    def cancel_in_flight(self) -> None:
        while not self._in_flight.empty():
            if item := self._in_flight.get_nowait():
                _, future = item
                was_pending = future.cancel()
                if not was_pending:
                    future.exception()  # Marks any error as retrieved, so that asyncio does not log it.
