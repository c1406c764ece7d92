"""Bounded queues of threads, and what the service can still do while they are stuck."""

import asyncio
import http.client
import json
import threading
from contextlib import closing, contextmanager

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from netkiln.v1.inference_pb2 import ServerReadyResponse
from netkiln_service import readiness
from netkiln_service.servicers.downloads import DOWNLOADS
from netkiln_service.servicers.jobs import ADMISSIONS
from netkiln_service.servicers.models import BUNDLING, IMPORTS, INSPECTIONS
from netkiln_service.serving.generator import WHOLE_TEXTS
from netkiln_service.work_queues import WorkQueue
from tests.support.checks import refused
from tests.support.graphs import adder, install
from tests.support.in_process import InProcessServer
from tests.support.processes import until


def test_a_full_queue_refuses_and_cancelled_work_counts_only_if_it_has_begun():
    queue = WorkQueue("chores", threads=1, max_waiting=1)
    began, release, done = threading.Event(), threading.Event(), []

    def hold():
        began.set()
        release.wait(30)

    async def scenario():
        running = asyncio.create_task(queue.run(hold))
        waiting = asyncio.create_task(queue.run(done.append, "dropped"))
        await asyncio.to_thread(began.wait)
        with refused("OVERLOADED", "chores"):
            await queue.run(done.append, "refused")
        stalled_s = queue.stalled_s()
        running.cancel()
        waiting.cancel()
        await asyncio.wait([running, waiting])
        replacement = asyncio.create_task(queue.run(done.append, "run"))
        await asyncio.sleep(0)
        with refused("OVERLOADED"):
            await queue.run(done.append, "refused")
        assert queue.stalled_s() > stalled_s > 0  # Dropping work is not progress.
        release.set()
        await replacement
        with pytest.raises(ZeroDivisionError):
            await queue.run(divmod, 1, 0)

    asyncio.run(scenario())
    assert done == ["run"] and queue.stalled_s() == 0


@contextmanager
def stuck(server, *queues):
    """Fills the queues with work that does not end."""
    release = threading.Event()
    work = [server.run(queue.run(release.wait)) for queue in queues for _ in range(queue._capacity)]
    server.run(asyncio.sleep(0)).result()
    try:
        yield
    finally:
        release.set()
        for future in work:
            future.result()


def http_health(server, state):
    with closing(http.client.HTTPConnection(server.http_address)) as connection:
        connection.request("GET", f"/v2/health/{state}")
        reply = connection.getresponse()
        return reply.status, json.load(reply)


def ready_by_protocol(server):
    with grpc.insecure_channel(server.address) as channel:
        server_ready = channel.unary_unary("/inference.GRPCInferenceService/ServerReady")
        return {
            "http": http_health(server, "ready")[0] == 200,
            "inference": ServerReadyResponse.FromString(server_ready(b"")).ready,
            "health": HealthStub(channel).Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING,
        }


@pytest.fixture
def impatient(tmp_path, monkeypatch):
    """A server for which any stall is too long."""
    monkeypatch.setattr(readiness, "MAX_STALL_S", 0)
    monkeypatch.setattr(readiness, "CHECK_EVERY_S", 0.01)
    with InProcessServer(tmp_path) as server:
        yield server


def test_stuck_heavy_work_is_refused_and_leaves_keys_and_readiness_working(impatient, tmp_path):
    with stuck(impatient, IMPORTS, BUNDLING, INSPECTIONS, DOWNLOADS, ADMISSIONS):
        with impatient.client() as kiln:
            with refused("OVERLOADED", "imports"):
                install(kiln, tmp_path, "m", adder(1))
            admin_key = kiln.create_key("admin", "admin").secret
        with grpc.insecure_channel(impatient.address) as channel:
            create = channel.unary_unary("/netkiln.v1.Jobs/Create")
            failure = create.future(b"", metadata=[("authorization", f"Bearer {admin_key}")]).exception()
            assert "job submissions" in failure.details()
        with (
            impatient.client(api_key=admin_key) as admin,
            impatient.client(api_key=admin.create_key("other", "train").secret) as other,
        ):
            other.models()
            admin.revoke_key("other")
            with refused("BAD_KEY"):
                other.models()
        assert all(ready_by_protocol(impatient).values())


def test_a_process_is_not_ready_while_predictions_are_stuck_or_it_drains(impatient):
    with stuck(impatient, WHOLE_TEXTS):
        until(lambda: not any(ready_by_protocol(impatient).values()))
        status, document = http_health(impatient, "ready")
        assert status == 503 and "beam searches" in document["error"]
        assert http_health(impatient, "live") == (200, {"live": True})
    until(lambda: all(ready_by_protocol(impatient).values()))
    impatient.run(impatient.api.health.enter_graceful_shutdown()).result()
    assert not any(ready_by_protocol(impatient).values())
