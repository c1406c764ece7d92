"""The connection to the server, with its TLS, retries and translation of errors.

`Channel` uses asyncio. `BlockingChannel` has the same coroutines, but they block and never suspend, so they need no
event loop.
"""

import asyncio
import os
import queue
import re
import time
import warnings
from collections.abc import AsyncGenerator, Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.message_factory import GetMessageClass

from netkiln.errors import InvalidInput, NetkilnError, NetkilnWarning, Unauthenticated, Unavailable, unreadable
from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln.protocol.status import DETAILS_KEY, decode_error
from netkiln.v1.warnings_pb2 import ResultWarning

T = TypeVar("T")

File = str | os.PathLike[str] | None
# How long a call is retried while the server is unavailable.
RETRY_S = 10
# These are never retried, because running one twice differs from running it once.
_NOT_IDEMPOTENT = ("Models.RollBack", "Keys.Create")
_OPTIONS = {
    # Spreads calls over all the addresses that the host name resolves to, as for a headless Kubernetes Service.
    "grpc.lb_policy_name": "round_robin",
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.keepalive_time_ms": 30_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.initial_reconnect_backoff_ms": 200,
    "grpc.max_reconnect_backoff_ms": 2000,
    # With the shared pool, a new client would inherit another client's failed connection and its back-off.
    "grpc.use_local_subchannel_pool": 1,
}


class _TlsFiles(NamedTuple):
    ca: File
    key: File
    cert: File

    def credentials(self) -> grpc.ChannelCredentials:
        try:
            ca, key, cert = (Path(file).read_bytes() if file else None for file in self)
        except OSError as error:
            raise unreadable(error) from None
        if bool(key) != bool(cert):
            raise InvalidInput("BAD_TLS", "A client certificate needs both NETKILN_CERT_FILE and NETKILN_KEY_FILE.")
        return grpc.ssl_channel_credentials(root_certificates=ca, private_key=key, certificate_chain=cert)


class Channel:
    """Calls the server's methods by name, such as "Jobs.Get". Every failure is raised as a NetkilnError."""

    _grpc: Any = grpc.aio

    def __init__(
        self,
        address: str | None,
        ca_file: File = None,
        api_key: str | None = None,
        cert_file: File = None,
        key_file: File = None,
    ) -> None:
        self.address = address or os.environ.get("NETKILN_ADDRESS") or "localhost:50051"
        self._tls_files = _TlsFiles(
            ca=ca_file or os.environ.get("NETKILN_CA_FILE"),
            key=key_file or os.environ.get("NETKILN_KEY_FILE"),
            cert=cert_file or os.environ.get("NETKILN_CERT_FILE"),
        )
        key = (api_key or os.environ.get("NETKILN_API_KEY", "")).strip()
        if not re.fullmatch(r"[!-~]*", key):  # gRPC would refuse it too, but its error message would reveal the key.
            raise Unauthenticated("BAD_KEY", "The API key has characters that no key has.")
        self._metadata = (("authorization", f"Bearer {key}"),) if key else None
        self._has_reached_server = False
        self.manifests: dict[str, Any] = {}
        """Cached by model name. A manifest says how to send inputs, such as whether a string is a path or a text."""
        self._warned: set[tuple[str, str]] = set()
        self._channel: Any = None
        self._stub = cache(self._make_stub)

    def warn_once(self, subject: str, result_warnings: Iterable[ResultWarning]) -> None:
        """Issues Python warnings about `subject`, which is a job, a data set or a model.

        Reasons that an earlier result of the subject had are skipped, so that a loop does not flood the log.
        """
        new_warnings = [warning for warning in result_warnings if (subject, warning.reason) not in self._warned]
        for warning in new_warnings:
            self._warned.add((subject, warning.reason))
            warnings.warn(f"{subject}: {warning.message}", NetkilnWarning, stacklevel=2)

    def _open(self) -> Any:
        target = self.address.removeprefix("tls://")
        options = list(_OPTIONS.items())
        if "," in target:  # A list of IPv4 addresses. The first one is the name that a certificate must have.
            first_address = target.partition(",")[0]
            options.append(("grpc.default_authority", first_address))
            target = f"ipv4:{target}"
        uses_tls = self.address.startswith("tls://") or any(self._tls_files)
        if uses_tls:
            return self._grpc.secure_channel(target, self._tls_files.credentials(), options)
        return self._grpc.insecure_channel(target, options)

    def _make_stub(self, name: str) -> Any:
        # Opened on first use, because an asynchronous channel belongs to the loop that creates it.
        self._channel = self._channel or self._open()
        method = descriptor_pool.Default().FindMethodByName(f"netkiln.v1.{name}")
        request_arity = "stream" if method.client_streaming else "unary"
        response_arity = "stream" if method.server_streaming else "unary"
        make_callable = getattr(self._channel, f"{request_arity}_{response_arity}")
        return make_callable(
            f"/{method.containing_service.full_name}/{method.name}",
            request_serializer=GetMessageClass(method.input_type).SerializeToString,
            response_deserializer=GetMessageClass(method.output_type).FromString,
        )

    async def call(self, method: str, request: Any, timeout_s: float | None = None) -> Any:
        """Calls a method that has a single reply, and retries while the server is briefly unavailable.

        For a method that takes a stream, `request` is a function that returns a new iterator for each attempt.
        """
        start = time.monotonic()
        left_s = timeout_s
        while True:
            if timeout_s:
                left_s = timeout_s - (time.monotonic() - start)
            try:
                payload = request() if callable(request) else request
                reply = await self._result(self._stub(method)(payload, timeout=left_s, metadata=self._metadata))
                self._has_reached_server = True
                return reply
            except grpc.RpcError as error:
                await self._back_off_or_raise(error, start, may_retry=method not in _NOT_IDEMPOTENT)

    async def _back_off_or_raise(self, error: Any, start: float, may_retry: bool) -> None:
        """Sleeps before the next attempt of a call that began at `start`, or raises if there is to be none."""
        waited_s = time.monotonic() - start
        if not may_retry or not self._is_transient(error) or waited_s > RETRY_S:
            raise self._translate(error) from None
        await self.sleep(min(0.02 + waited_s / 2, 0.5))

    def _is_transient(self, error: Any) -> bool:
        """Whether the server seems to be restarting. One that this client has never connected to is not waited for."""
        is_closed = self._channel is None
        if is_closed or error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            return False
        failed_to_connect = re.search("failed to connect|all backends|resol", error.details() or "")
        return self._has_reached_server or not failed_to_connect

    async def stream(
        self, method: str, request: Any, timeout_s: float | None = None, yield_on_start: bool = False
    ) -> AsyncGenerator[Any]:
        """Yields the replies of a streaming method. The call is retried only if it fails before the first reply.

        With `yield_on_start`, it first yields None, as soon as the call has started, and never retries. That is for a
        call whose requests are a stream too, and have to flow before any reply is awaited.
        """
        start = time.monotonic()
        may_retry = not yield_on_start
        while True:
            call = self._stub(method)(request, timeout=timeout_s, metadata=self._metadata)
            try:
                if yield_on_start:
                    yield None
                while (reply := await self._next_reply(call)) is not grpc.aio.EOF:
                    may_retry = False
                    self._has_reached_server = True
                    yield reply
                return
            except grpc.RpcError as error:
                await self._back_off_or_raise(error, start, may_retry)
            finally:
                call.cancel()

    def _translate(self, error: Any) -> NetkilnError:
        trailers = dict(tuple(error.trailing_metadata() or ()))
        details = trailers.get(DETAILS_KEY, b"")
        # The server's own errors always have details. Without them, the error comes from gRPC's transport.
        if error.code() == grpc.StatusCode.UNAVAILABLE and not details:
            if re.search(r"SSL|TLS|[Cc]ertificate|[Hh]ostname", error.details() or ""):
                return Unavailable("BAD_TLS", f"TLS with {self.address} failed: {error.details()}")
            return Unavailable(
                "NO_SERVER",
                f"No netkiln server answers at {self.address}; start one with `netkiln up`, or set NETKILN_ADDRESS.",
            )
        return decode_error(error.code(), error.details() or error.code().name, details)

    async def close(self) -> None:
        if self._channel:
            channel = self._channel
            self._channel = None  # Cleared first, so that the calls which closing cancels are not retried.
            await self._result(channel.close())

    def request_queue(self) -> tuple[Callable[[Any], None], Any]:
        """Returns a function that queues a request, and the iterator to pass to `stream`. Queuing None ends it."""
        waiting: asyncio.Queue[Any] = asyncio.Queue()

        async def requests() -> AsyncGenerator[Any]:
            while (request := await waiting.get()) is not None:
                yield request

        return waiting.put_nowait, requests()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def run_blocking(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs a slow function, such as one that reads files, without stalling the event loop."""
        return await asyncio.to_thread(function, *arguments)

    async def _result(self, pending: Any) -> Any:
        return await pending

    async def _next_reply(self, call: Any) -> Any:
        return await call.read()


class BlockingChannel(Channel):
    """A channel on gRPC's synchronous API. It overrides each method that would otherwise suspend."""

    _grpc = grpc

    def request_queue(self) -> tuple[Callable[[Any], None], Any]:
        waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
        return waiting.put, iter(waiting.get, None)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run_blocking(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)

    async def _result(self, pending: Any) -> Any:
        return pending

    async def _next_reply(self, call: Any) -> Any:
        return next(call, grpc.aio.EOF)
