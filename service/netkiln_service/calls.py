"""What every call gets on any transport: errors that are safe to send, a request id, a tracing span and metrics."""

import errno
import logging
import re
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, aclosing, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from netkiln.errors import InvalidInput, NetkilnError, OverLimit
from netkiln.protocol.status import DETAILS_KEY, encode_error
from netkiln_core.system import logs
from netkiln_core.system.tracing import span
from netkiln_service.access import Access, accepted_scopes
from netkiln_service.metrics import CALLS
from netkiln_service.serving.callers import DirectHandler, ask

log = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[..., Any])
# By whether the client streams, and whether the server does.
_HANDLER_FACTORIES: dict[tuple[bool, bool], Any] = {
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
    """A servicer's unary method that answers by callback, so that the express transport needs no task to run it."""

    answer: DirectHandler
    serialised = True


def public_error(error: Exception) -> NetkilnError:
    """The error as a caller may see it.

    The text of an unexpected error may hold paths or secrets. It goes to the log, and the caller gets an incident id.
    """
    if isinstance(error, NetkilnError):
        return error
    if isinstance(error, DecodeError):
        return InvalidInput("BAD_MESSAGE", "The request is not a valid protobuf message for this method.")
    incident = logs.request_id.get() or secrets.token_hex(6)
    log.error("Incident %s.", incident, exc_info=error)
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return OverLimit("DISK_FULL", "The server's disk is full.")
    return NetkilnError("INTERNAL", f"The server hit an unexpected error. Its log has it as incident {incident}.")


def error_status(name: str, error: Exception) -> tuple[Any, ...]:
    """Counts a failed call of the method `name`, and returns the arguments for its context's `abort`."""
    code, text, details = encode_error(public_error(error))
    CALLS.labels(name, code.name).inc()
    return code, text, ((DETAILS_KEY, details),)


def metadata_value(metadata: Any, name: str) -> bytes:
    """The first value with this name in a call's metadata, or empty if there is none."""
    for key, value in metadata or ():
        if key == name:
            return value if isinstance(value, bytes) else str(value).encode(errors="replace")
    return b""


def request_context(name: str, metadata: Any, always_trace: bool = True) -> AbstractContextManager[None]:
    """Sets the request id for the log, and returns the call's tracing span.

    Without `always_trace`, there is a span only if the caller has sent a traceparent.
    """
    given_id = metadata_value(metadata, "x-request-id")
    is_usable = re.fullmatch(rb"[\w.-]{1,64}", given_id)
    logs.request_id.set(given_id.decode() if is_usable else secrets.token_hex(6))
    parent = metadata_value(metadata, "traceparent").decode(errors="replace")
    return span(name, parent) if always_trace or parent else nullcontext()


def add_servicer(server: Any, name: str, service: ServiceDescriptor, servicer: object, access: Access) -> None:
    """Binds each method of `service` to the servicer's method of the same name, which takes just the request."""
    handlers = {}
    for method in service.methods:
        function = _as_grpc_function(f"{name}/{method.name}", getattr(servicer, method.name), method, access)
        make_handler = _HANDLER_FACTORIES[method.client_streaming, method.server_streaming]
        handlers[method.name] = make_handler(function)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
    server.add_registered_method_handlers(name, handlers)


def _as_grpc_function(name: str, handle: Any, method: Any, access: Access) -> Any:
    """Wraps a servicer's method as a grpc.aio handler function, which takes and returns serialised messages."""
    scopes = accepted_scopes(f"/{name}")
    parse = GetMessageClass(method.input_type).FromString
    is_serialised = hasattr(handle, "serialised")
    is_direct = isinstance(handle, DirectMethod)
    successes = CALLS.labels(name, "OK")

    def start(request: Any) -> Any:
        """Returns an awaitable reply, or an asynchronous generator of replies."""
        if is_direct:
            return ask(handle.answer, request)
        if is_serialised:
            return handle(request)
        if method.client_streaming:
            return handle(parse(message) async for message in request)
        return handle(parse(request))

    async def unary(request: Any, context: Any) -> Any:
        try:
            with request_context(name, context.invocation_metadata(), always_trace=not is_direct):
                reply = await start(request)
        except Exception as error:
            await context.abort(*error_status(name, error))
        if not is_direct:  # The batcher counts successful predictions.
            successes.inc()
        return reply if is_serialised else reply.SerializeToString()

    async def streaming(request: Any, context: Any) -> AsyncIterator[bytes]:
        metadata = context.invocation_metadata()
        authorization = metadata_value(metadata, "authorization")
        try:
            with request_context(name, metadata):
                async with aclosing(start(request)) as replies:
                    async for reply in replies:
                        # The transport checked the key when the call began, but it may have been revoked since.
                        access.check(scopes, authorization)
                        yield reply if is_serialised else reply.SerializeToString()
        except Exception as error:
            await context.abort(*error_status(name, error))
        successes.inc()

    if is_direct:
        unary.__dict__["direct"] = handle.answer  # The express transport looks for this attribute.
    return streaming if method.server_streaming else unary
