"""Keys, mutual TLS, logs and traces."""

import http.client
import json
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat
from unittest.mock import MagicMock

import grpc
import numpy as np
import pytest
import trustme
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import netkiln
from netkiln.v1 import datasets_pb2, inference_pb2, jobs_pb2, keys_pb2, models_pb2, predictions_pb2
from netkiln_core.system.logs import without_secrets
from netkiln_service.web.app import web_app
from tests.support.checks import refused
from tests.support.graphs import adder, install
from tests.support.processes import Server, run_cli, until
from tests.support.samples import QUICK, digits

ADMIN = "an-admin-key-of-some-length"
FILES = datasets_pb2, inference_pb2, jobs_pb2, keys_pb2, models_pb2, predictions_pb2, health_pb2, reflection_pb2
TRANSPORTS = pytest.mark.parametrize("transport", ["express", "grpcio"])
ROW = np.ones((1, 4), np.float32)


def http_status(server, path, method="GET", key=None, context=None):
    if context:
        connection = http.client.HTTPSConnection(server.http_address, context=context)
    else:
        connection = http.client.HTTPConnection(server.http_address)
    connection.request(method, path, headers={"Authorization": f"Bearer {key}"} if key else {})
    status = connection.getresponse().status
    connection.close()
    return status


def all_grpc_paths():
    paths = []
    for file in FILES:
        for service in file.DESCRIPTOR.services_by_name.values():
            name = service.full_name.replace(inference_pb2.DESCRIPTOR.package, "inference")
            paths += [f"/{name}/{method.name}" for method in service.methods]
    return paths


def all_http_routes():
    """Each route's HTTP method and a path for it. Every variable is "live", which the health route accepts too."""
    store = MagicMock(**{"settings.host": "127.0.0.1"})
    routes = set()
    for route in web_app(store, MagicMock()).router.routes():
        template = route.resource.canonical.replace("{slash}", "")
        routes.add((route.method, re.sub(r"\{\w+\}", "live", template)))
    return routes


@TRANSPORTS
def test_nothing_but_health_and_static_files_is_open(tmp_path, transport):
    paths = all_grpc_paths()
    routes = all_http_routes()
    with (
        Server(tmp_path, "serve", transport=transport, bootstrap_key=ADMIN) as server,
        grpc.insecure_channel(server.address) as channel,
    ):

        def code(path, key):
            metadata = [("authorization", f"Bearer {key}")] if key else []
            call = channel.stream_stream(path)(iter([b""]), timeout=5, metadata=metadata)
            try:
                next(call, None)
                return "OK"
            except grpc.RpcError as error:
                return error.code().name
            finally:
                call.cancel()

        with netkiln.Client(server.address, api_key=ADMIN) as kiln:
            watcher = kiln.create_key("watcher", "metrics").secret
        for key in (None, "wrong"):
            opened = {path.rpartition(".")[2] for path in paths if code(path, key) != "UNAUTHENTICATED"}
            assert {one for one in opened if not one.startswith("Health/")} == {
                "GRPCInferenceService/ServerLive",
                "GRPCInferenceService/ServerReady",
            }
            opened = {path for method, path in routes if http_status(server, path, method, key) != 401}
            assert {path for path in opened if not path.startswith("/static")} - {"/"} == {"/v2/health/live"}
        assert {code(path, watcher) for path in paths if path.startswith("/netkiln")} == {"PERMISSION_DENIED"}
        assert http_status(server, "/metrics", key=watcher) == 200
        assert http_status(server, "/v2", key=watcher) == 403
        assert http_status(server, "/v2/health/../models/m", key=watcher) == 403
    assert len(paths) > 30 and len(routes) > 15 and ADMIN not in server.log.read_text()


@TRANSPORTS
def test_keys_have_scopes_and_a_revoked_one_ends_its_streams(tmp_path, transport):
    with Server(tmp_path, "serve", transport=transport) as server:
        assert "needs the scope admin" in server.cli("keys", "create", "a", "--scope", "predict", status=1).stderr
        admin = server.cli("keys", "create", "a", "--scope", "admin").stdout.strip()
        assert "NETKILN_API_KEY" in server.cli("jobs", "list", status=1).stderr
        with netkiln.Client(server.address, api_key=admin) as kiln:
            install(kiln, tmp_path, "m", adder(1))
            secret = kiln.create_key("app", "predict").secret
        with netkiln.Client(server.address, api_key=secret) as app:
            with refused("MISSING_SCOPE", "train"):
                app.jobs()
            answers = app.predict_stream("m", repeat(ROW[0]), batch_rows=1)
            next(answers)
            run_cli("keys", "revoke", "app", "--home", tmp_path)
            with refused("BAD_KEY"):
                list(answers)
        run_cli("keys", "revoke", "a", "--home", tmp_path)
        until(lambda: http_status(server, "/v2", key=admin) == 401)
        assert http_status(server, "/v2") == 401
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("netkiln.db*"))
    assert secret.encode() not in stored and secret not in server.log.read_text()


@TRANSPORTS
def test_mutual_tls(tmp_path, transport, monkeypatch):
    monkeypatch.setattr("netkiln.client.channels.RETRY_S", 0)
    authority = trustme.CA()
    files = {name: tmp_path / name for name in ("ca", "server", "client", "stranger")}
    authority.cert_pem.write_to_path(files["ca"])
    for name, issuer in {"server": authority, "client": authority, "stranger": trustme.CA()}.items():
        issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(files[name])
    tls = {"tls_cert": files["server"], "tls_key": files["server"], "tls_client_ca": files["ca"]}
    with Server(tmp_path, "serve", transport=transport, **tls) as server:
        with netkiln.Client(server.address, files["ca"], cert_file=files["client"], key_file=files["client"]) as kiln:
            assert kiln.jobs() == []
        for own in (None, files["stranger"]):
            with (
                netkiln.Client(server.address, files["ca"], cert_file=own, key_file=own) as kiln,
                pytest.raises(netkiln.NetkilnError),
            ):
                kiln.jobs()
        context = ssl.create_default_context(cafile=files["ca"])
        assert [http_status(server, path, context=context) for path in ("/v2/health/ready", "/v2")] == [200, 401]
        context.load_cert_chain(files["client"])
        assert http_status(server, "/v2", context=context) == 200


def test_secrets_are_kept_from_the_log_and_from_doctor(tmp_path):
    assert without_secrets("redis://:p@ss@host/0 password=x Bearer y") == "redis://:***@host/0 password=*** Bearer ***"
    with Server(tmp_path, "serve") as server:
        wrong = f"postgresql://u:hunter2@127.0.0.1:{server.settings['port']}/d"
    done = run_cli("doctor", status=1, home=tmp_path, database_url=wrong)
    assert re.search("database +FAILED.*NETKILN_DATABASE_URL", done.stdout)
    assert "hunter2" not in done.stdout + done.stderr


def test_a_call_is_logged_and_traced_through_to_its_worker(tmp_path, monkeypatch):
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            for resource in sent.resource_spans:
                for scope in resource.scope_spans:
                    spans.extend(scope.spans)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.server_port}")
        with Server(tmp_path, log_format="json") as server, server.client() as kiln:
            kiln._inner._channel._metadata = [
                ("traceparent", f"00-{'ab' * 16}-{'cd' * 8}-01"),
                ("x-request-id", "mine"),
            ]
            job = kiln.train(digits()[0], labels=digits()[1], name="m", spec=QUICK)
            job.wait().predict(digits()[0][:1])
            until(lambda: {"training", "netkiln.v1.Predictions/Predict"} <= {span.name for span in spans})
        collector.shutdown()
    by_name = {span.name: span for span in spans}
    assert by_name["training"].parent_span_id == by_name["netkiln.v1.Jobs/Create"].span_id
    assert {span.trace_id.hex() for span in spans} == {"ab" * 16}
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert [line.get("request_id") for line in lines if line.get("job_id") == job.id] == ["mine", None, None]
