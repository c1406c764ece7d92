"""grpcio's own server: the reference that the express transport is tested against."""

import socket
from typing import Any

import grpc

from netkiln.errors import NetkilnError
from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln_core.system.settings import Settings
from netkiln_service.access import Access, accepted_scopes
from netkiln_service.calls import error_status, metadata_value
from netkiln_service.listening import address


class _Guard(grpc.aio.ServerInterceptor):
    def __init__(self, access: Access) -> None:
        self._access = access

    async def intercept_service(self, continuation: Any, details: Any) -> Any:
        if handler := await continuation(details):
            try:
                self._access.check(
                    accepted_scopes(details.method), metadata_value(details.invocation_metadata, "authorization")
                )
            except NetkilnError as refusal:
                status = error_status(details.method[1:], refusal)

                async def refuse(requests: Any, context: Any) -> None:
                    await context.abort(*status)

                return grpc.stream_stream_rpc_method_handler(refuse)
        return handler


def grpcio_server(settings: Settings, listener: socket.socket, access: Access) -> grpc.aio.Server:
    options = {
        "grpc.so_reuseport": int(settings.processes != 1),  # It is on by default, and shares a port in silence.
        "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
        "grpc.max_send_message_length": MAX_MESSAGE_BYTES,
        "grpc.max_concurrent_streams": settings.max_streams,
        "grpc.max_connection_idle_ms": int(min(settings.connection_idle_s * 1000, 2**31 - 1)),
        "grpc.max_connection_age_ms": int(min(settings.connection_age_s * 1000, 2**31 - 1)),
        "grpc.http2.min_ping_interval_without_data_ms": 10_000,  # The SDK pings a quiet stream every 30 s.
    }
    server = grpc.aio.server(options=list(options.items()), interceptors=[_Guard(access)])
    with listener:  # grpcio opens its own, but cannot say why it failed to; so this one has shown that it can.
        where = address(listener)
    if settings.tls_cert and settings.tls_key:
        pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
        clients = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
        server.add_secure_port(where, grpc.ssl_server_credentials([pair], clients, bool(clients)))
    else:
        server.add_insecure_port(where)
    return server
