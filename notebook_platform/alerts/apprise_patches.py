"""Reaches two things that Apprise has no option for: a mail's Message-ID, and servers' answers.

The patches change nothing outside an `exchange`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from notebook_platform.alerts.webhook import Refusal
from notebook_platform.runtime.integrations.patches import Patch, apply


@dataclass
class Exchange:
    alert_id: str
    refusal: Refusal | None = None
    """The last answer over HTTP, if it was a redirect or asked for a later try."""


_current: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


@contextmanager
def exchange(alert_id: str) -> Iterator[Exchange]:
    token = _current.set(current := Exchange(alert_id))
    try:
        yield current
    finally:
        _current.reset(token)


def _message_id(original: Callable[..., str], *arguments: Any, **options: Any) -> str:
    made, current = original(*arguments, **options), _current.get()
    return f"<{current.alert_id}@{made.rpartition('@')[2]}" if current else made


def _note_answer(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    response = original(*arguments, **options)
    if current := _current.get():
        retry_after = response.headers.get("Retry-After")
        is_refusal = response.is_redirect or (retry_after and not response.ok)
        current.refusal = Refusal(response.status_code, retry_after) if is_refusal else None
    return response


apply(
    Patch("apprise.plugins.email.base", ["make_msgid"], _message_id),
    Patch("requests.adapters:HTTPAdapter", ["send"], _note_answer),
)
