"""No model can run for ever, stall the others or take the server's memory."""

import asyncio
import gc
import socket
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import onnx
import pytest

from netkiln.protocol.names import ModelRef
from netkiln.protocol.tensors import to_tensor
from netkiln.v1.predictions_pb2 import PredictRequest
from netkiln_core.store import Store
from netkiln_core.system.settings import Settings
from netkiln_service.importing.inspection import inspect, parse_self_contained
from netkiln_service.serving import run_limits
from netkiln_service.serving.catalog import Catalog
from netkiln_service.serving.model import ServedModel
from netkiln_service.siblings import Siblings
from tests.support.checks import refused
from tests.support.costly_graphs import ENDLESS, ONES, SQUARING, SUM_OF_ONES, widener
from tests.support.graphs import COUNTER, adder, graph
from tests.support.processes import Server, until

MIB = 1 << 20
FOR_EVER = {"steps": np.array(10**15)}


def inspected(content, **settings):
    return inspect(parse_self_contained(content), content, Settings(**settings))


def add(store, name, content, manifest_of=None):
    """Stores a model as an earlier release may have: untried, and with a manifest that says its cost is fixed."""
    manifest, _ = inspected(manifest_of or content)
    manifest.cost_varies = False
    store.models.add(name, store.models.stage(manifest, {"model.onnx": content}), False, "")
    return ModelRef(name, 1)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("costly")
    store = Store(Settings(home=home))
    store.database.migrate()
    for name in ("counter", "doomed"):
        add(store, name, COUNTER)
    add(store, "sum", SUM_OF_ONES)
    add(store, "ones", ONES)
    add(store, "wide-inside", widener(MIB // 2, summed=True))
    add(store, "wide-outside", widener(MIB // 64, summed=False))
    store.database.engine.dispose()
    with Server(home, "serve", run_memory_bytes=160 * MIB) as server:
        yield server


def wait_until_running(server):
    def cpu_s():
        return sum(server.process.cpu_times()[:2])

    before_s = cpu_s()
    until(lambda: cpu_s() > before_s + 0.15)


def start_counting(channel):
    request = PredictRequest(model="counter", tensors=[to_tensor(FOR_EVER["steps"])])
    return channel.unary_unary("/netkiln.v1.Predictions/Predict").future(request.SerializeToString())


def assert_is_free(kiln):
    """A model runs one batch at a time, so this answer shows that the run before it has ended."""
    assert kiln.predict("counter", {"steps": 3}, timeout_s=20).outputs["total"] == 3


def test_a_deadline_stops_a_run(kiln):
    assert_is_free(kiln)
    with refused("DEADLINE_EXCEEDED"):
        kiln.predict("counter", FOR_EVER, timeout_s=0.2)
    assert_is_free(kiln)


def test_a_disconnect_stops_a_run(server, kiln):
    assert_is_free(kiln)
    with grpc.insecure_channel(server.address) as channel:
        call = start_counting(channel)
        wait_until_running(server)
    assert call.done()
    assert_is_free(kiln)

    body = b'{"inputs": [{"name": "steps", "datatype": "INT64", "shape": [], "data": [1000000000000000]}]}'
    head = f"POST /v2/models/counter/infer HTTP/1.1\r\nHost: {server.http_address}\r\nContent-Length: {len(body)}\r\n"
    with socket.create_connection(server.http_address.split(":")) as connection:
        connection.sendall(f"{head}\r\n".encode() + body)
        wait_until_running(server)
    assert_is_free(kiln)


def test_deleting_a_model_stops_its_run(server, kiln):
    kiln.predict("doomed", {"steps": 1})
    with ThreadPoolExecutor() as pool:
        running = pool.submit(kiln.predict, "doomed", FOR_EVER, timeout_s=20)
        wait_until_running(server)
        kiln.delete_model("doomed")
        with refused("MODEL_NOT_FOUND", "deleted"):
            running.result()


def test_sigterm_waits_neither_for_a_loop_nor_for_one_long_operator(tmp_path, store):
    add(store, "counter", COUNTER)
    image_shape = "int64[4] shape = {1, 1, 2000, 2000}"
    pooling = f"(float x) => (float[1, 1, a, b] y) <{image_shape}, int64[4] least = {{1, 1, 1, 1}}>"
    steps = "n = Cast<to = 7>(x) scaled = Mul(shape, n) size = Max(scaled, least) image = Expand(x, size)"
    add(store, "pool", graph(f"{pooling} {{ {steps} y = MaxPool<kernel_shape = [500, 500]>(image) }}"), SQUARING)
    with Server(tmp_path, "serve", drain_s=0.1) as server, server.client() as kiln:
        counting = start_counting(grpc.insecure_channel(server.address))
        with refused("DEADLINE_EXCEEDED"):
            kiln.predict("pool", {"x": np.float32(1)}, timeout_s=0.5)
        started = time.monotonic()
        assert server.stop() == 0
        assert time.monotonic() - started < 10 and counting.exception()


def test_an_import_is_tried_under_the_limits():
    with refused("RUN_TOO_LONG", "NETKILN_MAX_RUN_S"):
        inspected(ENDLESS, max_run_s=0.1)
    with refused("OUT_OF_MEMORY", "NETKILN_RUN_MEMORY_BYTES"):
        inspected(widener(10**8, summed=True), run_memory_bytes=16 * MIB)
    refuses_ones = graph("(int64[n] x) => (float[n] y) <float[1] table = {5}> { y = Gather(table, x) }")
    assert inspected(refuses_ones)[0].inputs


def test_a_stored_endless_model_loads_and_its_runs_end_at_the_time_limit(store):
    ref = add(store, "m", ENDLESS, manifest_of=graph("(float[1] x) => (float[1] y) { y = Relu(x) }"))
    store.settings.max_run_s = 0.1
    with refused("RUN_TOO_LONG", "0.1 s"):
        asyncio.run(ServedModel(store, ref).outputs({"x": np.ones(1, "f4")}))


def test_a_piece_of_a_split_request_stops_at_that_requests_deadline(store):
    model = ServedModel(store, add(store, "m", COUNTER))
    whole_request = SimpleNamespace(deadline=time.monotonic() + 0.1)
    with refused("DEADLINE_EXCEEDED"):
        asyncio.run(model.outputs(FOR_EVER, on_behalf_of=whole_request))


def test_a_run_is_stopped_when_the_servers_memory_is_full(store, monkeypatch):
    model = ServedModel(store, add(store, "m", COUNTER))
    monkeypatch.setattr(run_limits, "memory_is_nearly_full", lambda: True)
    with refused("OUT_OF_MEMORY", "memory is full"):
        asyncio.run(model.outputs(FOR_EVER))


def test_quick_runs_do_not_bring_a_model_of_varying_cost_onto_the_event_loop(store):
    model = ServedModel(store, add(store, "m", SQUARING))
    [session] = model.sessions
    threads = set()
    run = session._run
    session._run = lambda *arguments: threads.add(threading.current_thread()) or run(*arguments)

    async def ask_often():
        for _ in range(20):
            await model.outputs({"x": np.array(4, "f4")})

    asyncio.run(ask_often())
    assert threads and threading.current_thread() not in threads


def test_a_request_that_needs_too_much_memory_is_split(kiln):
    x = np.arange(100, dtype="f4")[:, None] % 7  # It needs 200 MiB at once.
    np.testing.assert_array_equal(kiln.predict("wide-inside", x).outputs["y"], x * (MIB // 2))


def test_what_cannot_be_split_fails_alone_and_the_memory_is_given_back(server, kiln):
    def resident_bytes():
        return server.process.memory_info().rss

    for name in ("sum", "ones"):
        kiln.predict(name, np.array([1]))
    kiln.predict("wide-outside", np.ones((1, 1), "f4"))
    before_bytes = resident_bytes()
    with refused("OUT_OF_MEMORY", "NETKILN_RUN_MEMORY_BYTES"):
        kiln.predict("sum", np.array([4 * 10**9]))
    with refused("OUT_OF_MEMORY", "outputs take"):
        kiln.predict("ones", np.array([25 * MIB]))
    with refused("OUT_OF_MEMORY", "outputs take"):
        kiln.predict("wide-outside", np.ones((100_000, 1), "f4"))
    assert kiln.predict("sum", np.array([16 * MIB])).outputs["y"] == 16 * MIB
    until(lambda: resident_bytes() < before_bytes + 20 * MIB, timeout_s=20)


def test_a_model_that_has_run_is_freed_without_the_garbage_collector(store):
    model = ServedModel(store, add(store, "m", COUNTER))
    sessions = weakref.WeakSet(model.sessions)
    gc.disable()
    try:
        asyncio.run(model.outputs({"steps": np.array(3)}))
        del model
        until(lambda: not sessions, timeout_s=10)
    finally:
        gc.enable()


def test_a_run_outside_the_batcher_counts_as_a_use(store):
    """Beam search runs so. Only models that were used lately have their memory given back."""
    model = ServedModel(store, add(store, "m", COUNTER))
    started = time.monotonic()
    (session,) = model.sessions
    session.run({"steps": np.array(3)})
    assert model.last_used >= started


def test_many_models_stay_within_the_budget(tmp_path, store):
    model = onnx.load_from_string(graph("(float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, weights) }"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((512, 512), "f4"), "weights"))
    manifest, files = inspected(model.SerializeToString())
    for _ in range(40):
        store.models.add("m", store.models.stage(manifest, files), False, "")
    with Server(tmp_path, "serve", model_memory_bytes=16 * MIB) as server, server.client() as kiln:
        rows = np.ones((64, 512), "f4")
        kiln.predict("m:1", rows)
        before_bytes = server.process.memory_info().rss
        for version in range(2, 41):
            kiln.predict(f"m:{version}", rows)
        until(lambda: server.process.memory_info().rss < before_bytes + 20 * MIB, timeout_s=20)


def test_keys_refresh_and_models_load_while_asyncios_own_threads_are_stuck(store):
    add(store, "m", adder(1))
    release = threading.Event()

    async def scenario():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, release.wait)
        catalog = Catalog(store, Siblings(None, 0, 1))
        try:
            await asyncio.wait_for(catalog.changed(), 20)
            assert (await asyncio.wait_for(catalog.route("m"), 20)).only
        finally:
            release.set()

    asyncio.run(scenario())
