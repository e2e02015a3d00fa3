"""Calls a web address exactly as it is written. The address is a secret, so no message shows it."""

import os
import ssl
import string
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from http.client import HTTPException, InvalidURL, responses
from urllib import request
from urllib.error import URLError
from urllib.parse import quote, unquote_to_bytes, urlsplit

import certifi

from notebook_platform.base.errors import NbpError

SENDER = "Notebook Platform"
TIMEOUT = 30.0
"""Seconds to wait for an answer. A server that takes longer may get the alert again."""


class Refusal(NbpError):
    """A server has answered with something other than success."""

    def __init__(self, status: int, retry_after: str | None) -> None:
        answer = f"{status} {responses.get(status, '')}".strip()
        advice = " A redirect is not followed. Give the final address." * (300 <= status < 400)
        super().__init__(f"The server answered {answer}.{advice}")
        self.wait = _wait_of(retry_after or "")
        """How long the server asked to be left alone."""


def call(url: str, body: bytes | None = None, headers: Mapping[str, str] = {}) -> None:
    """Makes a GET, or with a body a POST, and raises `NbpError` unless the answer is a 2xx."""
    try:
        context = ssl.create_default_context()
        context.load_verify_locations(os.environ.get("REQUESTS_CA_BUNDLE") or certifi.where())
        # Apprise and requests both rewrite addresses. With only these handlers, nothing redirects.
        opener = request.OpenerDirector()
        opener.add_handler(request.ProxyHandler())
        opener.add_handler(request.HTTPHandler())
        opener.add_handler(request.HTTPSHandler(context=context))
        with opener.open(_request(url, body, headers), timeout=TIMEOUT) as response:
            if not 200 <= response.status < 300:
                raise Refusal(response.status, response.headers["Retry-After"])
    except (ValueError, InvalidURL):
        raise NbpError(
            "Its URL is not a web address. Write it like https://host/path, and percent-encode "
            "symbols in a password."
        ) from None
    except (OSError, HTTPException) as error:
        cause = error.reason if isinstance(error, URLError) else error
        words = cause if isinstance(cause, OSError) else "the answer is not HTTP"
        raise NbpError(f"The request failed: {words}.") from None


def _request(url: str, body: bytes | None, headers: Mapping[str, str]) -> request.Request:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError
    login, _, host = parts.netloc.rpartition("@")
    headers = {"User-Agent": SENDER, **headers}
    if login:
        user, _, password = login.partition(":")
        token = b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
        headers["Authorization"] = f"Basic {token}"
    # Only spaces and letters outside ASCII are encoded, since HTTP cannot carry them.
    target = quote(url.partition(f"//{parts.netloc}")[2], safe=string.punctuation)
    slash = "" if target.startswith("/") else "/"
    return request.Request(f"{parts.scheme}://{host}{slash}{target}", body, headers)


def _wait_of(retry_after: str) -> timedelta:
    """Reads a Retry-After header, which holds either seconds or a date."""
    with suppress(ValueError, OverflowError):
        if retry_after.strip().isdigit():
            return timedelta(seconds=int(retry_after))
        moment = parsedate_to_datetime(retry_after)
        return max(moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC), timedelta())
    return timedelta()
