"""Runs the service until a signal: this process, and any siblings that share its ports."""

import asyncio
import gc
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import uvloop
from aiohttp import web

from netkiln_core.runtime.sessions import has_cuda, no_cuda
from netkiln_core.store import Store
from netkiln_core.system.logs import start_logging
from netkiln_core.system.machine import cpu_count, keep_freed_memory
from netkiln_core.system.processes import follow_parent, kept_running
from netkiln_core.system.settings import Settings
from netkiln_core.system.tracing import start_tracing
from netkiln_service import metrics
from netkiln_service.api import Api
from netkiln_service.dispatcher import Dispatcher
from netkiln_service.listening import address, check_exposure, listen, open_ports, tls_context
from netkiln_service.serving.catalog import Catalog
from netkiln_service.siblings import Siblings
from netkiln_service.transport.express import ExpressServer
from netkiln_service.transport.grpcio import grpcio_server
from netkiln_service.web.app import web_app

MAX_DEFAULT_PROCESSES = 8


def run_service(settings: Settings, on_ready: Callable[[str, str], None]) -> None:
    """`on_ready` gets the gRPC and HTTP addresses."""
    tls_context(settings)
    if settings.serving_device == "cuda" and not has_cuda():
        raise no_cuda()
    count = settings.processes = settings.processes or min(cpu_count(), MAX_DEFAULT_PROCESSES)
    store = Store(settings)
    store.database.migrate()
    if settings.bootstrap_key:
        store.keys.bootstrap(settings.bootstrap_key)
    check_exposure(settings, bool(store.keys.snapshot()))
    listeners = open_ports(settings)
    addresses = list(map(address, listeners))
    with ExitStack() as stack:
        folder = None
        if count > 1:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="netkiln-")))
            metrics.enable_multiprocess_mode(str(folder))
        dispatcher, stops = Dispatcher(store), []

        def on_start() -> None:
            dispatcher.start()
            stack.callback(dispatcher.stop)
            for index in range(1, count):
                stops.append(stack.enter_context(kept_running(__name__, settings, str(folder), str(index))))
            on_ready(*addresses)

        def on_stop() -> None:
            for stop in stops:
                stop()

        uvloop.run(_serve(store, listeners, Siblings(folder, 0, count), dispatcher, on_start, on_stop))


async def _serve(
    store: Store,
    listeners: list[socket.socket],
    siblings: Siblings,
    dispatcher: Dispatcher,
    on_start: Callable[[], None] = lambda: None,
    on_stop: Callable[[], None] = lambda: None,
) -> None:
    keep_freed_memory(16 << 20)
    start_tracing("netkiln-service")
    settings, catalog = store.settings, Catalog(store, siblings)
    api = Api(store, catalog, dispatcher)
    server: Any
    if settings.transport == "express":
        server = ExpressServer(settings, listeners[0], tls_context(settings), catalog.access)
    else:
        server = grpcio_server(settings, listeners[0], catalog.access)
    await api.add_to(server)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    http = web.AppRunner(
        web_app(store, api), access_log=None, shutdown_timeout=settings.drain_s, handler_cancellation=True
    )
    await http.setup()
    # A health probe has no certificate. The other routes insist on one.
    await web.SockSite(http, listeners[1], ssl_context=tls_context(settings, ssl.CERT_OPTIONAL)).start()
    await server.start()
    refreshing = asyncio.create_task(catalog.refresh_forever())
    # Collecting all that start-up made takes tens of milliseconds, and a batch makes many short-lived objects.
    gc.freeze()
    gc.set_threshold(20_000)
    sys.setswitchinterval(0.001)  # While a thread reads an upload, the loop waits this long for each turn.
    try:
        on_start()
        await stop.wait()
    finally:
        on_stop()
        await api.health.enter_graceful_shutdown()
        await asyncio.gather(server.stop(settings.drain_s), http.cleanup())
        refreshing.cancel()


def _run_sibling(folder: Path, index: int) -> None:
    """Its dispatcher is never started: the first process's sends the jobs that this one accepts."""
    settings = Settings.load()
    listeners = [listen(settings.host, port, "", shared=True) for port in (settings.port, settings.http_port)]
    store = Store(settings)
    uvloop.run(_serve(store, listeners, Siblings(folder, index, settings.processes or 1), Dispatcher(store)))


if __name__ == "__main__":
    follow_parent()
    start_logging(Settings.load().log_format)
    _run_sibling(Path(sys.argv[1]), int(sys.argv[2]))
