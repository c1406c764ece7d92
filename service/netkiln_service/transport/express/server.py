"""The listener and its connections, behind as much of grpc.aio.Server's interface as servicers use."""

import asyncio
import socket
import ssl
from collections.abc import Mapping
from functools import partial
from time import monotonic
from typing import Any

import grpc

from netkiln_core.system.settings import Settings
from netkiln_service.access import Access, accepted_scopes
from netkiln_service.buffers import BufferBudget
from netkiln_service.calls import error_status
from netkiln_service.listening import HANDSHAKE_S
from netkiln_service.transport.express.call import Method
from netkiln_service.transport.express.connection import Connection

CHECK_TIMEOUTS_EVERY_S = 0.1


@grpc.aio.Server.register  # grpcio-reflection uses isinstance to choose its asynchronous servicer.
class ExpressServer:
    def __init__(
        self,
        settings: Settings,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
        access: Access,
        buffers: BufferBudget | None = None,
    ) -> None:
        """`buffers` is a budget to share with another port."""
        self.settings = settings
        self.access = access
        self.methods: dict[bytes, Method] = {}
        self.connections: set[Connection] = set()
        self.buffers = buffers or BufferBudget(settings)
        self._listener = listener
        self._tls = tls

    @property
    def buffered_bytes(self) -> int:
        """The size of the unhandled requests and unsent replies of all connections."""
        return self.buffers.used_bytes

    def add_registered_method_handlers(self, service: str, handlers: Mapping[str, Any]) -> None:
        for name, handler in handlers.items():
            function = handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
            path = f"/{service}/{name}"
            self.methods[path.encode()] = Method(
                handler=handler,
                function=function,
                direct=getattr(function, "direct", None),
                error_status=partial(error_status, f"{service}/{name}"),
                accepted_scopes=accepted_scopes(path),
            )

    def add_generic_rpc_handlers(self, handlers: object) -> None:
        """Does nothing. Generated code passes the same handlers to `add_registered_method_handlers` too."""

    async def start(self) -> None:
        options: dict[str, Any] = {"sock": self._listener, "backlog": socket.SOMAXCONN}
        if self._tls:
            self._tls.set_alpn_protocols(["h2"])
            options.update(ssl=self._tls, ssl_handshake_timeout=HANDSHAKE_S)
        self._server = await asyncio.get_running_loop().create_server(lambda: Connection(self), **options)
        self._timeout_task = asyncio.create_task(self._check_timeouts_forever())

    async def stop(self, grace: float) -> None:
        """Takes no new calls, and gives open ones `grace` seconds."""
        self._server.close()
        until = monotonic() + grace
        while self.connections and monotonic() < until:
            for connection in list(self.connections):
                connection.close_gracefully()
            await asyncio.sleep(0.01)
        for connection in list(self.connections):
            connection.abort()
        self._timeout_task.cancel()
        await asyncio.sleep(0)  # Lets the aborted connections run their `connection_lost`.

    async def _check_timeouts_forever(self) -> None:
        while True:
            await asyncio.sleep(CHECK_TIMEOUTS_EVERY_S)
            now = monotonic()
            for connection in list(self.connections):
                connection.check_timeouts(now)
