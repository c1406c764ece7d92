"""What surrounds every call, whatever carries it: errors that are safe to send, and a count."""

import logging
import secrets
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from netkiln.errors import InvalidInput, NetkilnError, OverLimit
from netkiln.status import DETAILS_KEY, encode_error
from netkiln_service.metrics import CALLS

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]
_HANDLERS = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}


def public(error: Exception) -> NetkilnError:
    """An unexpected error's text may hold paths or secrets: it goes to the log, and the caller gets an id."""
    if isinstance(error, NetkilnError):
        return error
    if isinstance(error, DecodeError):
        return InvalidInput("BAD_MESSAGE", "The request is not a valid protobuf message for this method.")
    incident = secrets.token_hex(6)
    log.error("Incident %s.", incident, exc_info=error)
    if isinstance(error, OSError) and error.errno == 28:
        return OverLimit("DISK_FULL", "The server's disk is full.")
    return NetkilnError("INTERNAL", f"The server hit an unexpected error. Its log has it as incident {incident}.")


def handlers(service: ServiceDescriptor, servicer: object) -> grpc.GenericRpcHandler:
    """Binds each method of `service` to the servicer's method of the same name, which takes just the request."""
    table: dict[str, Any] = {}
    for method in service.methods:
        parse = GetMessageClass(method.input_type).FromString
        behaviour = _guarded(method.full_name, getattr(servicer, method.name), parse, method)
        table[method.name] = _HANDLERS[method.client_streaming, method.server_streaming](behaviour)
    return grpc.method_handlers_generic_handler(service.full_name, table)


def _guarded(name: str, handle: Callable[[Any], Any], parse: Callable[[bytes], Any], method: Any) -> Any:
    succeeded = CALLS.labels(name, "OK")

    def start(request: Any) -> Any:
        return handle((parse(message) async for message in request) if method.client_streaming else parse(request))

    async def abort(context: Context, error: Exception) -> None:
        code, text, details = encode_error(public(error))
        CALLS.labels(name, code.name).inc()
        await context.abort(code, text, ((DETAILS_KEY, details),))

    async def unary(request: Any, context: Context) -> Any:
        try:
            reply = await start(request)
        except Exception as error:
            await abort(context, error)
        succeeded.inc()
        return reply.SerializeToString()

    async def streaming(request: Any, context: Context) -> AsyncIterator[Any]:
        try:
            async for reply in start(request):
                yield reply.SerializeToString()
        except Exception as error:
            await abort(context, error)
        succeeded.inc()

    return streaming if method.server_streaming else unary
