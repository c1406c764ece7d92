"""The HTTP routes, and what surrounds them: errors as JSON, and the guard for keys and against other sites' pages."""

from asyncio import to_thread
from functools import lru_cache

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from netkiln.errors import NotAllowed, Unauthenticated
from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln_core.store import Store
from netkiln_service import metrics
from netkiln_service.access import accepted_scopes
from netkiln_service.api import Api
from netkiln_service.calls import public, request_context
from netkiln_service.listening import is_loopback
from netkiln_service.web.dashboard import dashboard_routes
from netkiln_service.web.gateway import UPLOAD_PATHS, Gateway
from netkiln_service.web.generation import Generation
from netkiln_service.web.rest import Rest, authorization, error_document, json_reply

_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


def web_app(store: Store, api: Api) -> web.Application:
    on_loopback, mutual = is_loopback(store.settings.host), bool(store.settings.tls_client_ca)

    async def exposition(request: web.Request) -> web.Response:
        metrics.Observer.flush_all()
        body = await to_thread(metrics.exposition, store.database)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if _is_foreign(request.host, request.headers.get("Origin"), on_loopback):
                raise NotAllowed("FOREIGN_SITE", "Requests from other sites are refused.")
            resource = request.match_info.route.resource  # By the route that matched, however its path was spelt.
            needs = accepted_scopes(path := resource.canonical if resource else "/v2")
            if mutual and needs and not request.get_extra_info("peercert"):
                raise Unauthenticated("NO_CERTIFICATE", "This server needs a client certificate.")
            api.access.check(needs, authorization(request))
            if (request.content_length or 0) > MAX_MESSAGE_BYTES and path not in UPLOAD_PATHS:
                raise web.HTTPRequestEntityTooLarge(MAX_MESSAGE_BYTES, request.content_length or 0)
            if "traceparent" not in request.headers and "x-request-id" not in request.headers:
                return await handler(request)
            with request_context(
                path, [(name.lower(), value) for name, value in request.headers.items()], always=False
            ):
                return await handler(request)
        except web.HTTPError as error:
            return json_reply({"error": error.text, "reason": "BAD_HTTP"}, error.status)
        except web.RequestPayloadError:
            return json_reply({"error": "The body is damaged.", "reason": "BAD_HTTP"}, 400)
        except Exception as error:
            failure = public(error)
            metrics.CALLS.labels("http", failure.code).inc()
            return json_reply(error_document(failure), _STATUSES.get(failure.code, 500))

    app = web.Application(middlewares=[guard], client_max_size=MAX_MESSAGE_BYTES)
    app.add_routes(
        [*Rest(api.inference).routes(), *Generation(api.predictions).routes(), web.get("/metrics", exposition)]
    )
    app.add_routes([*Gateway(api).routes(), *dashboard_routes(store.settings.port)])
    return app


@lru_cache(64)
def _is_foreign(host: str, origin: str | None, on_loopback: bool) -> bool:
    """A browser sends any page's requests to loopback, and a rebound DNS name lets the page read the replies."""
    name = host.rpartition(":")[0] if host[-1:].isdigit() and ":" in host else host
    return (on_loopback and not is_loopback(name.strip("[]"))) or (
        origin is not None and origin.partition("//")[2] != host
    )
