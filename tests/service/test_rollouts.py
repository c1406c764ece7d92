import signal
import threading
import time
import timeit
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import trustme

import netkiln
from tests.support.checks import refused
from tests.support.graphs import COUNTER, adder, install
from tests.support.processes import Server, until

ZEROS = np.zeros((1, 4), "f4")
TRANSPORTS = pytest.mark.parametrize("transport", ["express", "grpcio"])


def answering(kiln, model="m"):
    """The version that answers a prediction. Version N adds N, which shows that it is the one that the reply names."""
    found = kiln.predict(model, ZEROS)
    assert found.outputs["y"].tolist() == [[found.version] * 4]
    return found.version


def add_versions(kiln, folder, count):
    for version in range(1, count + 1):
        install(kiln, folder, "m", adder(version))


def test_a_canary_a_rollback_and_swaps_under_load(tmp_path):
    with Server(tmp_path, "serve") as server, server.client() as kiln:
        add_versions(kiln, tmp_path, 2)
        with refused("NO_ROLLBACK"):
            kiln.roll_back("m")
        server.cli("models", "alias", "m@default", "1=80", "2=20")
        assert 0.1 < np.mean([answering(kiln) == 2 for _ in range(600)]) < 0.3
        assert (kiln.model("m:2").record.traffic["default"], kiln.model("m:2").record.device) == (0.2, "cpu")
        with refused("IN_USE"):
            kiln.delete_model("m:2")
        with refused("BAD_ALIAS"):
            kiln.set_alias("m", "default", {1: float("nan")})
        assert server.json("models", "alias", "m", "--rollback")["traffic"] == {"1": 1}

        done = threading.Event()

        def predict_until_done():
            versions = set()
            while not done.is_set():
                versions.add(answering(kiln))
            return versions

        with ThreadPoolExecutor() as pool:
            loads = [pool.submit(predict_until_done) for _ in range(3)]
            try:
                for swap in range(200):
                    kiln.set_alias("m", "default", 1 + swap % 2)
                    assert answering(kiln) == 1 + swap % 2
                    if swap == 20:
                        early_bytes = server.process.memory_info().rss
            finally:
                done.set()
            assert [load.result() for load in loads] == [{1, 2}] * 3
        assert server.process.memory_info().rss < early_bytes + 10e6
        assert kiln.model("m:1").record.device == ""


def test_a_broken_version_leaves_the_old_one_serving(tmp_path, store):
    with Server(tmp_path, "serve") as server, server.client() as kiln:
        add_versions(kiln, tmp_path, 2)
        [file] = [file for file in tmp_path.glob("artifacts/models/*/model.onnx") if file.read_bytes() == adder(2)]
        file.write_bytes(b"damaged")
        assert answering(kiln) == 1
        with refused("MODEL_BROKEN", "m:2"):
            kiln.set_alias("m", "default", 2)
        assert kiln.model("m").version == 1
        store.models.set_alias("m", "default", {2: 1})  # As a job's --promote does, behind the service's back.
        install(kiln, tmp_path, "other", adder(1))  # Any change makes the service refresh its catalog.
        assert answering(kiln) == 1


def test_models_leave_under_the_memory_budget_and_come_back(tmp_path):
    with Server(tmp_path, "serve", model_memory_bytes=2_500_000) as server, server.client() as kiln:
        add_versions(kiln, tmp_path, 3)
        for version in (1, 2, 1, 3):
            assert answering(kiln, f"m:{version}") == version
        assert [kiln.model(f"m:{version}").record.device for version in (1, 2, 3)] == ["cpu", "", "cpu"]
        assert answering(kiln, "m:2") == 2


@TRANSPORTS
def test_processes_share_the_port_their_metrics_and_each_change(tmp_path, transport):
    with Server(tmp_path, "serve", processes=2, transport=transport) as server, ExitStack() as stack:
        sibling = server.child("netkiln_service.server")
        add_versions(stack.enter_context(server.client()), tmp_path, 2)
        until(lambda: len([one for one in sibling.net_connections() if one.status == "LISTEN"]) == 2)
        clients = [stack.enter_context(server.client()) for _ in range(24)]
        for swap in range(4):
            clients[swap].set_alias("m", "default", 1 + swap % 2)
            assert {answering(kiln) for kiln in clients} == {1 + swap % 2}
        assert 0 < len([one for one in sibling.net_connections() if one.status == "ESTABLISHED"]) < 25
        with urllib.request.urlopen(f"http://{server.http_address}/metrics") as reply:
            counts = [
                line for line in reply.read().decode().splitlines() if line.startswith("netkiln_predictions_total")
            ]
        assert [float(line.split()[-1]) for line in counts] == [48, 48]
        second = server.cli("serve", "--home", tmp_path, "--port", server.settings["port"], "--processes", 2, status=1)
        assert "in use" in second.stderr


@TRANSPORTS
def test_overload_deadlines_and_the_drain_over_tls(tmp_path, transport):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    pem = tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    settings = {"transport": transport, "tls_cert": pem, "tls_key": pem, "max_queued_requests": 2, "drain_s": 30}
    with Server(tmp_path, "serve", **settings) as server, ThreadPoolExecutor(8) as pool:
        with netkiln.Client(f"tls://{server.address}") as stranger, refused("BAD_TLS"):
            stranger.models()
        with netkiln.Client(server.address, tmp_path / "ca.pem") as kiln:
            install(kiln, tmp_path, "slow", COUNTER)
            install(kiln, tmp_path, "m", adder(1))
            assert answering(kiln) == 1 and kiln.predict("slow", {"steps": 3}).outputs["total"] == 3
            steps_per_s = 100_000 / timeit.timeit(lambda: kiln.predict("slow", {"steps": 100_000}), number=1)
            steps = int(2 * steps_per_s)
            kiln.predict("slow", {"steps": 3})  # A quick run must not make the next one count as quick.
            running = pool.submit(kiln.predict, "slow", {"steps": steps})
            time.sleep(0.2)
            for _ in range(2):  # If either of these ran, the test would never end.
                with refused("DEADLINE_EXCEEDED"):
                    kiln.predict("slow", {"steps": 10**12}, timeout_s=0.1)
            with refused("OVERLOADED"):
                kiln.predict("slow", {"steps": 1})
            assert answering(kiln) == 1 and not running.done()
            assert server.stop(signal.SIGTERM) == 0
            assert running.result().outputs["total"] == steps
