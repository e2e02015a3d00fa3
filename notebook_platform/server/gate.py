"""Lets a request through only if it is of this server's own pages and of someone with a role."""

import re
from http import HTTPStatus
from urllib.parse import quote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from notebook_platform.access import Via
from notebook_platform.access.tokens import digest_of, private_secret
from notebook_platform.registry.project import Project
from notebook_platform.server import rules
from notebook_platform.server.credentials import Credentials, bearer_token, stranger
from notebook_platform.server.problems import worded
from notebook_platform.server.refusals import Tries, could_change, log_refusal
from notebook_platform.server.settings import Settings
from notebook_platform.server.sign_in import SignIn
from notebook_platform.server.sockets import serve_while

OPEN = frozenset(
    {
        ("GET", "/healthz"),
        ("HEAD", "/healthz"),
        ("GET", "/sign-in"),
        ("POST", "/sign-in"),
        ("GET", "/sign-in/provider"),
        ("GET", "/sign-in/callback"),
        ("POST", "/sign-out"),
    }
)
"""Only these need no sign-in."""
API = "/api/v1"
MAX_API_BYTES, MAX_UI_BYTES = 1 << 20, 8 << 20
# Monitors call a pod by its address, and a page can read nothing of worth from these.
_ANY_HOST = ("/healthz", "/metrics")
_SHORT_NUMBER = re.compile(r"\d{1,18}")


class Gate:
    """This middleware comes first for every request and WebSocket."""

    def __init__(
        self,
        app: ASGIApp,
        settings: Settings,
        credentials: Credentials,
        sign_in: SignIn,
        prefix: str,
    ) -> None:
        self._app, self._settings, self._prefix = app, settings, prefix
        self._credentials, self._sign_in, self._refused = credentials, sign_in, Tries()
        key = private_secret(Project(settings.root), "session-key")
        self._with_session = {
            is_secure: SessionMiddleware(
                self._admit,
                key,
                # A browser sends a host's cookies to all its ports, where other projects may be.
                session_cookie=f"nbp_{digest_of(key)[:8]}",
                max_age=400 * 86400,
                path=prefix or "/",
                https_only=is_secure,
            )
            for is_secure in (False, True)
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                # Browsers enforce every policy of a response, so Dagster's own stays in force.
                headers.append("Content-Security-Policy", "frame-ancestors 'self'")
                headers["X-Content-Type-Options"] = "nosniff"
                # A shared cache must hand no one's logs or notebooks to the next person.
                headers.setdefault("Cache-Control", "private")
            await send(message)

        path = rules.without_prefix(scope["path"], self._prefix)
        scope.update(path=self._prefix + path, root_path=self._prefix, app_root_path=self._prefix)
        connection, urls = HTTPConnection(scope), self._settings.urls
        host, origin = connection.headers.get("host", ""), connection.headers.get("origin")
        refusal = None if path in _ANY_HOST else rules.host_refusal(host, urls)
        refusal = refusal or rules.origin_refusal(_method(scope), origin, host, urls)
        if refusal:
            response = _refusal(path, refusal.status, "ForeignRequest", refusal.message)
            return await self._refuse(response, scope, receive, send_with_headers)
        is_secure = scope["scheme"] in ("https", "wss") or rules.is_behind_tls(host, urls)
        return await self._with_session[is_secure](scope, receive, send_with_headers)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection, path = HTTPConnection(scope), scope["path"].removeprefix(self._prefix)
        via, refusal = _via(path), None
        if (_method(scope), path) not in OPEN:
            refusal = self._check_credentials(connection, path, via)
        limit = MAX_API_BYTES if via == "api" or "user" not in scope else MAX_UI_BYTES
        length = connection.headers.get("content-length", "0")
        if not refusal and not (_SHORT_NUMBER.fullmatch(length) and int(length) <= limit):
            refusal = _refusal(
                path, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "TooLarge", too_large(limit)
            )
        if not refusal and via == "api" and "\n" in path:
            # No pattern of a route matches it, not even that of the API as a whole.
            text = "The path holds a line break. Remove it."
            refusal = _refusal(path, HTTPStatus.NOT_FOUND, "NotFound", text)
        if refusal:
            await self._refuse(refusal, scope, receive, send)
        elif scope["type"] == "websocket":

            def is_unchanged() -> bool:
                return bool(self._credentials.identify(connection, via) == scope["user"])

            await serve_while(is_unchanged, self._app, scope, receive, send)
        else:
            await RequestBodyLimitMiddleware(self._app, limit)(scope, receive, send)

    async def _refuse(self, response: Response, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await WebSocket(scope, receive, send).send_denial_response(response)
        connection, via = HTTPConnection(scope), _via(scope["path"].removeprefix(self._prefix))
        # A page posts its queries too, and goes on with them after its session has ended.
        is_stale_page = (
            response.status_code == HTTPStatus.UNAUTHORIZED
            and via == "ui"
            and "origin" in connection.headers
        )
        if could_change(scope) and not is_stale_page:
            actor = self._credentials.identify(connection, via) or stranger(connection, via)
            # Someone with no role must not be able to fill the disk.
            if actor.grants or self._refused.admit(f"{actor.name} {actor.address}"):
                log_refusal(self._settings.root, actor, scope, response.status_code)
        return await response(scope, receive, send)

    def _check_credentials(
        self, connection: HTTPConnection, path: str, via: Via
    ) -> Response | None:
        """Puts the actor into the scope, or returns the answer to give in the route's place."""
        is_get = _method(connection.scope) == "GET" and via == "ui"
        if is_get and "token" in (query := connection.query_params):
            rest = urlencode([pair for pair in query.multi_items() if pair[0] != "token"])
            return self._sign_in.with_token(connection, query["token"], _place(path, rest))
        actor = self._credentials.identify(connection, via)
        is_page = is_get and "text/html" in connection.headers.get("accept", "")
        if actor and actor.grants:
            connection.scope["user"] = actor
            return None
        if actor:
            text = f"No rule gives {actor.name} a role. Ask for one under access: in platform.yaml."
            page = (
                self._sign_in.page(text, HTTPStatus.FORBIDDEN, user=actor.name) if is_page else None
            )
            return page or _refusal(path, HTTPStatus.FORBIDDEN, "PermissionDenied", text)
        if bearer_token(connection) is not None:
            if self._credentials.note_bad_token(connection, via):
                text = "The token is wrong, has expired or was revoked. Ask an admin for a new one."
                return _refusal(path, HTTPStatus.UNAUTHORIZED, "NotSignedIn", text)
            text = "Too many bad tokens have come from here. Correct the token."
            return _refusal(path, HTTPStatus.TOO_MANY_REQUESTS, "TooManyTries", text)
        if is_page:
            place = _place(path, connection.scope["query_string"].decode("latin-1"))
            address = f"{self._prefix}/sign-in?{urlencode({'next': place})}"
            return RedirectResponse(address, HTTPStatus.SEE_OTHER)
        text = (
            "This needs a sign-in. Send the header Authorization: Bearer TOKEN, or open /sign-in."
        )
        return _refusal(path, HTTPStatus.UNAUTHORIZED, "NotSignedIn", text)


def too_large(limit: int) -> str:
    return f"The request is over {limit >> 20} MiB. Put large data in a file, and send its path."


def check_graphql(request: Request) -> Response | None:
    """Returns the response that refuses an HTTP request for GraphQL, or None to let it run."""
    content_type = request.headers.get("content-type", "")
    queries = request.query_params.getlist("query")
    refusal = rules.graphql_refusal(request.method, content_type, queries)
    return _refusal("/graphql", refusal.status, "BadInput", refusal.message) if refusal else None


def _via(path: str) -> Via:
    return "api" if path.startswith(API) else "ui"


def _method(scope: Scope) -> str:
    return rules.WEBSOCKET if scope["type"] == "websocket" else str(scope["method"])


def _place(path: str, query: str) -> str:
    return f"{quote(path)}?{query}" if query else quote(path)


def _refusal(path: str, status: HTTPStatus, code: str, text: str) -> Response:
    headers = {
        HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
        HTTPStatus.METHOD_NOT_ALLOWED: {"Allow": "POST"},
        HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "60"},
    }.get(status)
    if _via(path) == "api":
        return worded(code, path, text).response(status, headers)
    return PlainTextResponse(f"{text}\n", status, headers)
