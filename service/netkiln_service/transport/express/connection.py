"""One HTTP/2 connection. This is the only module that imports ngh2."""

import asyncio
import socket
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

import ngh2
from grpc import StatusCode
from ngh2 import DataReceived, RequestReceived, StreamClosed

from netkiln.errors import NetkilnError
from netkiln_service.listening import HANDSHAKE_S, WRITE_AHEAD_BYTES, connection_lifetime_s
from netkiln_service.transport.express.call import Call
from netkiln_service.transport.express.framing import ENCODINGS, PREFIX, Abort, Headers, timeout_s

if TYPE_CHECKING:
    from netkiln_service.transport.express.server import ExpressServer

PING_TIMEOUT_S = 1
STREAM_WINDOW_BYTES = 1 << 20
WRITE_BYTES = 1 << 18  # The most that one write to the socket holds.
LARGE_REPLY_BYTES = 1 << 14
# The default allows so few resets that a busy client which merely cancels or times out loses its connection.
_CONFIGURATION = ngh2.Configuration(auto_window_update=False, stream_reset_rate_limit=(100_000, 10_000))
# The identifiers of HTTP/2's settings.
_MAX_CONCURRENT_STREAMS = 3
_INITIAL_WINDOW_SIZE = 4
_MAX_FRAME_SIZE = 5
_NO_RFC7540_PRIORITIES = 9
_RESPONSE_HEADERS: Headers = [(b":status", b"200"), (b"content-type", b"application/grpc")]
_ACCEPT_ENCODING: Headers = [(b"grpc-accept-encoding", b",".join(ENCODINGS))]


class Connection(asyncio.Protocol):
    def __init__(self, server: "ExpressServer") -> None:
        self.server = server
        self.blocked: set[Call] = set()
        """Calls whose handlers wait for their output to be sent."""
        self._calls: dict[int, Call] = {}  # By stream id.
        self._h2 = ngh2.Connection(ngh2.Role.SERVER, _CONFIGURATION)
        self._loop = asyncio.get_running_loop()
        self._flush_scheduled = False
        self._writing_paused = False
        self._closed = False
        self._handshake_done = False
        self._used_since_check = False
        self._unsent_bytes = 0
        now = monotonic()
        self._opened_at = now
        self._last_used_at = now
        self._last_write_progress_at = now
        self._expires_at = now + connection_lifetime_s(server.settings)
        self._is_shutting_down = False
        self._shutdown_ping_sent_at: float | None = None  # Set only while the final GOAWAY waits for that ping.

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        with suppress(OSError):
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.server.connections.add(self)
        self._h2.initiate_connection(
            {
                _MAX_CONCURRENT_STREAMS: self.server.settings.max_streams,
                _INITIAL_WINDOW_SIZE: STREAM_WINDOW_BYTES,
                _MAX_FRAME_SIZE: WRITE_BYTES,
                _NO_RFC7540_PRIORITIES: 1,  # Selects the priorities of RFC 9218, which `send` uses.
            }
        )
        # Flow control is left to each stream's window. If the connection's window were small too, one stalled upload
        # could fill it and starve the other calls.
        self._h2.set_local_window_size(2**31 - 1)
        self._flush()

    def connection_lost(self, error: Exception | None) -> None:
        self._closed = True
        self.server.connections.discard(self)
        self.server.buffers.used_bytes -= self._unsent_bytes
        self._unsent_bytes = 0
        while self._calls:
            _, call = self._calls.popitem()
            call.drop()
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
        self._writing_paused = True
        self._last_write_progress_at = monotonic()
        self._transport.pause_reading()  # A client that does not read its replies gets no more requests accepted.

    def resume_writing(self) -> None:
        self._writing_paused = False
        self._transport.resume_reading()
        self._flush_soon()

    def _handle_events(self) -> None:
        """This runs several times for every prediction, so the common case is written inline."""
        calls = self._calls
        acknowledge = self._h2.acknowledge_received_data
        event: Any
        for event in self._h2.events():
            event_type = type(event)
            if event_type is DataReceived:
                stream_id = event.stream_id
                data = event.data
                call = calls.get(stream_id)
                if call is None or call.ended:
                    self.acknowledge(stream_id, len(data))
                elif (
                    # The usual prediction needs no deframer: its only frame is exactly one uncompressed message.
                    # The mask keeps `pack` from raising for a frame that is shorter than the five-byte prefix.
                    event.end_stream
                    and call.method.direct
                    and not call.held_bytes
                    and data[:5] == PREFIX.pack(0, (len(data) - 5) & 0xFFFFFFFF)
                ):
                    try:  # noqa: SIM105  # contextlib.suppress is slower.
                        acknowledge(len(data), stream_id)
                    except (ngh2.NGH2Error, ValueError):
                        pass
                    call.begin(data[5:])
                else:
                    call.receive(data, event.end_stream)
            elif event_type is RequestReceived:
                self._open_call(event)
            elif event_type is StreamClosed:
                call = calls.pop(event.stream_id, None)
                if call and not call.ended:
                    call.drop()
            else:
                self._handle_rare_event(event)

    def _open_call(self, event: RequestReceived) -> None:
        """Checks a new request's headers and its API key."""
        headers = dict(event.headers)
        method = self.server.methods.get(headers.get(b":path", b""))
        # A call to an unknown method is ended below, before anything reads its `method`.
        call = Call(self, event.stream_id, method, headers)  # type: ignore[arg-type]
        self._calls[event.stream_id] = call
        self._used_since_check = True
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
            call.end(Abort(StatusCode.UNIMPLEMENTED, "That compression is not supported.").trailers + _ACCEPT_ENCODING)
        elif self._unsent_bytes and self._unsent_bytes > self.server.buffers.max_bytes // 2:
            call.end(Abort(StatusCode.RESOURCE_EXHAUSTED, "This connection has too many unread replies.").trailers)
        else:
            try:
                self.server.access.check(method.accepted_scopes, headers.get(b"authorization", b""))
            except NetkilnError as error:
                call.fail(error)
                return
            # No data will come if the stream has ended, and a streaming handler starts without waiting for any.
            if event.end_stream or (not method.direct and method.handler.request_streaming):
                call.receive(b"", event.end_stream)

    def _handle_rare_event(self, event: ngh2.Event) -> None:
        if isinstance(event, ngh2.SettingsReceived):
            self._handshake_done = True
        elif isinstance(event, ngh2.TrailersReceived):
            call = self._calls.get(event.stream_id)
            if call and not call.ended:
                call.receive(b"", last=True)
        elif isinstance(event, ngh2.PingAcknowledged):
            self._send_final_goaway()
        elif isinstance(event, ngh2.ConnectionClosed):
            self._closed = True
            self._transport.close()

    def send(self, call: Call, data: bytes, trailers: Headers | None) -> None:
        """Queues a call's framed `data`, and with `trailers` ends its stream."""
        h2 = self._h2
        stream_id = call.id
        try:
            if call.headers_sent or data:
                if not call.headers_sent:
                    call.headers_sent = True
                    h2.send_response(stream_id, _RESPONSE_HEADERS)
                if trailers is None or len(data) > LARGE_REPLY_BYTES:
                    # Streams and large replies get a lower priority, so that small replies do not wait behind them.
                    priority = ngh2.Priority(urgency=4, incremental=True)
                    h2.set_stream_priority(stream_id, priority, ignore_client_signal=True)
                if data:
                    h2.send_data(stream_id, data)
                if trailers:
                    h2.send_trailers(stream_id, trailers)
            else:  # gRPC's "trailers-only" response, for a status without any message.
                h2.send_response(stream_id, _RESPONSE_HEADERS + (trailers or []), end_stream=True)
        except ngh2.NGH2Error:  # The peer has reset the stream, and the event that says so is still to be handled.
            call.drop()
        if not self._flush_scheduled:
            self._flush_soon()

    def acknowledge(self, id: int, size_bytes: int) -> None:
        """Gives received bytes back to the stream's flow-control window, so that the client may send more."""
        if size_bytes:
            with suppress(ngh2.NGH2Error, ValueError):  # A closed stream's bytes are already given back.
                self._h2.acknowledge_received_data(size_bytes, id)
            self._flush_soon()

    def unsent_bytes(self, id: int) -> int:
        return 0 if self._closed else self._h2.queued_body_size(id)

    def _flush_soon(self) -> None:
        """Defers writing to the event loop's next iteration, so that the replies of a whole batch share one write."""
        if not self._flush_scheduled:
            self._flush_scheduled = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_scheduled = False
        if self._closed or self._transport.is_closing():
            return
        try:
            data = b"" if self._writing_paused else self._h2.data_to_send(WRITE_BYTES)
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
            self._record_backlog(unsent_bytes)
        if self.blocked:
            self._wake_calls_with_room()

    def _wake_calls_with_room(self) -> None:
        for call in list(self.blocked):
            if call.ended or self.unsent_bytes(call.id) <= WRITE_AHEAD_BYTES:
                self.blocked.discard(call)
                call.wake()

    def _record_backlog(self, unsent_bytes: int) -> None:
        is_new = self._unsent_bytes == 0
        has_shrunk = unsent_bytes < self._unsent_bytes
        if is_new or has_shrunk:
            self._last_write_progress_at = monotonic()
        self.server.buffers.used_bytes += unsent_bytes - self._unsent_bytes
        self._unsent_bytes = unsent_bytes

    def check_timeouts(self, now: float) -> None:
        """The server calls this periodically, since a timer for each call would cost as much as the call itself."""
        idle_s = self.server.settings.connection_idle_s
        if self._used_since_check or self._calls:
            self._used_since_check = False
            self._last_used_at = now
        self._end_overdue_calls(now, idle_s)
        has_backlog = self._unsent_bytes > 0 or self._writing_paused
        client_stopped_reading = has_backlog and now > self._last_write_progress_at + idle_s
        handshake_timed_out = not self._handshake_done and now > self._opened_at + HANDSHAKE_S
        if client_stopped_reading or handshake_timed_out:
            self.abort()
        elif self._shutdown_ping_sent_at is not None and now > self._shutdown_ping_sent_at + PING_TIMEOUT_S:
            self._send_final_goaway()
        elif now > self._expires_at or now > self._last_used_at + idle_s:
            self.close_gracefully()

    def _end_overdue_calls(self, now: float, idle_s: float) -> None:
        """Ends calls that are past their deadline, or whose client has stalled in the middle of a message."""
        overdue = [call for call in self._calls.values() if call.deadline < now or call.last_data_time + idle_s < now]
        for call in overdue:
            call.end(Abort(StatusCode.DEADLINE_EXCEEDED, "The deadline has passed.").trailers)
            status_was_sent = not (self._flush_scheduled or self._writing_paused or self.unsent_bytes(call.id))
            if status_was_sent:
                self._reset_stream(call)

    def _reset_stream(self, call: Call) -> None:
        """Closes the stream of a call that has been sent its status, but whose client still holds it open."""
        with suppress(ngh2.NGH2Error):
            self._h2.reset_stream(call.id, 0)
        self._flush_soon()

    def close_gracefully(self) -> None:
        """Starts HTTP/2's two-step shutdown, which fails no call.

        A first GOAWAY tells the client to open no more streams, and a ping follows it. When the ping is acknowledged,
        every call that the client sent before the notice has arrived, and the final GOAWAY can be sent.
        """
        if self._is_shutting_down:
            return
        self._is_shutting_down = True
        self._shutdown_ping_sent_at = monotonic()
        with suppress(ngh2.NGH2Error):
            self._h2.send_shutdown_notice()
            self._flush()  # libnghttp2 would otherwise send the ping before the notice.
            self._h2.ping()
        self._flush_soon()

    def _send_final_goaway(self) -> None:
        if self._shutdown_ping_sent_at is not None:
            self._shutdown_ping_sent_at = None
            with suppress(ngh2.NGH2Error):
                self._h2.send_goaway()
            self._flush_soon()

    def abort(self) -> None:
        self._closed = True
        self._transport.abort()
