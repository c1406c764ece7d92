"""Two channels with one interface. The blocking one's coroutines never suspend, so they need no event loop."""

import asyncio
import os
import queue
import re
import time
import warnings
from collections.abc import AsyncGenerator, Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.message_factory import GetMessageClass

from netkiln.errors import InvalidInput, NetkilnError, NetkilnWarning, Unauthenticated, Unavailable, unreadable
from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln.protocol.status import DETAILS_KEY, decode_error
from netkiln.v1.warnings_pb2 import ResultWarning

T = TypeVar("T")

File = str | os.PathLike[str] | None
RETRY_S = 10
_NOT_REPEATABLE = ("Models.RollBack", "Keys.Create")
_OPTIONS = {
    "grpc.lb_policy_name": "round_robin",  # Over every address that the name has, as a headless Service's does.
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.keepalive_time_ms": 30_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.initial_reconnect_backoff_ms": 200,
    "grpc.max_reconnect_backoff_ms": 2000,
    "grpc.use_local_subchannel_pool": 1,  # Or a new client inherits another's failed connection and its back-off.
}


class Channel:
    """Methods are named like "Jobs.Get". Every failure is a NetkilnError."""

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
        given = {"CA": ca_file, "KEY": key_file, "CERT": cert_file}
        self._tls_files = [file or os.environ.get(f"NETKILN_{name}_FILE") for name, file in given.items()]
        key = (api_key or os.environ.get("NETKILN_API_KEY", "")).strip()
        if not re.fullmatch(r"[!-~]*", key):  # gRPC's own complaint would quote it.
            raise Unauthenticated("BAD_KEY", "The API key has characters that no key has.")
        self._metadata = (("authorization", f"Bearer {key}"),) if key else None
        self._reached = False
        self.manifests: dict[str, Any] = {}
        """By model name, to tell whether strings for it are paths or texts."""
        self._shown: set[tuple[str, str]] = set()
        self._channel: Any = None
        self._stub = cache(self._make_stub)

    def warn_once(self, subject: str, found: Iterable[ResultWarning]) -> None:
        """Warns once for each job or version and reason, so that a loop of predictions does not flood the log."""
        fresh = [warning for warning in found if (subject, warning.reason) not in self._shown]
        for warning in fresh:
            self._shown.add((subject, warning.reason))
            warnings.warn(f"{subject}: {warning.message}", NetkilnWarning, stacklevel=2)

    def _open(self) -> Any:
        target, options = self.address.removeprefix("tls://"), list(_OPTIONS.items())
        is_plain = target == self.address and not any(self._tls_files)
        if "," in target:
            target, options = f"ipv4:{target}", [*options, ("grpc.default_authority", target.partition(",")[0])]
        if is_plain:
            return self._grpc.insecure_channel(target, options)
        try:
            contents = [Path(file).read_bytes() if file else None for file in self._tls_files]
        except OSError as error:
            raise unreadable(error) from None
        if bool(contents[1]) != bool(contents[2]):
            raise InvalidInput("BAD_TLS", "A client certificate needs both NETKILN_CERT_FILE and NETKILN_KEY_FILE.")
        return self._grpc.secure_channel(target, grpc.ssl_channel_credentials(*contents), options)

    def _make_stub(self, name: str) -> Any:
        # Opened on first use, because an asynchronous channel belongs to the loop that creates it.
        self._channel = self._channel or self._open()
        method = descriptor_pool.Default().FindMethodByName(f"netkiln.v1.{name}")
        kind = "_".join("stream" if many else "unary" for many in (method.client_streaming, method.server_streaming))
        return getattr(self._channel, kind)(
            f"/{method.containing_service.full_name}/{method.name}",
            request_serializer=GetMessageClass(method.input_type).SerializeToString,
            response_deserializer=GetMessageClass(method.output_type).FromString,
        )

    async def call(self, method: str, request: Any, timeout_s: float | None = None) -> Any:
        """For a method that takes a stream, `request` is a function that starts it anew."""
        start = time.monotonic()
        while True:
            left_s = timeout_s and timeout_s - (time.monotonic() - start)
            try:
                pending = self._stub(method)(
                    request() if callable(request) else request, timeout=left_s, metadata=self._metadata
                )
                reply, self._reached = await self._reply(pending), True
                return reply
            except grpc.RpcError as error:
                await self._back_off_or_raise(error, start, method not in _NOT_REPEATABLE)

    async def _back_off_or_raise(self, error: Any, start: float, repeatable: bool) -> None:
        """A server that is being replaced costs a moment. One that was never there is reported at once."""
        passing = error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED) and self._channel
        was_there = self._reached or not re.search("failed to connect|all backends|resol", error.details() or "")
        if not (repeatable and passing and was_there) or (waited_s := time.monotonic() - start) > RETRY_S:
            raise self._translate(error) from None
        await self.sleep(min(0.02 + waited_s / 2, 0.5))

    async def stream(
        self, method: str, request: Any, timeout_s: float | None = None, yield_on_start: bool = False
    ) -> AsyncGenerator[Any]:
        """With `yield_on_start`, the first item is None, and comes as soon as the call has started."""
        start, repeatable = time.monotonic(), not yield_on_start
        while True:
            call = self._stub(method)(request, timeout=timeout_s, metadata=self._metadata)
            try:
                if yield_on_start:
                    yield None
                while (reply := await self._next(call)) is not grpc.aio.EOF:
                    repeatable, self._reached = False, True
                    yield reply
                return
            except grpc.RpcError as error:
                await self._back_off_or_raise(error, start, repeatable)
            finally:
                call.cancel()

    def _translate(self, error: Any) -> NetkilnError:
        details = dict(tuple(error.trailing_metadata() or ())).get(DETAILS_KEY, b"")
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
            channel, self._channel = self._channel, None
            await self._reply(channel.close())

    def request_queue(self) -> tuple[Callable[[Any], None], Any]:
        """A call that sends a request, or None for the end; and the requests, for `stream`."""
        waiting: asyncio.Queue[Any] = asyncio.Queue()

        async def requests() -> AsyncGenerator[Any]:
            while (request := await waiting.get()) is not None:
                yield request

        return waiting.put_nowait, requests()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def run_blocking(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs something that takes a while, such as reading files."""
        return await asyncio.to_thread(function, *arguments)

    async def _reply(self, pending: Any) -> Any:
        return await pending

    async def _next(self, call: Any) -> Any:
        return await call.read()


class BlockingChannel(Channel):
    _grpc = grpc

    def request_queue(self) -> tuple[Callable[[Any], None], Any]:
        waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
        return waiting.put, iter(waiting.get, None)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run_blocking(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)

    async def _reply(self, pending: Any) -> Any:
        return pending

    async def _next(self, call: Any) -> Any:
        return next(call, grpc.aio.EOF)
