"""One call: its messages in, its handler, and its messages and status out. It is also the handler's context."""

import asyncio
import inspect
import logging
import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from grpc import StatusCode

from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln_core.system.tracing import is_tracing
from netkiln_service.transport.express.framing import PREFIX, Abort, Deframer, Headers, too_large

if TYPE_CHECKING:
    from netkiln_service.transport.express.connection import Connection

log = logging.getLogger(__name__)

OK: Headers = [(b"grpc-status", b"0")]
# A stream's writer waits while this much of its output is unsent, and lets others run after this many messages.
WRITE_AHEAD_BYTES = 1 << 20
WRITES_PER_TURN = 32


class Method(NamedTuple):
    handler: Any
    """A grpc.RpcMethodHandler."""
    function: Callable[[Any, Any], Any]
    direct: Callable[[bytes, Any], None] | None
    """Takes the request and the call, and later calls `succeed` or `fail` on that."""
    error_status: Callable[[Exception], tuple[Any, ...]]
    """Turns an error into the arguments of `abort`."""
    needs: frozenset[str]


class Call:
    # Most calls are one frame in and one out, and never set any of these.
    deadline = math.inf
    encoding = b"identity"
    started = False
    """Whether the response's headers have been sent."""
    ended = False
    held_bytes = 0
    last_data = math.inf
    """When a message that is still unfinished last grew."""
    _deframer: Deframer | None = None
    _task: asyncio.Task[None] | None = None
    _wakers: tuple[asyncio.Future[None], ...] = ()
    _unacknowledged_bytes = 0
    _input_ended = False
    _writes = 0
    _messages: deque[tuple[bool, bytes]]

    def __init__(self, connection: "Connection", id: int, method: Method, headers: dict[bytes, bytes]) -> None:
        self.connection, self.id, self.method, self._headers = connection, id, method, headers

    def invocation_metadata(self) -> list[tuple[str, bytes]]:
        return [(name.decode(errors="replace"), value) for name, value in self._headers.items()]

    def receive(self, data: bytes, last: bool) -> None:
        """Takes the request's next bytes. They are acknowledged at once, unless whole messages lie unread."""
        try:
            if self._deframer is None:
                self._deframer, self._messages = Deframer(self.encoding, MAX_MESSAGE_BYTES), deque()
            whole = self._deframer.feed(data)
            self._messages += whole
            self.last_data = monotonic() if self._deframer.held_bytes else math.inf
            self._hold(len(data))
            self._input_ended = last
            if last and self._deframer.held_bytes:
                raise Abort(StatusCode.INTERNAL, "The request ends in the middle of a message.")
            if self.method.handler.request_streaming:
                self._task = self._task or asyncio.create_task(self._serve(self._requests()))
                self.wake()
                if self._messages:
                    self._unacknowledged_bytes += len(data)
                    return
            elif len(self._messages) > 1 or (last and not self._messages):
                raise Abort(StatusCode.UNIMPLEMENTED, "This method takes exactly one message.")
            elif last:
                self.begin(self._next_message())
        except Abort as status:
            self.end(status.trailers)
        self.connection.acknowledge(self.id, len(data))

    def begin(self, message: bytes) -> None:
        """Starts a method that takes one message."""
        if not self.method.direct or (b"traceparent" in self._headers and is_tracing()):
            self._task = asyncio.create_task(self._serve(message))
            return
        try:
            self.method.direct(message, self)
        except Exception as error:
            self.fail(error)

    def succeed(self, reply: bytes) -> None:
        if len(reply) > MAX_MESSAGE_BYTES:
            self.end(too_large(MAX_MESSAGE_BYTES).trailers)
        elif not self.ended:
            self.ended = True
            self.connection.send(self, PREFIX.pack(0, len(reply)) + reply, OK)

    def fail(self, error: Exception) -> None:
        if not self.ended:
            self.end(Abort(*self.method.error_status(error)).trailers)

    def end(self, trailers: Headers) -> None:
        if not self.ended:
            self.connection.send(self, b"", trailers)
            self.drop()

    def drop(self) -> None:
        """Stops whatever is being done for the call, and lets go of its input."""
        self.ended, self.deadline = True, -math.inf
        if self._task and self._task is not asyncio.current_task():
            self._task.cancel()
        if self._deframer:
            self._deframer = None
            self._messages.clear()
            self._hold(-self.held_bytes)
            self._acknowledge()

    def wake(self) -> None:
        """There may be more input, or more room for output."""
        wakers, self._wakers = self._wakers, ()
        for waker in wakers:
            if not waker.done():
                waker.set_result(None)

    async def write(self, message: Any) -> None:
        serialise = self.method.handler.response_serializer
        if len(data := serialise(message) if serialise else message) > MAX_MESSAGE_BYTES:
            raise too_large(MAX_MESSAGE_BYTES)
        if not self.ended:
            self.connection.send(self, PREFIX.pack(0, len(data)) + data, None)
        self._writes += 1
        if not self._writes % WRITES_PER_TURN:
            await asyncio.sleep(0)
        while not self.ended and self.connection.unsent_bytes(self.id) > WRITE_AHEAD_BYTES:
            self.connection.blocked.add(self)
            await self._woken()

    async def abort(self, code: StatusCode, details: str = "", trailing_metadata: Any = ()) -> NoReturn:
        raise Abort(code, details, trailing_metadata)

    async def _serve(self, request: Any) -> None:
        try:
            result = self.method.function(self._parsed(request) if isinstance(request, bytes) else request, self)
            if inspect.isasyncgen(result):
                async with aclosing(result):
                    async for reply in result:
                        await self.write(reply)
            elif (reply := await result) is not None:
                await self.write(reply)
            self.end(OK)
        except Abort as status:
            self.end(status.trailers)
        except Exception:
            log.exception("A handler failed.")
            self.end(Abort(StatusCode.INTERNAL, "The server hit an unexpected error.").trailers)

    async def _requests(self) -> AsyncIterator[Any]:
        while self._messages or not self._input_ended:
            if not self._messages:
                await self._woken()
                continue
            try:
                message = self._next_message()
            except Abort as status:
                self.end(status.trailers)
                raise asyncio.CancelledError from None
            if not self._messages:
                self._acknowledge()
            yield self._parsed(message)

    def _next_message(self) -> bytes:
        assert self._deframer
        compressed, message = self._messages.popleft()
        self._hold(-len(message) - PREFIX.size)
        return self._deframer.expand(compressed, message)

    def _parsed(self, message: bytes) -> Any:
        parse = self.method.handler.request_deserializer
        return parse(message) if parse else message

    def _hold(self, more_bytes: int) -> None:
        self.held_bytes += more_bytes
        self.connection.server.buffered_bytes += more_bytes
        # Small messages get through even then, so that the server stays usable.
        if more_bytes > 0 and self.held_bytes > 1 << 16 and self.connection.server.is_full():
            raise Abort(StatusCode.RESOURCE_EXHAUSTED, "The server holds too many large messages. Try again shortly.")

    def _acknowledge(self) -> None:
        self.connection.acknowledge(self.id, self._unacknowledged_bytes)
        self._unacknowledged_bytes = 0

    async def _woken(self) -> None:
        self._wakers += (waker := asyncio.get_running_loop().create_future(),)
        await waker
