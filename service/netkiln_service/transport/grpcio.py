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


class _AuthInterceptor(grpc.aio.ServerInterceptor):
    """Checks the API key before a call's handler runs."""

    def __init__(self, access: Access) -> None:
        self._access = access

    async def intercept_service(self, continuation: Any, details: Any) -> Any:
        handler = await continuation(details)
        if not handler:
            return None
        authorization = metadata_value(details.invocation_metadata, "authorization")
        try:
            self._access.check(accepted_scopes(details.method), authorization)
        except NetkilnError as error:
            return _aborting_handler(error_status(details.method.removeprefix("/"), error))
        return handler


def _aborting_handler(status: tuple[Any, ...]) -> Any:
    async def abort(requests: Any, context: Any) -> None:
        await context.abort(*status)

    return grpc.stream_stream_rpc_method_handler(abort)  # This type of handler can answer a call of any type.


def _milliseconds(seconds: float) -> int:
    """grpcio's options are 32-bit integers."""
    return int(min(seconds * 1000, 2**31 - 1))


def grpcio_server(settings: Settings, listener: socket.socket, access: Access) -> grpc.aio.Server:
    options = {
        # grpcio's default is on, which would silently share the port with an unrelated server.
        "grpc.so_reuseport": int(settings.processes != 1),
        "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
        "grpc.max_send_message_length": MAX_MESSAGE_BYTES,
        "grpc.max_concurrent_streams": settings.max_streams,
        "grpc.max_connection_idle_ms": _milliseconds(settings.connection_idle_s),
        "grpc.max_connection_age_ms": _milliseconds(settings.connection_age_s),
        "grpc.http2.min_ping_interval_without_data_ms": 10_000,  # The SDK pings a quiet stream every 30 s.
    }
    server = grpc.aio.server(options=list(options.items()), interceptors=[_AuthInterceptor(access)])
    # grpcio opens its own socket, and gives no reason if that fails. Ours has shown that the port is free.
    host_and_port = address(listener)
    listener.close()
    if settings.tls_cert and settings.tls_key:
        key_and_certificate = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
        client_ca = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
        credentials = grpc.ssl_server_credentials([key_and_certificate], client_ca, require_client_auth=bool(client_ca))
        server.add_secure_port(host_and_port, credentials)
    else:
        server.add_insecure_port(host_and_port)
    return server
