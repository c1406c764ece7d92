"""A gRPC server on libnghttp2. grpcio spends far more time on a call than a small model does; this one does not.

It hosts ordinary grpc.aio handlers, and calls one that has a `direct` form without a task. It knows nothing of models.
"""

from netkiln_service.transport.express.server import ExpressServer

__all__ = ["ExpressServer"]
