"""The dashboard's files. They hold no data, so they need no key."""

from pathlib import Path

from aiohttp import web

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # Trusted types make the browser refuse any string that a script tries to insert as markup.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "object-src 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def dashboard_routes(grpc_port: int) -> list[web.RouteDef]:
    files = {path.name: path for path in Path(__file__).with_name("static").iterdir() if path.suffix in _TYPES}

    async def send(request: web.Request) -> web.Response:
        path = files.get(request.match_info.get("name", "index.html"))
        if not path:
            raise web.HTTPNotFound
        text = path.read_text("utf-8").replace("$GRPC_PORT", str(grpc_port))
        return web.Response(text=text, content_type=_TYPES[path.suffix], headers=_HEADERS)

    return [web.get("/", send), web.get("/static/{name}", send)]
