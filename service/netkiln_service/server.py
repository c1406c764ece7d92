"""Puts the service together, and runs it until a signal."""

import asyncio
import signal
from collections.abc import Callable

import uvloop
from aiohttp import web
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from netkiln.inference.sessions import has_cuda, no_cuda
from netkiln.settings import Settings
from netkiln.store import Store
from netkiln.v1 import datasets_pb2, jobs_pb2, models_pb2, predictions_pb2
from netkiln_service.calls import handlers
from netkiln_service.catalog import Catalog
from netkiln_service.dispatcher import Dispatcher
from netkiln_service.listening import address, check_exposure, listen
from netkiln_service.servicers.datasets import Datasets
from netkiln_service.servicers.jobs import Jobs
from netkiln_service.servicers.models import Models
from netkiln_service.servicers.predictions import Predictions
from netkiln_service.transport.stock import stock_server
from netkiln_service.web.app import web_app

DRAIN_S = 2


def run_service(settings: Settings, on_ready: Callable[[str, str], None]) -> None:
    """`on_ready` gets the gRPC and HTTP addresses."""
    uvloop.run(_serve(settings, on_ready))


async def _serve(settings: Settings, on_ready: Callable[[str, str], None]) -> None:
    check_exposure(settings)
    if settings.serving_device == "cuda" and not has_cuda():
        raise no_cuda()
    # grpcio cannot say why a port failed, so it is tried here first.
    with listen(settings.host, settings.port, "--port") as probe:
        grpc_address = address(probe)
        http_listener = listen(settings.host, settings.http_port, "--http-port")
    server = stock_server()
    server.add_insecure_port(grpc_address)

    store = Store(settings)
    store.database.migrate()
    catalog, dispatcher = Catalog(store), Dispatcher(store)
    servicers = {
        datasets_pb2.DESCRIPTOR.services_by_name["Datasets"]: Datasets(store),
        jobs_pb2.DESCRIPTOR.services_by_name["Jobs"]: Jobs(store, dispatcher, catalog),
        models_pb2.DESCRIPTOR.services_by_name["Models"]: Models(store, catalog),
        predictions_pb2.DESCRIPTOR.services_by_name["Predictions"]: Predictions(catalog),
    }
    server.add_generic_rpc_handlers([handlers(*pair) for pair in servicers.items()])
    names = [service.full_name for service in servicers]
    checks = health.aio.HealthServicer()
    for name in names:
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)

    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    http = web.AppRunner(web_app(settings), access_log=None, shutdown_timeout=DRAIN_S)
    await http.setup()
    await web.SockSite(http, http_listener).start()
    await server.start()
    dispatcher.start()
    refreshing = asyncio.create_task(catalog.keep_fresh())
    try:
        on_ready(grpc_address, address(http_listener))
        await stop.wait()
    finally:
        await checks.enter_graceful_shutdown()
        await asyncio.gather(server.stop(DRAIN_S), http.cleanup())
        refreshing.cancel()
        dispatcher.stop()
