"""Replaces secrets in text, in JSON and in streams."""

import base64
import html
import json
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os.path import commonprefix
from typing import Any
from urllib.parse import quote, quote_plus

REDACTED = "[REDACTED]"
DISTINCTIVE = 8
"""The length from which a text is unlikely to turn up by chance."""
_TELLING_START = 16
"""The length from which a secret's prefix is redacted, as when an error's message cuts it off."""
_SENSITIVE_KEY = re.compile(r"(key|secret|password|passwd|pwd|token|credentials?)$", re.IGNORECASE)
_ELLIPSIS = re.compile(r"\.\.\.|…")


def why_unreadable(task: str, key: str) -> str:
    return (
        f'The task value "{key}" of "{task}" held a secret, which was replaced by {REDACTED}. '
        "Read the secret with dbutils.secrets.get or, if it is no secret, make it a parameter."
    )


def _spellings(secret: str) -> set[str]:
    """Returns the forms in which a secret usually gets printed."""
    raw = secret.encode(errors="surrogateescape")
    escaped = {repr(secret)[1:-1], repr(secret + "'\"")[1:-4], repr(raw)[2:-1], ascii(secret)[1:-1]}
    escaped |= {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    escaped |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    escaped |= {html.escape(secret), html.escape(secret, quote=False)}
    parts = {line.strip() for line in secret.splitlines()}
    parts.add(base64.b64encode(raw).decode().rstrip("="))
    return {secret, secret.strip(), *escaped, *(part for part in parts if len(part) >= DISTINCTIVE)}


def _occurrences(form: str, text: str) -> Iterator[tuple[int, int]]:
    """Yields the spans of a secret: whole, or cut short as pandas and Spark show a column."""
    opening = form[:DISTINCTIVE]
    if opening not in text:
        return
    for match in re.finditer(f"(?={re.escape(opening)})", text):
        start = match.start()
        if text.startswith(form, start):
            yield start, start + len(form)
            continue
        cut = _ELLIPSIS.search(text, start + DISTINCTIVE + 1, start + len(form) + 3)
        if cut and form.startswith(text[start : cut.start()]):
            yield start, cut.start()
        # Addresses begin alike, and so do the lines of a JSON file.
        elif text.startswith(form[:_TELLING_START], start) and not re.search(r'://|"', form):
            shared = commonprefix([form, text[start : start + len(form)]])  # noqa: RUF071
            yield start, start + len(shared)


def _members(secret: str) -> list[str]:
    """Returns the sensitive parts of a JSON secret, such as a service account's key file."""
    found: list[str] = []

    def note(pairs: dict[str, Any]) -> None:
        for key, value in pairs.items():
            if isinstance(value, str) and len(value) >= DISTINCTIVE and _SENSITIVE_KEY.search(key):
                found.append(value)

    with suppress(ValueError, RecursionError):
        json.loads(secret, object_hook=note)
    return found


def _is_by_chance(form: str, text: str, start: int, end: int) -> bool:
    """Returns whether the match is a short word or number, such as a port, inside a longer one."""
    is_common = len(form) < DISTINCTIVE and (form.isalpha() or form.isdecimal())
    return is_common and bool(
        re.search(r"\w", text[max(start - 1, 0) : start] + text[end : end + 1])
    )


class Redactor:
    def __init__(self, secrets: Iterable[str] = (), *, spares_chance: bool = False) -> None:
        self._spares_chance = spares_chance
        self._forms: tuple[str, ...] = ()
        self._lock = threading.Lock()
        for secret in secrets:
            self.add(secret)

    def add(self, secret: str) -> None:
        if secret.strip():
            forms = (form for one in (secret, *_members(secret)) for form in _spellings(one))
            with self._lock:
                self._forms = tuple({*self._forms, *forms})

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """Returns the spans of the secrets in the text, with those that overlap joined."""
        found = sorted(
            span
            for form in self._forms
            for span in _occurrences(form, text)
            if not (self._spares_chance and _is_by_chance(form, text, *span))
        )
        spans: list[tuple[int, int]] = []
        for start, end in found:
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((start, end))
        return spans

    def text(self, text: str) -> str:
        kept, position = [], 0
        for start, end in self._spans(text):
            kept.append(text[position:start])
            position = end
        return REDACTED.join([*kept, text[position:]])

    def data(self, value: Any) -> Any:
        """Returns JSON data with secrets redacted from its strings, keys and numbers."""
        if not self._forms:
            return value
        match value:
            case str():
                return self.text(value)
            case dict():
                return {self.data(key): self.data(item) for key, item in value.items()}
            case list() | tuple():
                return [self.data(item) for item in value]
            case int() | float() if str(value) in self._forms:
                return REDACTED
        return value

    def split(self, text: str) -> tuple[str, str]:
        """Redacts the start of a stream, and holds back an end that may begin a secret."""
        cut = len(text)
        for form in self._forms:
            at = text.find(form[0], max(0, len(text) - len(form) + 1), cut)
            while at >= 0 and not form.startswith(text[at:]):
                at = text.find(form[0], at + 1, cut)
            if at >= 0:
                cut = at
        if cut < len(text):
            cut = next((start for start, end in self._spans(text) if start < cut < end), cut)
        return self.text(text[:cut]), text[cut:]
