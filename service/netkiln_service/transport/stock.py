"""grpcio's own server."""

import grpc

from netkiln.limits import MAX_MESSAGE_BYTES


def stock_server() -> grpc.aio.Server:
    options = {
        "grpc.so_reuseport": 0,  # Or a second server would share the port in silence.
        "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
        "grpc.max_send_message_length": MAX_MESSAGE_BYTES,
        "grpc.http2.min_ping_interval_without_data_ms": 10_000,  # The SDK pings a quiet stream every 30 s.
    }
    return grpc.aio.server(options=list(options.items()))
