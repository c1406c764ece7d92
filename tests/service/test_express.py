"""The express transport on its own, with plain handlers: against grpcio's client, a raw HTTP/2 one, and noise."""

import asyncio
import gzip
import queue
import random
import socket
import threading
import time
from contextlib import contextmanager, suppress
from itertools import pairwise

import grpc
import ngh2
import pytest
import uvloop
from hypothesis import given
from hypothesis import strategies as st

from netkiln_core.system.settings import Settings
from netkiln_service.access import Access
from netkiln_service.transport.express import ExpressServer
from netkiln_service.transport.express.framing import PREFIX, Abort, Deframer
from tests.support.processes import until

# gRPC's status codes.
OK = 0
DEADLINE_EXCEEDED = 4
RESOURCE_EXHAUSTED = 8
UNIMPLEMENTED = 12
INTERNAL = 13


def framed(message, compress=False):
    message = gzip.compress(message) if compress else message
    return PREFIX.pack(compress, len(message)) + message


@given(st.lists(st.tuples(st.binary(max_size=40), st.booleans()), max_size=6), st.lists(st.integers(0, 400)))
def test_messages_survive_any_cutting(messages, cuts):
    wire = b"".join(framed(*message) for message in messages)
    deframer = Deframer(b"gzip", 100)
    ends = [0, *sorted(cuts), len(wire) + 400]
    found = [message for start, stop in pairwise(ends) for message in deframer.feed(wire[start:stop])]
    assert [deframer.decompress(*message) for message in found] == [message for message, _ in messages]
    assert deframer.held_bytes == 0


@given(
    st.lists(st.binary(max_size=12) | st.binary(max_size=8).map(lambda tail: b"\1\0\0\0\4" + tail)),
    st.sampled_from([b"identity", b"gzip", b"deflate"]),
)
def test_noise_is_framed_within_the_limit_or_refused(chunks, encoding):
    deframer = Deframer(encoding, 20)
    with suppress(Abort):
        for chunk in chunks:
            assert all(len(deframer.decompress(*message)) <= 20 for message in deframer.feed(chunk))
            assert deframer.held_bytes < 25


class Handlers:
    def __init__(self):
        self.sent = 0
        self.events = queue.Queue()

    async def Echo(self, request, context):
        if request == b"refuse":
            await context.abort(grpc.StatusCode.NOT_FOUND, " 100% é\nmissing ", (("why-bin", b"\0\1"),))
        if request == b"crash":
            raise RuntimeError("secret")
        return request

    async def Hang(self, requests, context):
        try:
            await asyncio.Event().wait()
        finally:
            self.events.put("cancelled")

    async def Flood(self, request, context):
        while True:
            self.sent += 1
            yield bytes(1 << 16)

    async def Chat(self, requests, context):
        async for request in requests:
            yield request

    async def Direct(self, request, context):
        raise AssertionError("The direct form should have been called.")

    Direct.direct = lambda message, call: call.succeed(message)


@contextmanager
def running(**settings):
    """A server with the service "T" on a thread, and a channel to it. At the end it must have leaked nothing."""
    listener = socket.create_server(("127.0.0.1", 0))
    handlers = Handlers()
    loop = uvloop.new_event_loop()
    server = ExpressServer(Settings(**settings), listener, None, Access({}))
    server.handlers = handlers
    server.port = listener.getsockname()[1]
    escaped = []  # Exceptions that reach the event loop.
    kinds = {
        "Echo": "unary_unary",
        "Direct": "unary_unary",
        "Hang": "stream_unary",
        "Flood": "unary_stream",
        "Chat": "stream_stream",
    }
    table = {name: getattr(grpc, f"{kind}_rpc_method_handler")(getattr(handlers, name)) for name, kind in kinds.items()}
    server.add_registered_method_handlers("T", table)
    loop.set_exception_handler(lambda _, context: escaped.append(context))
    loop.run_until_complete(server.start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{server.port}", [("grpc.max_receive_message_length", -1)]) as channel:
            yield server, channel
    finally:
        asyncio.run_coroutine_threadsafe(server.stop(0.1), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
    assert (escaped, server.buffered_bytes, server.connections) == ([], 0, set())


class Raw:
    """A bare HTTP/2 client, which can send what a gRPC library would not."""

    def __init__(self, server):
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=10)
        self.h2 = ngh2.Connection(ngh2.Role.CLIENT)
        self.h2.initiate_connection()

    def request(self, method, body, end=True, **more):
        headers = {
            ":method": "POST",
            ":scheme": "http",
            ":authority": "x",
            ":path": f"/T/{method}",
            "content-type": "application/grpc",
        }
        headers.update({name.replace("_", "-"): value for name, value in more.items()})
        id = self.h2.send_request([(name.encode(), value.encode()) for name, value in headers.items()])
        self.h2.send_data(id, body, end_stream=end)
        return id

    def events(self):
        while True:
            self.socket.sendall(self.h2.data_to_send())
            if not (data := self.socket.recv(1 << 16)):
                return
            self.h2.receive_data(data)
            yield from self.h2.events()

    def status(self, *arguments, **options):
        """Makes a request, and returns its gRPC status, or its HTTP status if that is an error."""
        id = self.request(*arguments, **options)
        for event in self.events():
            if hasattr(event, "headers") and event.stream_id == id:
                headers = dict(event.headers)
                if b"grpc-status" in headers:
                    return int(headers[b"grpc-status"])
                if headers[b":status"] != b"200":
                    return int(headers[b":status"])
        raise AssertionError("The connection closed without a status.")


def test_all_four_kinds_with_large_messages_and_statuses():
    with running() as (_, channel):
        large = random.Random(0).randbytes(20 << 20)
        for method in ("Echo", "Direct"):
            for message in (b"", b"a", large):
                assert channel.unary_unary(f"/T/{method}")(message) == message
        messages = [b"", large, *(bytes([n]) * 5000 for n in range(250))] * 2
        assert list(channel.stream_stream("/T/Chat")(iter(messages))) == messages
        assert list(channel.stream_stream("/T/Chat")(iter([]))) == []
        failure = channel.unary_unary("/T/Echo").future(b"refuse").exception()
        assert (failure.code().name, failure.details()) == ("NOT_FOUND", "100% é\nmissing")
        assert ("why-bin", b"\0\1") in failure.trailing_metadata()
        assert "secret" not in channel.unary_unary("/T/Echo").future(b"crash").exception().details()


def test_what_is_not_grpc_gets_the_right_status():
    with running() as (server, _):
        client = Raw(server)
        message = framed(b"hello")
        for method in ("Echo", "Direct"):
            assert client.status(method, message) == OK
            assert client.status(method, framed(b"hello", True), grpc_encoding="gzip") == OK
            assert client.status(method, message * 2) == client.status(method, b"") == UNIMPLEMENTED
            assert client.status(method, message, grpc_encoding="snappy") == UNIMPLEMENTED
            assert client.status(method, message[:-1]) == client.status(method, b"\1" + message[1:]) == INTERNAL
            assert client.status(method, b"\0\xff\xff\xff\xff", end=False) == RESOURCE_EXHAUSTED
            assert client.status(method, message, content_type="text/plain") == 415
        assert client.status("Nothing", message) == UNIMPLEMENTED
        assert client.status("Hang", message, grpc_timeout="50m") == DEADLINE_EXCEEDED
        assert server.handlers.events.get(timeout=5) == "cancelled"


def test_flow_control_holds_back_both_ways_and_starves_no_other_call():
    with running() as (server, channel):
        offered = iter(range(10_000))
        upload = channel.stream_unary("/T/Hang").future(bytes(1 << 16) for _ in offered)
        download = channel.unary_stream("/T/Flood")(b"")
        time.sleep(0.5)
        assert channel.unary_unary("/T/Echo")(b"through", timeout=5) == b"through"
        assert next(offered) < 200 and server.handlers.sent < 2000 and server.buffered_bytes < 4 << 20
        assert sum(len(next(download)) for _ in range(2500)) == 2500 << 16
        upload.cancel()
        download.cancel()
        assert server.handlers.events.get(timeout=5) == "cancelled"
        until(lambda: server.buffered_bytes == 0)


def test_the_byte_budget_refuses_large_messages_but_not_small_ones():
    with running(max_buffered_bytes=1 << 20) as (_, channel):
        assert channel.unary_unary("/T/Direct").future(bytes(2 << 20)).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert channel.unary_unary("/T/Direct")(bytes(1 << 19)) == bytes(1 << 19)


def test_thousands_of_cancellations_do_not_cost_the_connection():
    with running() as (server, _):
        client = Raw(server)
        for _ in range(3000):
            id = client.request("Hang", b"", end=False)
            client.socket.sendall(client.h2.data_to_send())
            client.h2.reset_stream(id)
        assert client.status("Echo", framed(b"")) == OK


def test_idle_connections_and_stalled_messages_are_ended():
    with running(connection_idle_s=0.3, max_streams=7) as (server, _):
        client = Raw(server)
        assert client.status("Direct", framed(b"half")[:-2], end=False) == DEADLINE_EXCEEDED
        assert client.h2.remote_settings[3] == 7
        assert any(isinstance(event, ngh2.GoAwayReceived) for event in client.events())
        until(lambda: not server.connections)


def test_connections_retire_without_failing_a_call_or_cutting_a_stream():
    with running(connection_age_s=0.2) as (server, channel):
        outbox = queue.Queue()
        seen = set()
        chat = channel.stream_stream("/T/Chat")(iter(outbox.get, None))
        while len(seen) < 5:
            outbox.put(channel.unary_unary("/T/Direct")(b"still here"))
            assert next(chat) == b"still here"
            seen |= server.connections.copy()
        outbox.put(None)
        assert list(chat) == []


@pytest.mark.parametrize("seed", range(3))
def test_garbled_connections_harm_nobody_else(seed):
    rng = random.Random(seed)
    with running() as (server, channel):
        for _ in range(300):
            client = Raw(server)
            for _ in range(rng.randrange(1, 5)):
                body = framed(rng.randbytes(rng.randrange(30)), rng.random() < 0.3) * rng.choice([1, 1, 2])
                method = rng.choice(["Echo", "Direct", "Chat", "Hang"])
                id = client.request(method, body, rng.random() < 0.8, grpc_encoding="gzip", grpc_timeout="1S")
            wire = bytearray(client.h2.data_to_send())
            if rng.random() < 0.3:
                client.h2.reset_stream(id)
                wire += client.h2.data_to_send()
            for _ in range(rng.randrange(4)):
                wire[rng.randrange(20, len(wire))] = rng.randrange(256)
            with client.socket, suppress(ConnectionError):
                client.socket.sendall(wire)
                client.socket.shutdown(socket.SHUT_WR)
                while client.socket.recv(1 << 16):
                    pass
        assert channel.unary_unary("/T/Direct")(b"fine") == b"fine"
