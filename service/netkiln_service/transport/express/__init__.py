"""A gRPC server on libnghttp2, for low overhead: grpcio spends far more CPU on a call than a small model does.

It hosts ordinary grpc.aio handlers. If a handler function has a `direct` attribute, which answers by callback, that is
called instead, without an asyncio task. This package knows nothing of models.
"""

from netkiln_service.transport.express.server import ExpressServer

__all__ = ["ExpressServer"]
