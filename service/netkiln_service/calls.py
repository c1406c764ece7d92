"""What surrounds every call, whatever carries it: errors that are safe to send, and a count."""

import errno
import logging
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from netkiln.errors import InvalidInput, NetkilnError, OverLimit
from netkiln.status import DETAILS_KEY, encode_error
from netkiln_service.metrics import CALLS
from netkiln_service.serving.callers import Direct, ask

log = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[..., Any])
_HANDLERS: dict[tuple[bool, bool], Any] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}


def serialised(method: F) -> F:
    """Marks a servicer's method that takes and gives messages as bytes."""
    method.__dict__["serialised"] = True
    return method


@dataclass
class DirectMethod:
    """Stands in a servicer for a method that also answers by callback."""

    answer: Direct
    serialised = True


def public(error: Exception) -> NetkilnError:
    """An unexpected error's text may hold paths or secrets: it goes to the log, and the caller gets an id."""
    if isinstance(error, NetkilnError):
        return error
    if isinstance(error, DecodeError):
        return InvalidInput("BAD_MESSAGE", "The request is not a valid protobuf message for this method.")
    incident = secrets.token_hex(6)
    log.error("Incident %s.", incident, exc_info=error)
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return OverLimit("DISK_FULL", "The server's disk is full.")
    return NetkilnError("INTERNAL", f"The server hit an unexpected error. Its log has it as incident {incident}.")


def add_servicer(server: Any, name: str, service: ServiceDescriptor, servicer: object) -> None:
    """Binds each method of `service` to the servicer's method of the same name, which takes just the request."""
    handlers = {
        method.name: _HANDLERS[method.client_streaming, method.server_streaming](
            _guarded(f"{name}/{method.name}", getattr(servicer, method.name), method)
        )
        for method in service.methods
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
    server.add_registered_method_handlers(name, handlers)


def _guarded(name: str, handle: Any, method: Any) -> Any:
    parse = GetMessageClass(method.input_type).FromString
    is_serialised, is_direct = hasattr(handle, "serialised"), isinstance(handle, DirectMethod)
    succeeded = CALLS.labels(name, "OK")

    def start(request: Any) -> Any:
        if is_serialised:
            return ask(handle.answer, request) if is_direct else handle(request)
        return handle((parse(message) async for message in request) if method.client_streaming else parse(request))

    def status_of(error: Exception) -> tuple[Any, ...]:
        code, text, details = encode_error(public(error))
        CALLS.labels(name, code.name).inc()
        return code, text, ((DETAILS_KEY, details),)

    async def unary(request: Any, context: Any) -> Any:
        try:
            reply = await start(request)
        except Exception as error:
            await context.abort(*status_of(error))
        succeeded.inc(not is_direct)
        return reply if is_serialised else reply.SerializeToString()

    async def streaming(request: Any, context: Any) -> AsyncIterator[bytes]:
        try:
            async with aclosing(start(request)) as replies:
                async for reply in replies:
                    yield reply if is_serialised else reply.SerializeToString()
        except Exception as error:
            await context.abort(*status_of(error))
        succeeded.inc()

    if is_direct:
        unary.__dict__.update(direct=handle.answer, status_of=status_of)
    return streaming if method.server_streaming else unary
