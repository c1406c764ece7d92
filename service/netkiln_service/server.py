"""Runs the service until a signal: this process, and any siblings that share its ports."""

import asyncio
import gc
import os
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

import uvloop
from aiohttp import web

from netkiln.errors import Unavailable
from netkiln_core.runtime.sessions import has_cuda, no_cuda
from netkiln_core.runtime.stopping import Stopper
from netkiln_core.store import Store
from netkiln_core.system.logs import start_logging
from netkiln_core.system.machine import cpu_count, keep_freed_memory
from netkiln_core.system.processes import exit_with_parent, supervised_child
from netkiln_core.system.settings import Settings
from netkiln_core.system.tracing import start_tracing
from netkiln_service import metrics
from netkiln_service.api import Api
from netkiln_service.dispatcher import Dispatcher
from netkiln_service.importing import stop_checks
from netkiln_service.listening import Listeners, address, check_exposure, open_ports, open_shared_ports, tls_context
from netkiln_service.serving.catalog import Catalog
from netkiln_service.serving.memory import release_memory_forever
from netkiln_service.siblings import Siblings
from netkiln_service.transport.express import ExpressServer
from netkiln_service.transport.grpcio import grpcio_server
from netkiln_service.web.app import web_app
from netkiln_service.web.connection import Site

MAX_DEFAULT_PROCESSES = 8
# How long stopped runs get to end before the process exits without them.
STOP_RUNS_S = 1


def run_service(settings: Settings, on_ready: Callable[[str, str], None]) -> None:
    """Runs the first serving process, which starts the others. `on_ready` gets the gRPC and HTTP addresses."""
    tls_context(settings)  # Reports bad TLS settings before anything is started.
    if settings.serving_device == "cuda" and not has_cuda():
        raise no_cuda()
    processes = settings.processes or min(cpu_count(), MAX_DEFAULT_PROCESSES)
    settings.processes = processes
    store = Store(settings)
    store.database.migrate()
    if settings.bootstrap_key:
        store.keys.bootstrap(settings.bootstrap_key)
    check_exposure(settings, has_keys=bool(store.keys.snapshot()))
    listeners = open_ports(settings)
    grpc_address = address(listeners.grpc)
    http_address = address(listeners.http)
    with ExitStack() as stack:
        shared_folder = None
        if processes > 1:
            shared_folder = Path(stack.enter_context(TemporaryDirectory(prefix="netkiln-")))
            metrics.enable_multiprocess_mode(str(shared_folder))
        dispatcher = Dispatcher(store)
        sibling_stoppers: list[Callable[[], None]] = []

        def on_start() -> None:
            dispatcher.start()
            stack.callback(dispatcher.stop)
            for index in range(1, processes):
                sibling = supervised_child(__name__, settings, str(shared_folder), str(index))
                sibling_stoppers.append(stack.enter_context(sibling))
            on_ready(grpc_address, http_address)

        def on_stop() -> None:
            """Stops the siblings now, so that all processes drain their calls at the same time."""
            for stop in sibling_stoppers:
                stop()

        uvloop.run(_serve(store, listeners, Siblings(shared_folder, 0, processes), dispatcher, on_start, on_stop))


async def _serve(
    store: Store,
    listeners: Listeners,
    siblings: Siblings,
    dispatcher: Dispatcher,
    on_start: Callable[[], None] = lambda: None,
    on_stop: Callable[[], None] = lambda: None,
) -> None:
    """Serves both ports in this process until SIGINT or SIGTERM, and then lets open calls finish."""
    keep_freed_memory(16 << 20)
    start_tracing("netkiln-service")
    settings = store.settings
    catalog = Catalog(store, siblings)
    api = Api(store, catalog, dispatcher)
    grpc_server = _grpc_server(settings, listeners.grpc, api)
    await api.add_to(grpc_server)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    http_server = await _start_http_server(store, api, listeners.http)
    await grpc_server.start()
    refreshing = asyncio.create_task(catalog.refresh_forever())
    releasing = asyncio.create_task(release_memory_forever(catalog.loaded, settings.run_budget_bytes))
    _tune_interpreter()
    try:
        on_start()
        await stop.wait()
    finally:
        on_stop()
        await api.health.enter_graceful_shutdown()
        await asyncio.gather(grpc_server.stop(settings.drain_s), http_server.cleanup())
        refreshing.cancel()
        releasing.cancel()
        stop_checks()
        await _stop_runs()


async def _stop_runs() -> None:
    """Stops the models that are still running, since the interpreter waits for their threads before it exits."""
    give_up_at = monotonic() + STOP_RUNS_S
    while Stopper.active and monotonic() < give_up_at:
        for stopper in list(Stopper.active):
            stopper.stop(Unavailable("SHUTTING_DOWN", "The server is stopping. Try again."))
        await asyncio.sleep(0.01)
    if Stopper.active:
        # One operator can take minutes and cannot be stopped. This hook runs after the caller's clean-up, and before
        # the wait for threads; those of the atexit module run only after that wait.
        threading._register_atexit(os._exit, 0)  # type: ignore[attr-defined]


def _grpc_server(settings: Settings, listener: socket.socket, api: Api) -> Any:
    if settings.transport == "express":
        return ExpressServer(settings, listener, tls_context(settings), api.access, api.buffers)
    return grpcio_server(settings, listener, api.access)


async def _start_http_server(store: Store, api: Api, listener: socket.socket) -> web.AppRunner:
    runner = web.AppRunner(
        web_app(store, api), access_log=None, shutdown_timeout=store.settings.drain_s, handler_cancellation=True
    )
    await runner.setup()
    # Health probes have no client certificate, so the handshake cannot require one. The other routes check for it.
    await Site(runner, listener, tls_context(store.settings, ssl.CERT_OPTIONAL), store.settings, api.buffers).start()
    return runner


def _tune_interpreter() -> None:
    """Shortens the pauses that the garbage collector and the GIL cause on the event loop."""
    gc.freeze()  # Scanning all the objects from start-up takes tens of milliseconds.
    gc.set_threshold(20_000)  # Each batch makes many short-lived objects, which reference counting frees.
    sys.setswitchinterval(0.001)  # While a thread encodes inputs, the event loop waits this long for the GIL.


def _run_sibling(shared_folder: Path, index: int) -> None:
    """Runs a further serving process. Its dispatcher is never started, since the first process's sends all jobs."""
    settings = Settings.load()
    listeners = open_shared_ports(settings)
    store = Store(settings)
    siblings = Siblings(shared_folder, index, settings.processes or 1)
    uvloop.run(_serve(store, listeners, siblings, Dispatcher(store)))


if __name__ == "__main__":
    exit_with_parent()
    start_logging(Settings.load().log_format)
    _run_sibling(Path(sys.argv[1]), int(sys.argv[2]))
