"""The HTTP routes, and the guard that keeps other sites' pages away from them."""

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from netkiln.settings import Settings
from netkiln_service.listening import is_loopback


def web_app(settings: Settings) -> web.Application:
    on_loopback = is_loopback(settings.host)

    @web.middleware
    async def refuse_other_sites(request: web.Request, handler: Handler) -> web.StreamResponse:
        """A browser sends any page's requests to loopback, and a rebound DNS name lets the page read the replies."""
        name = request.host.rpartition(":")[0] if request.host[-1:].isdigit() and ":" in request.host else request.host
        foreign_host = on_loopback and not is_loopback(name.strip("[]"))
        if foreign_host or request.headers.get("Origin", f"//{request.host}").partition("//")[2] != request.host:
            return web.json_response({"error": "Requests from other sites are refused."}, status=403)
        return await handler(request)

    app = web.Application(middlewares=[refuse_other_sites])
    app.add_routes([web.get("/metrics", _metrics), web.get("/v2/health/{state:live|ready}", _healthy)])
    return app


async def _metrics(request: web.Request) -> web.Response:
    return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})


async def _healthy(request: web.Request) -> web.Response:
    return web.Response()
