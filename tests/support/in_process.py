"""A serving process's parts on a thread of the test's own process, where a test can see and stall them."""

import asyncio
import threading

import uvloop
from aiohttp import web

import netkiln
from netkiln_core.store import Store
from netkiln_core.system.settings import Settings
from netkiln_service.api import Api
from netkiln_service.dispatcher import Dispatcher
from netkiln_service.listening import address, open_ports, tls_context
from netkiln_service.serving.catalog import Catalog
from netkiln_service.siblings import Siblings
from netkiln_service.transport.express import ExpressServer
from netkiln_service.transport.grpcio import grpcio_server
from netkiln_service.web.app import web_app
from netkiln_service.web.connection import Site


class InProcessServer:
    def __init__(self, home, **settings):
        self.settings = Settings(home=home, port=0, http_port=0, processes=1, **settings)
        self.store = Store(self.settings)
        self.store.database.migrate()

    def run(self, coroutine):
        """Starts a coroutine on the server's event loop, and returns its future."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def client(self, **options):
        return netkiln.Client(self.address, **options)

    async def _start(self):
        settings = self.settings
        listeners = open_ports(settings)
        self.address, self.http_address = map(address, listeners)
        self.http_port = listeners.http.getsockname()
        self.catalog = Catalog(self.store, Siblings())
        self.api = api = Api(self.store, self.catalog, Dispatcher(self.store))
        if settings.transport == "express":
            self._grpc = ExpressServer(settings, listeners.grpc, tls_context(settings), api.access, api.buffers)
        else:
            self._grpc = grpcio_server(settings, listeners.grpc, api.access)
        await api.add_to(self._grpc)
        await self._grpc.start()
        self._http = web.AppRunner(web_app(self.store, api), shutdown_timeout=0.1, handler_cancellation=True)
        await self._http.setup()
        await Site(self._http, listeners.http, tls_context(settings), settings, api.buffers).start()

    async def _stop(self):
        await self.api.health.enter_graceful_shutdown()
        await asyncio.gather(self._grpc.stop(0.1), self._http.cleanup())

    def __enter__(self):
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.run(self._start()).result()
        return self

    def __exit__(self, *_):
        self.run(self._stop()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self.store.database.engine.dispose()
