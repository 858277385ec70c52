"""The routes of `seatrial serve`, and what guards them."""

import functools
import ipaddress
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from seatrial.errors import SeatrialError
from seatrial.ingest import otlp
from seatrial.ingest.protocol import Protocol, RequestError
from seatrial.ingest.receiver import Receiver
from seatrial.serving.backend import Backend
from seatrial.store import StoreError
from seatrial.web import api, pages, vendors
from seatrial.web.replies import backend_of, json_reply


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _foreign(request: Request, local_only: bool) -> str | None:
    """A page on another site can make a browser send requests here, even under a name that leads to loopback."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    try:
        name, origin_host = urlsplit(f"//{host}").hostname, origin and urlsplit(origin).netloc
    except ValueError:
        return "the Host or Origin header cannot be read."
    if local_only and not is_loopback(name):
        return "this server answers only to localhost. For other names, start it with --host."
    if request.method not in ("GET", "HEAD") and origin is not None and origin_host != host:
        return "a page on another site may not write here."
    return None


class _Guard:
    def __init__(self, app: ASGIApp, local_only: bool) -> None:
        self._app, self._local_only = app, local_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _foreign(Request(scope), self._local_only) if scope["type"] == "http" else None
        await (json_reply({"error": refusal}, 403) if refusal else self._app)(scope, receive, send)


async def _receive(protocol: Protocol, request: Request) -> Response:
    receiver: Receiver = request.app.state.receiver
    return await receiver.respond(request, protocol, backend_of(request).submit)


# All that a program needs to send traces, and nothing that reads them or changes anything else.
SENDING_ROUTES = [
    *(Route(path, functools.partial(_receive, read), methods=["POST"]) for path, read in otlp.ROUTES.items()),
    *vendors.SENDING_ROUTES,
]
ROUTES = [*vendors.PROMPT_ROUTES, *api.ROUTES, *pages.ROUTES]


def _failed(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and (error.status_code == 405 or "endpoint" not in request.scope):
        message = request.app.state.receiver.unserved(request.method, request.scope["path"])
        return json_reply({"error": message, "message": message}, error.status_code, error.headers)
    if isinstance(error, HTTPException):
        return json_reply({"error": error.detail}, error.status_code, error.headers)
    status = error.status if isinstance(error, RequestError) else 503 if isinstance(error, StoreError) else 400
    return json_reply({"error": str(error)}, status)


def make_app(backend: Backend, *, local_only: bool) -> Starlette:
    app = Starlette(
        routes=[*SENDING_ROUTES, *ROUTES],
        middleware=[Middleware(_Guard, local_only=local_only)],
        exception_handlers=dict.fromkeys((HTTPException, SeatrialError, RequestError), _failed),
    )
    app.state.backend, app.state.receiver = backend, Receiver()
    return app
