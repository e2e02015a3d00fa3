"""Serves the pages for signing in and out."""

from http import HTTPStatus
from urllib.parse import parse_qs, urlencode, urlsplit

from jinja2 import Environment, PackageLoader
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from notebook_platform.base.errors import NbpError
from notebook_platform.server import rules
from notebook_platform.server.credentials import Credentials
from notebook_platform.server.oidc import Provider
from notebook_platform.server.settings import Settings

PAGES = Environment(loader=PackageLoader("notebook_platform.server", "pages"), autoescape=True)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",
    # The address may hold a token.
    "Referrer-Policy": "strict-origin",
}
_RETURN_KEY = "next"
# A cookie holds 4,096 bytes.
_RETURN_LENGTH = 1000


class SignIn:
    def __init__(self, settings: Settings, credentials: Credentials, prefix: str) -> None:
        self._settings, self._credentials, self._prefix = settings, credentials, prefix

    def routes(self) -> list[Route]:
        return [
            Route("/sign-in", self._show, methods=["GET"]),
            Route("/sign-in", self._submit, methods=["POST"]),
            Route("/sign-in/provider", self._to_provider, methods=["GET"]),
            Route("/sign-in/callback", self._from_provider, methods=["GET"]),
            Route("/sign-out", self._sign_out, methods=["POST"]),
        ]

    def page(
        self, notice: str = "", status: int = HTTPStatus.OK, *, place: str = "/", user: str = ""
    ) -> Response:
        oidc = self._settings.access.oidc
        text = PAGES.get_template("sign_in.html").render(
            prefix=self._prefix,
            provider=oidc and urlsplit(oidc.issuer).hostname,
            notice=notice,
            is_error=status != HTTPStatus.OK,
            place=place,
            user=user,
        )
        return HTMLResponse(text, status, _HEADERS)

    def with_token(self, connection: HTTPConnection, token: str, place: str) -> Response:
        if self._credentials.sign_in_with_token(connection, token):
            return self._go_to(place)
        if self._credentials.note_bad_token(connection, "ui"):
            notice = "That token is wrong, has expired or was revoked."
            return self.page(notice, HTTPStatus.UNAUTHORIZED, place=place)
        notice = "Too many bad tokens have come from here. Check the token."
        return self.page(notice, HTTPStatus.TOO_MANY_REQUESTS, place=place)

    async def _show(self, request: Request) -> Response:
        query = request.query_params
        if self._credentials.identify(request, "ui"):
            return self._go_to(query.get("next", "/"))
        if self._settings.access.oidc and "next" in query:
            return self._go_to(f"/sign-in/provider?{urlencode({'next': query['next']})}")
        notice = "You have signed out." if "out" in query else ""
        return self.page(notice, place=query.get("next", "/"))

    async def _submit(self, request: Request) -> Response:
        form = parse_qs((await request.body()).decode(errors="replace"))
        return self.with_token(request, form.get("token", [""])[0], form.get("next", ["/"])[0])

    async def _to_provider(self, request: Request) -> Response:
        place = request.query_params.get("next", "/")
        request.session[_RETURN_KEY] = place if len(place) <= _RETURN_LENGTH else "/"
        base = (
            rules.public_origin(self._settings.urls)
            or f"{request.url.scheme}://{request.url.netloc}"
        )
        try:
            return await self._provider().redirect(
                request, f"{base}{self._prefix}/sign-in/callback"
            )
        except NbpError as error:
            return self.page(str(error), HTTPStatus.BAD_GATEWAY, place=place)

    async def _from_provider(self, request: Request) -> Response:
        place = request.session.pop(_RETURN_KEY, "/")
        try:
            provider = self._provider()
            name, groups = await provider.person(request)
        except NbpError as error:
            return self.page(str(error), HTTPStatus.UNAUTHORIZED, place=place)
        self._credentials.sign_in_person(request, provider.issuer, name, groups)
        return self._go_to(place)

    async def _sign_out(self, request: Request) -> Response:
        self._credentials.sign_out(request)
        return self._go_to("/sign-in?out")

    def _provider(self) -> Provider:
        if oidc := self._settings.access.oidc:
            return Provider(oidc, self._settings.root)
        raise NbpError("platform.yaml names no provider under access.oidc. Sign in with a token.")

    def _go_to(self, place: str) -> Response:
        return RedirectResponse(
            self._prefix + rules.own_page(place), HTTPStatus.SEE_OTHER, _HEADERS
        )
