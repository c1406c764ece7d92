"""What surrounds every call, whatever carries it: errors that are safe to send, an id, a span and a count."""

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

    answer: DirectHandler
    serialised = True


def public(error: Exception) -> NetkilnError:
    """An unexpected error's text may hold paths or secrets: it goes to the log, and the caller gets an id."""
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
    """The arguments of `abort`."""
    code, text, details = encode_error(public(error))
    CALLS.labels(name, code.name).inc()
    return code, text, ((DETAILS_KEY, details),)


def metadata_value(metadata: Any, name: str) -> bytes:
    value = next((value for key, value in metadata or () if key == name), "")
    return value if isinstance(value, bytes) else value.encode(errors="replace")


def request_context(name: str, metadata: Any, always: bool = True) -> AbstractContextManager[None]:
    """Unless `always`, a call only gets a span if its caller has one."""
    given = re.fullmatch(rb"[\w.-]{1,64}", metadata_value(metadata, "x-request-id"))
    logs.request_id.set(given[0].decode() if given else secrets.token_hex(6))
    parent = metadata_value(metadata, "traceparent").decode(errors="replace")
    return span(name, parent) if always or parent else nullcontext()


def add_servicer(server: Any, name: str, service: ServiceDescriptor, servicer: object, access: Access) -> None:
    """Binds each method of `service` to the servicer's method of the same name, which takes just the request."""
    handlers = {
        method.name: _HANDLERS[method.client_streaming, method.server_streaming](
            _guarded(f"{name}/{method.name}", getattr(servicer, method.name), method, access)
        )
        for method in service.methods
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
    server.add_registered_method_handlers(name, handlers)


def _guarded(name: str, handle: Any, method: Any, access: Access) -> Any:
    """The transport has checked the key. A stream goes on checking, since the key may be revoked meanwhile."""
    needs = accepted_scopes(f"/{name}")
    parse = GetMessageClass(method.input_type).FromString
    is_serialised, is_direct = hasattr(handle, "serialised"), isinstance(handle, DirectMethod)
    succeeded = CALLS.labels(name, "OK")

    def start(request: Any) -> Any:
        if is_serialised:
            return ask(handle.answer, request) if is_direct else handle(request)
        return handle((parse(message) async for message in request) if method.client_streaming else parse(request))

    async def unary(request: Any, context: Any) -> Any:
        try:
            with request_context(name, context.invocation_metadata(), always=not is_direct):
                reply = await start(request)
        except Exception as error:
            await context.abort(*error_status(name, error))
        succeeded.inc(not is_direct)
        return reply if is_serialised else reply.SerializeToString()

    async def streaming(request: Any, context: Any) -> AsyncIterator[bytes]:
        key = metadata_value(metadata := context.invocation_metadata(), "authorization")
        try:
            with request_context(name, metadata):
                async with aclosing(start(request)) as replies:
                    async for reply in replies:
                        access.check(needs, key)
                        yield reply if is_serialised else reply.SerializeToString()
        except Exception as error:
            await context.abort(*error_status(name, error))
        succeeded.inc()

    if is_direct:
        unary.__dict__.update(direct=handle.answer)
    return streaming if method.server_streaming else unary
