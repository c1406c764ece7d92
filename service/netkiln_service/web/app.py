"""The HTTP application: its routes, and the middleware that checks each request and turns errors into JSON."""

from asyncio import to_thread
from functools import lru_cache

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from prometheus_client import CONTENT_TYPE_LATEST

from netkiln.errors import NotAllowed, Unauthenticated
from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln_core.store import Store
from netkiln_core.system.settings import Settings
from netkiln_service import metrics
from netkiln_service.access import Access, accepted_scopes
from netkiln_service.api import Api
from netkiln_service.buffers import SMALL_MESSAGE_BYTES, BufferBudget
from netkiln_service.calls import public_error, request_context
from netkiln_service.listening import is_loopback
from netkiln_service.web.connection import connection_of
from netkiln_service.web.dashboard import dashboard_routes
from netkiln_service.web.gateway import UPLOAD_PATHS, Gateway
from netkiln_service.web.generation import Generation
from netkiln_service.web.rest import Rest, authorization, error_document, json_reply

_HTTP_STATUS_BY_CODE = {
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
    async def serve_metrics(request: web.Request) -> web.Response:
        metrics.ModelMetrics.flush_all()
        body = await to_thread(metrics.exposition, store.database)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application(middlewares=[_middleware(store.settings, api.access, api.buffers)])
    app.add_routes(Rest(api.inference).routes())
    app.add_routes(Generation(api.predictions).routes())
    app.add_routes([web.get("/metrics", serve_metrics)])
    app.add_routes(Gateway(api).routes())
    app.add_routes(dashboard_routes(store.settings.port))
    return app


def _middleware(settings: Settings, access: Access, buffers: BufferBudget) -> Middleware:
    on_loopback = is_loopback(settings.host)
    needs_client_certificate = bool(settings.tls_client_ca)

    @web.middleware
    async def check_and_handle(request: web.Request, handler: Handler) -> web.StreamResponse:
        connection = connection_of(request)
        try:
            if _is_cross_site(request.host, request.headers.get("Origin"), on_loopback):
                raise NotAllowed("FOREIGN_SITE", "Requests from other sites are refused.")
            # Scopes go by the matched route and not by the URL, which has many spellings. A request that matches no
            # route needs the scopes of a prediction before it gets its 404.
            resource = request.match_info.route.resource
            path = resource.canonical if resource else "/v2"
            scopes = accepted_scopes(path)
            if needs_client_certificate and scopes and not request.get_extra_info("peercert"):
                raise Unauthenticated("NO_CERTIFICATE", "This server needs a client certificate.")
            access.check(scopes, authorization(request))
            body_bytes = request.content_length or 0
            if body_bytes > MAX_MESSAGE_BYTES and path not in UPLOAD_PATHS:
                raise web.HTTPRequestEntityTooLarge(MAX_MESSAGE_BYTES, body_bytes)
            if "traceparent" not in request.headers and "x-request-id" not in request.headers:
                response = await handler(request)
            else:
                metadata = [(name.lower(), value) for name, value in request.headers.items()]
                with request_context(path, metadata, always_trace=False):
                    response = await handler(request)
        except Exception as error:
            response = _error_reply(error)
        finally:
            connection.release_body()
        body = getattr(response, "body", None)  # A stream has none, and has been sent already.
        if body and len(body) > SMALL_MESSAGE_BYTES and request.method != "HEAD":
            # A GET is answered even when the buffers are full, since /metrics matters most then.
            if request.method == "GET" or not buffers.is_full():
                return await connection.send_large(request, response, body)
            response = _error_reply(buffers.refusal())
        connection.close_if_last(request, response)
        return response

    return check_and_handle


def _error_reply(error: Exception) -> web.Response:
    if isinstance(error, web.HTTPError):
        return json_reply({"error": error.text, "reason": "BAD_HTTP"}, error.status)
    if isinstance(error, web.RequestPayloadError):
        return json_reply({"error": "The body is damaged.", "reason": "BAD_HTTP"}, 400)
    failure = public_error(error)
    metrics.CALLS.labels("http", failure.code).inc()
    return json_reply(error_document(failure), _HTTP_STATUS_BY_CODE.get(failure.code, 500))


@lru_cache(64)
def _is_cross_site(host: str, origin: str | None, on_loopback: bool) -> bool:
    """Whether another site's page has made a browser send this request, going by the Host and Origin headers.

    Any page can send requests to loopback, and then has a different origin. With DNS rebinding it has the same origin
    and can read the replies too, but the Host header then holds the page's own domain name.
    """
    has_port = ":" in host and host[-1].isdigit()
    host_name = host.rpartition(":")[0] if has_port else host
    if on_loopback and not is_loopback(host_name.strip("[]")):
        return True
    return origin is not None and origin.partition("//")[2] != host
