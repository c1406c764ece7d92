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
from netkiln_service.calls import error_status
from netkiln_service.transport.express.call import Method
from netkiln_service.transport.express.connection import HANDSHAKE_S, Connection

SWEEP_S = 0.1


@grpc.aio.Server.register  # grpcio-reflection gives its asynchronous servicer only to such a class.
class ExpressServer:
    def __init__(self, settings: Settings, listener: socket.socket, tls: ssl.SSLContext | None, access: Access) -> None:
        self.settings, self.access = settings, access
        self.methods: dict[bytes, Method] = {}
        self.connections: set[Connection] = set()
        self.buffered_bytes = 0
        self._listener, self._tls = listener, tls

    def is_full(self) -> bool:
        return self.buffered_bytes > self.settings.max_buffered_bytes

    def add_registered_method_handlers(self, service: str, handlers: Mapping[str, Any]) -> None:
        for name, handler in handlers.items():
            function = handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
            path = f"/{service}/{name}"
            direct, status = getattr(function, "direct", None), partial(error_status, path[1:])
            self.methods[path.encode()] = Method(handler, function, direct, status, accepted_scopes(path))

    def add_generic_rpc_handlers(self, handlers: object) -> None:
        """Generated code gives its handlers both ways, and the other is the one that names them."""

    async def start(self) -> None:
        options: dict[str, Any] = {"sock": self._listener, "backlog": socket.SOMAXCONN}
        if self._tls:
            self._tls.set_alpn_protocols(["h2"])
            options.update(ssl=self._tls, ssl_handshake_timeout=HANDSHAKE_S)
        self._server = await asyncio.get_running_loop().create_server(lambda: Connection(self), **options)
        self._sweeping = asyncio.create_task(self._sweep())

    async def stop(self, grace: float) -> None:
        """Takes no new calls, and gives open ones `grace` seconds."""
        self._server.close()
        until = monotonic() + grace
        while self.connections and monotonic() < until:
            for connection in list(self.connections):
                connection.retire()
            await asyncio.sleep(0.01)
        for connection in list(self.connections):
            connection.abort()
        self._sweeping.cancel()
        await asyncio.sleep(0)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_S)
            now = monotonic()
            for connection in list(self.connections):
                connection.check_timeouts(now)
