"""Sends requests to a server's API, and turns its refusals into `NbpError`."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

import requests

from notebook_platform.base.errors import NbpError
from notebook_platform.registry.findings import Diagnostic, RegistryError
from notebook_platform.service.json_text import json_text

EVERY_FIELD = "nbp-every-field"
"""As `Prefer`, this asks for the fields that `--json` leaves out too, which the commands print."""
ANY_REMEDY = "Change the request, and send it again."
"""This is the remedy of an error whose message has none."""
PAGE = 1000
_PATIENCE_SECONDS = 120
_CUTS = 5
_PIECE_BYTES = 1 << 20
_AWAY = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class _Away(NbpError):
    """The server did not answer, and may yet."""


def segment(text: str) -> str:
    """Returns a name as one part of a path."""
    if text.strip(".") == "" or "/" in text:
        raise NbpError(f'"{text}" is no name or id. Check the command.')
    return quote(text, safe="")


class Connection:
    def __init__(self, url: str, token: str) -> None:
        parts = urlsplit(url)
        if (
            parts.scheme not in ("http", "https")
            or not parts.hostname
            or parts.username
            or parts.query
        ):
            raise NbpError("NBP_URL is no server's address. Write it like https://nbp.example.com.")
        if not (token.isascii() and token.isprintable()):
            raise NbpError("NBP_TOKEN holds characters that no token has. Copy it again.")
        self.url, self._has_answered = url.rstrip("/").removesuffix("/api/v1"), False
        self._session = requests.Session()
        self._session.headers["Prefer"] = EVERY_FIELD
        # As `auth`, it keeps requests from sending a login of ~/.netrc in its place.
        self._session.auth = lambda request: _with_token(request, token)

    def get(self, path: str, **query: Any) -> Any:
        return self._json(self.send("GET", path, query=query))

    def change(
        self, method: str, path: str, body: Any = None, key: str | None = None, **query: Any
    ) -> Any:
        return self._json(self.send(method, path, query=query, body=body, key=key))

    def items(self, path: str, **query: Any) -> Iterator[Any]:
        """Yields a list's items, and asks for each page when it is needed."""
        while True:
            response = self.send("GET", path, query=query)
            yield from self._json(response)
            if "next" not in response.links:
                return
            query = dict(parse_qsl(urlsplit(response.links["next"]["url"]).query))

    def send(
        self, method: str, path: str, *, query: Any = None, body: Any = None, key: str | None = None
    ) -> requests.Response:
        """Returns a good answer. What is safe to repeat outlasts a restart of the server."""
        once = partial(self._send_once, method, path, query, body, key)
        return self._outlasting(once) if method == "GET" or key else once()

    def pieces(self, path: str, start: int, **query: Any) -> Iterator[bytes]:
        """Yields a stream's bytes from `start` on. One that is cut goes on where it stopped."""
        for _ in range(_CUTS):
            ask = partial(self._send_once, "GET", path, query | {"start": start}, stream=True)
            with self._outlasting(ask) as response, suppress(requests.RequestException):
                for piece in response.iter_content(_PIECE_BYTES):
                    start += len(piece)
                    yield piece
                return
        raise NbpError(f"{self.url} keeps breaking off its answer. Check the proxy before it.")

    def _outlasting(self, ask: Callable[[], requests.Response]) -> requests.Response:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return ask()
            except _Away:
                if not self._has_answered or time.monotonic() > deadline:
                    raise
            time.sleep(1)

    def _send_once(
        self,
        method: str,
        path: str,
        query: Any,
        body: Any = None,
        key: str | None = None,
        stream: bool = False,
    ) -> requests.Response:
        headers = {"Content-Type": "application/json"} | ({"Idempotency-Key": key} if key else {})
        try:
            response = self._session.request(
                method,
                f"{self.url}/api/v1{path}",
                params=query,
                data=None if body is None else json_text(body).encode(errors="backslashreplace"),
                headers=headers,
                timeout=(10, 300),
                # A redirect would turn a POST into a GET.
                allow_redirects=False,
                stream=stream,
            )
        except requests.exceptions.SSLError as error:
            if "CERTIFICATE" not in str(error):
                raise NbpError(f"{self.url} does not speak TLS. Check NBP_URL's scheme.") from None
            raise NbpError(
                f"The certificate of {self.url} is not trusted here. Name its authority's file in "
                "REQUESTS_CA_BUNDLE."
            ) from None
        except requests.RequestException as error:
            hint = "Check NBP_URL, and that the server runs."
            raise _Away(f"{self.url} does not answer ({type(error).__name__}). {hint}") from None
        if response.status_code in _AWAY:
            raise _Away(
                f"{self.url} answers {response.status_code}: it is not ready. Try again later."
            )
        self._has_answered = True
        if response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._error_in(response)
        return response

    def _error_in(self, response: requests.Response) -> NbpError:
        problem = self._json(response)
        if not isinstance(problem, dict) or "remedy" not in problem:
            return self._foreign(response)
        if problem["diagnostics"]:
            return RegistryError(Diagnostic(**one) for one in problem["diagnostics"])
        place = "" if problem["place"].startswith("/") else f"{problem['place']}: "
        return NbpError(
            f"{place}{problem['message']} {problem['remedy']}".removesuffix(f" {ANY_REMEDY}")
        )

    def _json(self, response: requests.Response) -> Any:
        try:
            return response.json()
        except requests.RequestException:
            raise self._foreign(response) from None

    def _foreign(self, response: requests.Response) -> NbpError:
        moved = f", and points to {response.headers['location']}" if response.is_redirect else ""
        return NbpError(
            f"{self.url} answers {response.status_code}, but not as the API does{moved}. Check "
            "NBP_URL, and that a proxy lets /api/ through."
        )


def _with_token(request: requests.PreparedRequest, token: str) -> requests.PreparedRequest:
    request.headers["Authorization"] = f"Bearer {token}"
    return request
