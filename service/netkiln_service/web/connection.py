"""Gives HTTP connections the limits that the express transport has: on buffered bytes, idle time and age.

Handlers read bodies and write streams through `connection_of(request)`. aiohttp's own `request.read` waits for ever,
and counts nothing.
"""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import suppress
from time import monotonic
from typing import Any, cast

from aiohttp import web

from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln_core.system.settings import Settings
from netkiln_service.buffers import SMALL_MESSAGE_BYTES, BufferBudget
from netkiln_service.listening import HANDSHAKE_S, WRITE_AHEAD_BYTES, address, connection_lifetime_s

WRITE_BYTES = 1 << 18  # The most that one write to the socket holds.


class Connection(web.RequestHandler):
    """It has one request at a time."""

    def __init__(self, server: web.Server, settings: Settings, budget: BufferBudget) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            # This closes a connection that is idle, or that stalls within a request's headers.
            keepalive_timeout=settings.connection_idle_s,
        )
        self._idle_s = settings.connection_idle_s
        self._budget = budget
        self._body_bytes = 0  # What the current request's body has taken of the budget.
        self._expires_at = monotonic() + connection_lifetime_s(settings)
        self._unread_timer: asyncio.TimerHandle | None = None

    def pause_writing(self) -> None:
        super().pause_writing()
        if self.transport:
            self._unread_timer = asyncio.get_running_loop().call_later(self._idle_s, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._unread_timer:
            self._unread_timer.cancel()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self._unread_timer:
            self._unread_timer.cancel()

    async def read_body(self, request: web.Request) -> bytes:
        """The whole body, decompressed. It counts against the budget until `release_body`."""
        content = request.content
        if content.is_eof() and content.total_bytes <= SMALL_MESSAGE_BYTES:  # As with most predictions.
            return content.read_nowait()
        chunks = []
        while chunk := await self._read_chunk(request):
            if self._body_bytes > MAX_MESSAGE_BYTES:
                raise web.HTTPRequestEntityTooLarge(MAX_MESSAGE_BYTES, self._body_bytes)
            chunks.append(chunk)
        return b"".join(chunks)

    async def read_upload(self, request: web.Request) -> AsyncIterator[bytes]:
        """A body of any size, in chunks. Each counts against the budget until the next is asked for."""
        while chunk := await self._read_chunk(request):
            yield chunk
            self.release_body()

    async def _read_chunk(self, request: web.Request) -> bytes:
        """Empty at the end of the body."""
        if request.content.at_eof():
            return request.content.read_nowait()  # It raises if the body was damaged.
        if self._body_bytes:
            await asyncio.sleep(0)  # A compressed body's next chunk is always ready, so reading alone would not yield.
        try:
            async with asyncio.timeout(self._idle_s):
                chunk = await request.content.readany()
        except TimeoutError:
            text = f"No more of the body came for {self._idle_s:g} s. Send the request again."
            raise web.HTTPRequestTimeout(text=text) from None
        self._body_bytes += len(chunk)
        self._budget.used_bytes += len(chunk)
        if self._body_bytes > SMALL_MESSAGE_BYTES and self._budget.is_full():
            raise self._budget.refusal()
        return chunk

    def release_body(self) -> None:
        self._budget.used_bytes -= self._body_bytes
        self._body_bytes = 0

    def close_if_last(self, request: web.Request, response: web.StreamResponse) -> None:
        """Makes `response` the last if the connection is old, or if the rest of the request's body is not wanted."""
        if response.prepared:  # A stream's headers have already promised to keep the connection.
            return
        if monotonic() > self._expires_at or not request.content.is_eof():
            response.force_close()  # Tells the client, with the header "Connection: close".
            self.close()  # Whatever else arrives is dropped without being parsed or decompressed.

    async def start_stream(self, request: web.Request, content_type: str) -> web.StreamResponse:
        """Sends a stream's headers. Little is buffered for it, so `write` soon waits if the client stops reading."""
        if self.transport:
            self.transport.set_write_buffer_limits(WRITE_AHEAD_BYTES)
            with suppress(AttributeError, OSError):  # Without this option, the kernel takes megabytes.
                raw_socket = self.transport.get_extra_info("socket")
                raw_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, WRITE_AHEAD_BYTES)
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        return response

    async def send_large(self, request: web.Request, reply: web.StreamResponse, body: bytes) -> web.StreamResponse:
        """Sends `reply` with `write`. aiohttp would copy the whole `body` to a buffer that nothing counts."""
        response = web.StreamResponse(status=reply.status, headers=reply.headers)
        response.content_length = len(body)
        self.close_if_last(request, response)
        with suppress(ConnectionError):
            await response.prepare(request)
            await self.write(request, body)
        return response

    async def write(self, request: web.Request, data: bytes) -> None:
        """Adds to a response whose headers are sent. `data` counts against the budget until the client has taken it."""
        self._budget.used_bytes += len(data)
        try:
            for start in range(0, len(data), WRITE_BYTES):
                await request.writer.write(data[start : start + WRITE_BYTES])
                await request.writer.drain()
        finally:
            self._budget.used_bytes -= len(data)


def connection_of(request: web.Request) -> Connection:
    return cast(Connection, request.protocol)


class Site(web.BaseSite):
    """Like aiohttp's SockSite, but with the connections above."""

    def __init__(
        self,
        runner: web.AppRunner,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
        settings: Settings,
        budget: BufferBudget,
    ) -> None:
        super().__init__(runner, ssl_context=tls)
        server = runner.server
        assert server
        self._listener = listener
        self._new_connection = lambda: Connection(server, settings, budget)

    @property
    def name(self) -> str:
        return address(self._listener)

    async def start(self) -> None:
        await super().start()
        options: dict[str, Any] = {"sock": self._listener, "backlog": socket.SOMAXCONN}
        if self._ssl_context:
            options.update(ssl=self._ssl_context, ssl_handshake_timeout=HANDSHAKE_S)
        self._server = await asyncio.get_running_loop().create_server(self._new_connection, **options)
