"""One HTTP/2 connection. This is the only module that imports ngh2."""

import asyncio
import random
import socket
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

import ngh2
from grpc import StatusCode
from ngh2 import DataReceived, RequestReceived, StreamClosed

from netkiln.errors import NetkilnError
from netkiln_service.transport.express.call import Call
from netkiln_service.transport.express.framing import ENCODINGS, PREFIX, Abort, Headers, timeout_s

if TYPE_CHECKING:
    from netkiln_service.transport.express.server import ExpressServer

HANDSHAKE_S = 10
STREAM_WINDOW_BYTES = 1 << 20
WRITE_BYTES = 1 << 18
# The default allows so few resets that a busy client which merely cancels or times out loses its connection.
_CONFIGURATION = ngh2.Configuration(auto_window_update=False, stream_reset_rate_limit=(100_000, 10_000))
_MAX_STREAMS, _STREAM_WINDOW, _MAX_FRAME, _EXTENSIBLE_PRIORITIES = 3, 4, 5, 9
_RESPONSE: Headers = [(b":status", b"200"), (b"content-type", b"application/grpc")]
_ACCEPTED: Headers = [(b"grpc-accept-encoding", b",".join(ENCODINGS))]


class Connection(asyncio.Protocol):
    def __init__(self, server: "ExpressServer") -> None:
        self.server = server
        self.blocked: set[Call] = set()
        """Calls that wait for their output to leave."""
        self._calls: dict[int, Call] = {}
        self._h2 = ngh2.Connection(ngh2.Role.SERVER, _CONFIGURATION)
        self._loop = asyncio.get_running_loop()
        self._flush_due = self._paused = self._closed = self._greeted = self._used = False
        self._unsent_bytes = 0
        self._opened = self._last_used = self._last_drained = monotonic()
        # Spread, so that clients which connected together do not all reconnect together.
        self._retire_at = self._opened + server.settings.connection_age_s * random.uniform(0.9, 1.1)
        self._notified_at: float | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        with suppress(OSError):
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.server.connections.add(self)
        streams = {_MAX_STREAMS: self.server.settings.max_streams, _STREAM_WINDOW: STREAM_WINDOW_BYTES}
        self._h2.initiate_connection({**streams, _MAX_FRAME: WRITE_BYTES, _EXTENSIBLE_PRIORITIES: 1})
        # Streams' windows are the limit. A small shared one would let a stalled upload starve the other calls.
        self._h2.set_local_window_size(2**31 - 1)
        self._flush()

    def connection_lost(self, error: Exception | None) -> None:
        self._closed = True
        self.server.connections.discard(self)
        self.server.buffered_bytes -= self._unsent_bytes
        self._unsent_bytes = 0
        while self._calls:
            self._calls.popitem()[1].drop()
        self.blocked.clear()

    def data_received(self, data: bytes) -> None:
        try:
            self._h2.receive_data(data)
        except ngh2.NGH2Error:
            self.abort()
            return
        self._handle_events()
        self._flush_soon()

    def pause_writing(self) -> None:
        self._paused, self._last_drained = True, monotonic()
        self._transport.pause_reading()  # A peer that does not read may not ask for more.

    def resume_writing(self) -> None:
        self._paused = False
        self._transport.resume_reading()
        self._flush_soon()

    def _handle_events(self) -> None:
        calls, acknowledge = self._calls, self._h2.acknowledge_received_data
        event: Any
        for event in self._h2.events():
            kind = type(event)
            if kind is DataReceived:
                call, data = calls.get(id := event.stream_id), event.data
                if call is None or call.ended:
                    self.acknowledge(id, len(data))
                elif (  # The usual prediction: one whole message in one frame.
                    event.end_stream
                    and call.method.direct
                    and not call.held_bytes
                    and data[:5] == PREFIX.pack(0, (len(data) - 5) & 0xFFFFFFFF)
                ):
                    try:  # noqa: SIM105
                        acknowledge(len(data), id)
                    except (ngh2.NGH2Error, ValueError):
                        pass
                    call.begin(data[5:])
                else:
                    call.receive(data, event.end_stream)
            elif kind is RequestReceived:
                self._open(event)
            elif kind is StreamClosed:
                if (call := calls.pop(event.stream_id, None)) and not call.ended:
                    call.drop()
            else:
                self._handle_rare(event)

    def _open(self, event: RequestReceived) -> None:
        headers = dict(event.headers)
        method = self.server.methods.get(headers.get(b":path", b""))
        self._calls[event.stream_id] = call = Call(self, event.stream_id, method, headers)  # type: ignore[arg-type]
        self._used = True
        if b"grpc-timeout" in headers:
            call.deadline = monotonic() + timeout_s(headers[b"grpc-timeout"])
        if b"grpc-encoding" in headers:
            call.encoding = headers[b"grpc-encoding"]
        if headers[b":method"] != b"POST" or not headers.get(b"content-type", b"").startswith(b"application/grpc"):
            call.drop()
            with suppress(ngh2.NGH2Error):
                self._h2.send_response(call.id, [(b":status", b"415")], end_stream=True)
        elif method is None:
            call.end(Abort(StatusCode.UNIMPLEMENTED, "There is no such method.").trailers)
        elif call.encoding not in ENCODINGS:
            call.end(Abort(StatusCode.UNIMPLEMENTED, "That compression is not supported.").trailers + _ACCEPTED)
        elif self._unsent_bytes and self._unsent_bytes > self.server.settings.max_buffered_bytes // 4:
            call.end(Abort(StatusCode.RESOURCE_EXHAUSTED, "This connection has too many unread replies.").trailers)
        else:
            try:
                self.server.access.check(method.needs, headers.get(b"authorization", b""))
            except NetkilnError as refusal:
                call.fail(refusal)
                return
            if event.end_stream or (not method.direct and method.handler.request_streaming):
                call.receive(b"", event.end_stream)

    def _handle_rare(self, event: ngh2.Event) -> None:
        if isinstance(event, ngh2.SettingsReceived):
            self._greeted = True
        elif isinstance(event, ngh2.TrailersReceived) and (call := self._calls.get(event.stream_id)) and not call.ended:
            call.receive(b"", True)
        elif isinstance(event, ngh2.PingAcknowledged):
            self._take_no_more_calls()
        elif isinstance(event, ngh2.ConnectionClosed):
            self._closed = True
            self._transport.close()

    def send(self, call: Call, data: bytes, trailers: Headers | None) -> None:
        h2, id = self._h2, call.id
        try:
            if call.started or data:
                if not call.started:
                    call.started = True
                    h2.send_response(id, _RESPONSE)
                if trailers is None or len(data) > 1 << 14:  # Or a small reply would wait behind all of this one.
                    h2.set_stream_priority(id, ngh2.Priority(urgency=4, incremental=True), ignore_client_signal=True)
                if data:
                    h2.send_data(id, data)
                if trailers:
                    h2.send_trailers(id, trailers)
            else:
                h2.send_response(id, _RESPONSE + (trailers or []), end_stream=True)
        except ngh2.NGH2Error:  # The peer has reset the stream, and the event that says so is still to be handled.
            call.drop()
        if not self._flush_due:
            self._flush_soon()

    def acknowledge(self, id: int, size_bytes: int) -> None:
        if size_bytes:
            with suppress(ngh2.NGH2Error, ValueError):  # A closed stream's bytes are already given back.
                self._h2.acknowledge_received_data(size_bytes, id)
            self._flush_soon()

    def unsent_bytes(self, id: int) -> int:
        return 0 if self._closed else self._h2.queued_body_size(id)

    def _flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        if self._closed or self._transport.is_closing():
            return
        try:
            data = b"" if self._paused else self._h2.data_to_send(WRITE_BYTES)
        except ngh2.NGH2Error:
            self.abort()
            return
        if data:
            self._transport.write(data)
            if len(data) == WRITE_BYTES:
                self._flush_soon()
        self._handle_events()  # Sending closes streams.
        unsent_bytes = 0 if self._closed else self._h2.queued_body_size()
        if unsent_bytes or self._unsent_bytes:
            if unsent_bytes < self._unsent_bytes or not self._unsent_bytes:
                self._last_drained = monotonic()
            self.server.buffered_bytes += unsent_bytes - self._unsent_bytes
            self._unsent_bytes = unsent_bytes
        while self.blocked:
            self.blocked.pop().wake()

    def check_timeouts(self, now: float) -> None:
        """Deadlines and time limits are swept, since a timer for each call would cost as much as the call."""
        idle_s = self.server.settings.connection_idle_s
        if self._used or self._calls:
            self._used, self._last_used = False, now
        for call in [call for call in self._calls.values() if call.deadline < now or call.last_data + idle_s < now]:
            call.end(Abort(StatusCode.DEADLINE_EXCEEDED, "The deadline has passed.").trailers)
            if not (self._flush_due or self._paused or self.unsent_bytes(call.id)):
                self._reset(call)
        stuck = (self._unsent_bytes or self._paused) and now > self._last_drained + idle_s
        if stuck or (not self._greeted and now > self._opened + HANDSHAKE_S):
            self.abort()
        elif self._notified_at and now > self._notified_at + 1:  # The peer has not answered the ping.
            self._take_no_more_calls()
        elif now > min(self._retire_at, self._last_used + idle_s):
            self.retire()

    def _reset(self, call: Call) -> None:
        """For a call that has had its status, but whose client goes on holding the stream open."""
        with suppress(ngh2.NGH2Error):
            self._h2.reset_stream(call.id, 0)
        self._flush_soon()

    def retire(self) -> None:
        """Asks the client to go elsewhere. Calls that it sent before it heard, which the ping bounds, are served."""
        if self._notified_at is None:
            self._notified_at = monotonic()
            with suppress(ngh2.NGH2Error):
                self._h2.send_shutdown_notice()
                self._flush()  # Or the ping would overtake the notice.
                self._h2.ping()
            self._flush_soon()

    def _take_no_more_calls(self) -> None:
        if self._notified_at:
            self._notified_at = 0
            with suppress(ngh2.NGH2Error):
                self._h2.send_goaway()
            self._flush_soon()

    def abort(self) -> None:
        self._closed = True
        self._transport.abort()
