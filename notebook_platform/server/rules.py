"""Judges requests and addresses. A rule for refusing returns a refusal, or None."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from graphql import GraphQLError, OperationDefinitionNode, OperationType, parse

WEBSOCKET = "WEBSOCKET"
"""This stands for the method of a request that opens a WebSocket."""

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"([\w.-]+|\[[\da-f:.]+\])(:\d+)?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class HttpRefusal:
    """A refusal is an HTTP status, with a message that gives the cause and the remedy."""

    status: HTTPStatus
    message: str


class _Origin(NamedTuple):
    scheme: str
    name: str
    port: int


def host_refusal(host: str, urls: Iterable[str]) -> HttpRefusal | None:
    """Refuses a Host header that names neither loopback nor the host of one of the URLs."""
    # A page can point its own DNS name at this machine, and is then of the same origin.
    target = _origin_of(f"http://{host}") if _HOST.fullmatch(host) else None
    if target and (_is_loopback(target.name) or target.name in [o.name for o in _origins(urls)]):
        return None
    return HttpRefusal(
        HTTPStatus.FORBIDDEN,
        f'This server does not answer to the host "{host}". Open it as localhost, or set url: in '
        "platform.yaml to its full address, such as https://notebooks.example.com. "
        "If that is set, check the file with `nbp validate`.",
    )


def origin_refusal(
    method: str, origin: str | None, host: str, urls: Iterable[str]
) -> HttpRefusal | None:
    """Refuses a WebSocket or an unsafe method that comes from a page of another origin."""
    # Browsers always send Origin with these, so a request without one comes from no page.
    if method in _SAFE_METHODS or origin is None:
        return None
    if page := _origin_of(origin):
        # Proxies drop the port from Host, so a bare public name does not say which one is ours.
        has_port = re.search(r":\d+$", host)
        is_direct = page == _origin_of(f"{page.scheme}://{host}")
        if page in _origins(urls) or (is_direct and (has_port or _is_loopback(page.name))):
            return None
    return HttpRefusal(
        HTTPStatus.FORBIDDEN,
        f'This request comes from a page at "{origin}", and only the web UI\'s own pages may send '
        "it. If that is the UI's address behind a proxy, set it as url: in platform.yaml.",
    )


def graphql_refusal(method: str, content_type: str, queries: Iterable[str]) -> HttpRefusal | None:
    """Refuses a POST that is not JSON, and any other request whose URL does more than query."""
    if method == "POST":
        # A browser asks the server first before it sends JSON to another origin.
        if content_type.partition(";")[0].strip().lower() == "application/json":
            return None
        return HttpRefusal(
            HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
            "GraphQL takes only JSON, since any web page can post a form. "
            'Send {"query": "..."} with Content-Type: application/json.',
        )
    if all(map(_only_reads, queries)):
        return None
    return HttpRefusal(
        HTTPStatus.METHOD_NOT_ALLOWED,
        f"A {method} request may hold only valid GraphQL queries, since any web page can send one. "
        "Send a mutation by POST, as JSON.",
    )


def without_prefix(path: str, prefix: str) -> str:
    """Returns a request's path below the prefix, whether or not a proxy has taken that off."""
    return (path.removeprefix(prefix) or "/") if f"{path}/".startswith(f"{prefix}/") else path


def own_page(place: str) -> str:
    """Returns a path to go back to after signing in, unless it would lead to another site."""
    return place if re.match(r"/(?![/\\])", place) and place.isprintable() else "/"


def public_origin(urls: Iterable[str]) -> str | None:
    """Returns the scheme, host and port of the first URL that is not on loopback."""
    for url in urls:
        if (origin := _origin_of(url)) and not _is_loopback(origin.name):
            return f"{origin.scheme}://{urlsplit(url).netloc}"
    return None


def is_behind_tls(host: str, urls: Iterable[str]) -> bool:
    """Returns whether a request with this Host header is for one of the URLs that have HTTPS."""
    names = [origin.name for origin in _origins(urls) if origin.scheme == "https"]
    return bool(names and (target := _origin_of(f"http://{host}")) and target.name in names)


def _only_reads(query: str) -> bool:
    try:
        definitions = parse(query).definitions
    except (GraphQLError, RecursionError):
        return False
    operations = (one for one in definitions if isinstance(one, OperationDefinitionNode))
    return all(one.operation is OperationType.QUERY for one in operations)


def _origins(urls: Iterable[str]) -> list[_Origin]:
    return [origin for origin in map(_origin_of, urls) if origin]


@lru_cache(maxsize=256)
def _origin_of(url: str) -> _Origin | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in _DEFAULT_PORTS and parts.hostname:
            name = parts.hostname.encode("idna").decode()
            return _Origin(parts.scheme, name, parts.port or _DEFAULT_PORTS[parts.scheme])
    return None


def _is_loopback(name: str) -> bool:
    try:
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
