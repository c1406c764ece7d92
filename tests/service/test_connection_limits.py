"""The limits on buffered bytes, idle time and age, on the HTTP port and shared with the gRPC port."""

import gzip
import http.client
import json
import socket
import ssl
from contextlib import closing

import grpc
import numpy as np
import pytest
import trustme

from netkiln_core.system.settings import Settings
from netkiln_service import buffers
from netkiln_service.transport.express.framing import PREFIX
from tests.service.test_express import Raw
from tests.support.graphs import adder, infer_request, install
from tests.support.in_process import InProcessServer
from tests.support.processes import Server, until

MIB = 1 << 20
INFER = "/v2/models/m/infer"
GRPC_INFER = "/inference.GRPCInferenceService/ModelInfer"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A server with the model "m", and 4 MiB of buffers."""
    home = tmp_path_factory.mktemp("home")
    with Server(home, "serve", max_buffered_bytes=4 * MIB) as server, server.client() as kiln:
        install(kiln, home, "m", adder(1))
        server.port = int(server.settings["port"])
        yield server


def body(size_bytes=0):
    """A request whose reply is as large as itself, since the id is echoed."""
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [0, 1, 2, 3]}
    return json.dumps({"id": "i" * size_bytes, "inputs": [tensor]}).encode()


def connect(server, context=None):
    if context:
        return closing(http.client.HTTPSConnection(server.http_address, timeout=30, context=context))
    return closing(http.client.HTTPConnection(server.http_address, timeout=30))


def post(server, content, headers=None, context=None):
    with connect(server, context) as connection:
        connection.request("POST", INFER, content, headers or {})
        reply = connection.getresponse()
        return reply.status, json.load(reply)


def grpc_code(server, size_bytes, **options):
    request = infer_request("m", np.ones((1, 4)), id="i" * size_bytes).SerializeToString()
    with grpc.insecure_channel(server.address, [("grpc.max_receive_message_length", -1)]) as channel:
        return channel.unary_unary(GRPC_INFER).future(request, **options).code().name


def send_half(connection, path, size_bytes):
    connection.request("POST", path, bytes(size_bytes), {"Content-Length": 2 * size_bytes})


def test_a_half_sent_request_on_either_port_leaves_less_room_on_the_other(served):
    def hold_over_http():
        connection = http.client.HTTPConnection(served.http_address)
        send_half(connection, INFER, 3 * MIB)
        return connection

    def hold_over_grpc():
        client = Raw(served)
        client.request("", PREFIX.pack(0, 6 * MIB) + bytes(3 * MIB), end=False, **{":path": GRPC_INFER})
        events = client.events()
        while client.h2.queued_body_size():
            next(events)
            client.socket.sendall(client.h2.data_to_send())
        return client.socket

    def ever(refuses, hold):
        """Whichever of the two requests passes the limit is refused, so the held one may have to be sent again."""
        with closing(hold()):
            is_refused = refuses()
            assert post(served, body())[0] == 200 and grpc_code(served, 0) == "OK"
        until(lambda: post(served, body(3 * MIB))[0] == 200)
        return is_refused

    until(lambda: ever(lambda: grpc_code(served, 2 * MIB) == "RESOURCE_EXHAUSTED", hold_over_http))
    until(lambda: ever(lambda: post(served, body(2 * MIB))[0] == 429, hold_over_grpc))


def test_a_compressed_request_counts_at_its_full_size(served):
    gzipped = {"Content-Encoding": "gzip"}
    status, document = post(served, gzip.compress(body(MIB)), gzipped)
    assert (status, document["id"], document["outputs"][0]["data"]) == (200, "i" * MIB, [1, 2, 3, 4])
    status, document = post(served, gzip.compress(body(8 * MIB)), gzipped)
    assert (status, document["reason"]) == (429, "OVERLOADED") and "NETKILN_MAX_BUFFERED_BYTES" in document["error"]
    assert grpc_code(served, MIB, compression=grpc.Compression.Gzip) == "OK"
    assert grpc_code(served, 8 * MIB, compression=grpc.Compression.Gzip) == "RESOURCE_EXHAUSTED"


def test_no_body_may_expand_beyond_the_largest_message(served):
    with InProcessServer(served.home, max_buffered_bytes=100 * MIB) as server:
        assert post(server, gzip.compress(bytes(MIB)) * 65, {"Content-Encoding": "gzip"})[0] == 413
        assert server.api.buffers.used_bytes == 0


def test_idle_connections_and_stalled_requests_are_ended(tmp_path):
    with (
        InProcessServer(tmp_path, connection_idle_s=0.5) as server,
        socket.create_connection(server.http_port, 30) as silent,
        socket.create_connection(server.http_port, 30) as half_headers,
        connect(server) as half_body,
        connect(server) as half_upload,
    ):
        half_headers.sendall(b"GET /v2 HTTP/1.1\r\nHo")
        send_half(half_body, INFER, MIB)
        send_half(half_upload, "/netkiln.v1.Datasets/Upload", MIB)
        assert silent.recv(1) == half_headers.recv(1) == b""
        assert half_body.getresponse().status == half_upload.getresponse().status == 408
        assert server.api.buffers.used_bytes == 0


@pytest.mark.parametrize("tls", [False, True])
def test_an_unread_reply_counts_until_its_connection_is_ended(served, tmp_path, tls):
    context, settings = None, {}
    if tls:
        authority, context = trustme.CA(), ssl.create_default_context()
        authority.configure_trust(context)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
        settings = {"tls_cert": tmp_path / "tls.pem", "tls_key": tmp_path / "tls.pem"}
    with InProcessServer(served.home, connection_idle_s=1, **settings) as server, connect(server, context) as unread:
        assert post(server, body(MIB), context=context)[1]["id"] == "i" * MIB
        unread.request("POST", INFER, body(16 * MIB))
        reply = unread.getresponse()
        assert server.api.buffers.used_bytes > 16 * MIB
        until(lambda: server.api.buffers.used_bytes == 0)
        with pytest.raises((http.client.IncompleteRead, OSError)), closing(reply):
            reply.read()


def test_an_old_connection_ends_after_a_reply(tmp_path):
    with InProcessServer(tmp_path, connection_age_s=0.2) as server, connect(server) as connection:

        def is_asked_to_close():
            connection.request("GET", "/v2/health/live")
            reply = connection.getresponse()
            assert json.load(reply) == {"live": True}
            return reply.will_close

        until(is_asked_to_close)


@pytest.mark.parametrize(
    ("memory_mib", "processes", "expected_mib"), [(1024, 1, 128), (4096, 2, 256), (256, 1, 80), (65536, 1, 1024)]
)
def test_the_default_budget_scales_to_the_container(monkeypatch, memory_mib, processes, expected_mib):
    monkeypatch.setattr(buffers, "memory_bytes", lambda: memory_mib * MIB)
    assert buffers.BufferBudget(Settings(processes=processes)).max_bytes == expected_mib * MIB
