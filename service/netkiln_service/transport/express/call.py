"""One gRPC call: it receives the messages, runs the handler, and sends the replies and the status."""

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
from netkiln_service.buffers import SMALL_MESSAGE_BYTES
from netkiln_service.listening import WRITE_AHEAD_BYTES
from netkiln_service.transport.express.framing import PREFIX, Abort, Deframer, Headers, too_large

if TYPE_CHECKING:
    from netkiln_service.transport.express.connection import Connection

log = logging.getLogger(__name__)

OK: Headers = [(b"grpc-status", b"0")]
# A streaming handler yields to the event loop after this many messages.
WRITES_PER_TURN = 32


class Method(NamedTuple):
    handler: Any
    """A grpc.RpcMethodHandler."""
    function: Callable[[Any, Any], Any]
    """The handler's asynchronous function, which takes the request and a context."""
    direct: Callable[[bytes, Any], None] | None
    """A faster alternative to `function`. It takes the request and the Call, and answers by `succeed` or `fail`."""
    error_status: Callable[[Exception], tuple[Any, ...]]
    """Turns an error into the arguments of `abort`."""
    accepted_scopes: frozenset[str]


class Call:
    """Also serves as the grpc.aio context for a handler function, and as the caller for a direct handler."""

    # These defaults are class attributes, which cost nothing for the many calls that never change them.
    deadline = math.inf
    encoding = b"identity"
    headers_sent = False
    ended = False
    held_bytes = 0
    """The size of the input that has been received but not yet given to the handler."""
    last_data_time = math.inf
    """When more of an incomplete message last arrived. Infinite if no message is incomplete."""
    _deframer: Deframer | None = None
    _task: asyncio.Task[None] | None = None
    _waiters: tuple[asyncio.Future[None], ...] = ()
    _unacknowledged_bytes = 0
    _input_ended = False
    _writes = 0
    _messages: deque[tuple[bool, bytes]]

    def __init__(self, connection: "Connection", id: int, method: Method, headers: dict[bytes, bytes]) -> None:
        self.connection = connection
        self.id = id
        self.method = method
        self._headers = headers

    def invocation_metadata(self) -> list[tuple[str, bytes]]:
        return [(name.decode(errors="replace"), value) for name, value in self._headers.items()]

    def receive(self, data: bytes, last: bool) -> None:
        """Takes the request's next bytes. `last` says that the client has ended its side of the stream.

        Acknowledging bytes lets the client send more. So while a streaming handler has unread messages, new bytes are
        left unacknowledged, which holds the client back.
        """
        try:
            self._buffer(data, last)
            if self.method.handler.request_streaming:
                if self._task is None:
                    self._task = asyncio.create_task(self._run_handler(self._requests()))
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

    def _buffer(self, data: bytes, last: bool) -> None:
        if self._deframer is None:
            self._deframer = Deframer(self.encoding, MAX_MESSAGE_BYTES)
            self._messages = deque()
        self._messages += self._deframer.feed(data)
        is_mid_message = self._deframer.held_bytes > 0
        self.last_data_time = monotonic() if is_mid_message else math.inf
        self._count_held_bytes(len(data))
        self._input_ended = last
        if last and is_mid_message:
            raise Abort(StatusCode.INTERNAL, "The request ends in the middle of a message.")

    def begin(self, message: bytes) -> None:
        """Starts a method that takes one message."""
        # Only the handler function opens a span, so a traced call cannot take the direct path.
        if not self.method.direct or (b"traceparent" in self._headers and is_tracing()):
            self._task = asyncio.create_task(self._run_handler(message))
            return
        try:
            self.method.direct(message, self)
        except Exception as error:
            self.fail(error)

    def succeed(self, reply: bytes) -> None:
        if len(reply) > SMALL_MESSAGE_BYTES:
            self._end_unless_reply_fits(len(reply))
        if not self.ended:
            self.ended = True
            self.connection.send(self, PREFIX.pack(0, len(reply)) + reply, OK)

    def _end_unless_reply_fits(self, size_bytes: int) -> None:
        buffers = self.connection.server.buffers
        if size_bytes > MAX_MESSAGE_BYTES:
            self.end(too_large(MAX_MESSAGE_BYTES).trailers)
        elif buffers.is_full():
            self.fail(buffers.refusal())

    def fail(self, error: Exception) -> None:
        if not self.ended:
            self.end(Abort(*self.method.error_status(error)).trailers)

    def end(self, trailers: Headers) -> None:
        """Sends the status, and drops the call."""
        if not self.ended:
            self.connection.send(self, b"", trailers)
            self.drop()

    def drop(self) -> None:
        """Cancels the call's handler and frees its input, without sending anything."""
        self.ended = True
        self.deadline = -math.inf  # A direct handler that has queued the call now sees it as expired.
        if self._task and self._task is not asyncio.current_task():
            self._task.cancel()
        if self._deframer:
            self._deframer = None
            self._messages.clear()
            self._count_held_bytes(-self.held_bytes)
            self._acknowledge_deferred_bytes()

    def wake(self) -> None:
        """Resumes a handler that waits for more input, or for room for its output."""
        waiters = self._waiters
        self._waiters = ()
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def write(self, message: Any) -> None:
        serialise = self.method.handler.response_serializer
        data = serialise(message) if serialise else message
        if len(data) > MAX_MESSAGE_BYTES:
            raise too_large(MAX_MESSAGE_BYTES)
        if not self.ended:
            self.connection.send(self, PREFIX.pack(0, len(data)) + data, None)
        self._writes += 1
        if self._writes % WRITES_PER_TURN == 0:
            await asyncio.sleep(0)
        while not self.ended and self.connection.unsent_bytes(self.id) > WRITE_AHEAD_BYTES:
            self.connection.blocked.add(self)
            await self._wait_until_woken()

    async def abort(self, code: StatusCode, details: str = "", trailing_metadata: Any = ()) -> NoReturn:
        raise Abort(code, details, trailing_metadata)

    async def _run_handler(self, request: Any) -> None:
        """`request` is one serialised message, or an iterator of parsed ones."""
        try:
            if isinstance(request, bytes):
                request = self._parse(request)
            result = self.method.function(request, self)
            if inspect.isasyncgen(result):
                async with aclosing(result):
                    async for reply in result:
                        await self.write(reply)
            else:
                reply = await result
                if reply is not None:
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
                await self._wait_until_woken()
                continue
            try:
                message = self._next_message()
            except Abort as status:
                self.end(status.trailers)
                # The handler would catch an Abort as an error of its own, so it is cancelled instead.
                raise asyncio.CancelledError from None
            if not self._messages:
                self._acknowledge_deferred_bytes()
            yield self._parse(message)

    def _next_message(self) -> bytes:
        assert self._deframer
        is_compressed, message = self._messages.popleft()
        self._count_held_bytes(-(PREFIX.size + len(message)))
        message = self._deframer.decompress(is_compressed, message)
        if is_compressed:  # It must fit in the budget at its full size too.
            self._count_held_bytes(len(message))
            self._count_held_bytes(-len(message))
        return message

    def _parse(self, message: bytes) -> Any:
        parse = self.method.handler.request_deserializer
        return parse(message) if parse else message

    def _count_held_bytes(self, change: int) -> None:
        """Updates this call's and the server's counts. Aborts a large call that grows while the server is full."""
        self.held_bytes += change
        buffers = self.connection.server.buffers
        buffers.used_bytes += change
        if change > 0 and self.held_bytes > SMALL_MESSAGE_BYTES and buffers.is_full():
            raise Abort(*self.method.error_status(buffers.refusal()))

    def _acknowledge_deferred_bytes(self) -> None:
        self.connection.acknowledge(self.id, self._unacknowledged_bytes)
        self._unacknowledged_bytes = 0

    async def _wait_until_woken(self) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters += (waiter,)
        await waiter
