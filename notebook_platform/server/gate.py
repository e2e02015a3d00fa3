"""Applies the rules to requests, and adds the headers that bind a browser."""

from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from notebook_platform.server import rules
from notebook_platform.server.addresses import Addresses

# A cell's output may hold scripts. Charts need them, so they run, but with the origin "null".
NOTEBOOK_HEADERS = {"Content-Security-Policy": "sandbox allow-scripts"}


class Gate:
    """This middleware refuses foreign hosts and origins, and forbids framing by other pages."""

    def __init__(self, app: ASGIApp, addresses: Addresses) -> None:
        self._app, self._addresses = app, addresses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                # Browsers enforce every policy of a response, so Dagster's own stays in force.
                headers.append("Content-Security-Policy", "frame-ancestors 'self'")
                headers["X-Content-Type-Options"] = "nosniff"
            await send(message)

        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        if refusal is None:
            await self._app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await WebSocket(scope, receive, send).send_denial_response(_response(refusal))
        else:
            await _response(refusal)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> rules.HttpRefusal | None:
        headers, urls = Headers(scope=scope), self._addresses.urls()
        method = rules.WEBSOCKET if scope["type"] == "websocket" else scope["method"]
        host, origin = headers.get("host", ""), headers.get("origin")
        return rules.host_refusal(host, urls) or rules.origin_refusal(method, origin, host, urls)


def check_graphql(request: Request) -> Response | None:
    """Returns the response that refuses an HTTP request for GraphQL, or None to let it run."""
    content_type = request.headers.get("content-type", "")
    queries = request.query_params.getlist("query")
    refusal = rules.graphql_refusal(request.method, content_type, queries)
    return _response(refusal) if refusal else None


def _response(refusal: rules.HttpRefusal) -> Response:
    headers = {"Allow": "POST"} if refusal.status is HTTPStatus.METHOD_NOT_ALLOWED else None
    return PlainTextResponse(f"{refusal.message}\n", refusal.status, headers)
