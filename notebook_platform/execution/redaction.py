"""Replaces secrets in text, in JSON and in streams."""

import base64
import re
import threading
from collections.abc import Iterable, Iterator
from copy import copy
from functools import cache
from typing import Any
from urllib.parse import unquote

from notebook_platform.execution.secret_parts import logins_in, parts_of
from notebook_platform.execution.spellings import Sought, has_escaped_letter

REDACTED = "[REDACTED]"
_DISTINCTIVE = 8
_TELLING_START = 16
"""The length from which a secret's prefix is redacted, as when an error's message cuts it off."""
_SHORTEST_BASE64 = 5
_PASSWORD_PLACES = (
    (":", "@"),
    *((f"assword{joint}", mark) for joint, mark in (("': '", "'"), ('": "', '"'), ("='", "'"))),
    *((name, mark) for name in ("assword=", "wd=", "WD=") for mark in ";& \n"),
)
_Find = tuple[int, int, Sought]


def why_unreadable(task: str, key: str) -> str:
    return (
        f'The task value "{key}" of "{task}" held a secret, which was replaced by {REDACTED}. '
        "Read the secret with dbutils.secrets.get or, if it is no secret, make it a parameter."
    )


def is_distinctive(text: str) -> bool:
    """Returns whether a text is unlikely to turn up by chance."""
    is_mixed = any(map(str.isalpha, text)) and any(map(str.isdecimal, text))
    return len(text) >= (6 if is_mixed else _DISTINCTIVE)


@cache
def _forms(secret: str) -> frozenset[Sought]:
    """Returns all that gives a secret away."""
    parts = parts_of(secret)
    # Addresses begin alike, and so do connection strings and the lines of a JSON file.
    found = {*_whole_forms(secret, has_usual_start=bool(parts or re.search(r'://|"', secret)))}
    for part in parts:
        # In postgresql://postgres:postgres@host, only the place tells the password from the rest.
        is_ordinary = part.isalpha() and secret.count(part) > 1
        if is_distinctive(part) and not is_ordinary:
            found |= _forms(part)
        else:
            for before, after in _PASSWORD_PLACES:
                text = before + part + after
                found.add(Sought(text, len(text), len(before), len(after)))
    for login in logins_in(secret):
        found.update(_in_base64(unquote(":".join(login)), has_usual_start=True))
    return frozenset(found)


def _whole_forms(secret: str, has_usual_start: bool) -> Iterator[Sought]:
    lines = (line.strip() for line in secret.splitlines())
    for text in (secret, secret.strip(), *(line for line in lines if len(line) >= _DISTINCTIVE)):
        yield Sought(text, len(text) if has_usual_start else min(len(text), _TELLING_START))
    yield from _in_base64(secret, has_usual_start)
    yield from _in_base64(secret.strip(), has_usual_start)


def _in_base64(secret: str, has_usual_start: bool) -> Iterator[Sought]:
    """Yields the secret as it reads after 0, 1 or 2 other bytes, as in a Basic authorization."""
    raw = secret.encode(errors="surrogateescape")
    for shift, mixed in enumerate((0, 2, 3)):
        # The characters at both ends also depend on the bytes around the secret.
        certain = (shift + len(raw)) * 4 // 3 - mixed
        enough = certain if has_usual_start else min(certain, _TELLING_START)
        if certain >= _SHORTEST_BASE64:
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                yield Sought(encode(bytes(shift) + raw).decode()[mixed:].rstrip("="), enough)


def _is_by_chance(form: str, text: str, start: int, end: int) -> bool:
    """Returns whether the match is a short word or number, such as a port, inside a longer one."""
    is_common = len(form) < _DISTINCTIVE and (form.isalpha() or form.isdecimal())
    return is_common and bool(
        re.search(r"\w", text[max(start - 1, 0) : start] + text[end : end + 1])
    )


def _replaced(text: str, finds: Iterable[_Find]) -> str:
    """Returns the text with one mark for each find, or for several that overlap."""
    kept, position = [], 0
    for start, end in sorted((start + one.before, end - one.after) for start, end, one in finds):
        if start >= position:
            kept.append(text[position:start])
        position = max(position, end)
    return REDACTED.join([*kept, text[position:]])


class Redactor:
    """Replaces the secrets that it has been told. With `spares_chance`, it is fit for data."""

    def __init__(self, secrets: Iterable[str] = (), *, spares_chance: bool = False) -> None:
        self._spares_chance = spares_chance
        self.secrets: frozenset[str] = frozenset()
        self._by_anchor: dict[str, set[Sought]] = {}
        self._lock = threading.Lock()
        for secret in secrets:
            self.add(secret)

    def add(self, secret: str) -> None:
        with self._lock:
            if secret.strip() and secret not in self.secrets:
                # Other threads may be reading the old one.
                by_anchor = {anchor: set(forms) for anchor, forms in self._by_anchor.items()}
                for form in _forms(secret):
                    by_anchor.setdefault(form.anchor, set()).add(form)
                self._by_anchor, self.secrets = by_anchor, self.secrets | {secret}

    def sparing_chance(self) -> "Redactor":
        """Returns a redactor of the secrets that are known now, with `spares_chance`."""
        other = copy(self)
        other._spares_chance = True
        return other

    def _scan(self, text: str) -> tuple[list[_Find], int]:
        """Returns the finds, and the first place at which more text could change them."""
        finds, unsettled, tries_all = [], len(text), has_escaped_letter(text)
        for anchor, forms in self._by_anchor.items():
            for form in forms if tries_all or anchor in text else ():
                for start, end, is_open in form.finds(text):
                    if is_open:
                        unsettled = min(unsettled, start)
                    if end and not (
                        self._spares_chance and _is_by_chance(form.text, text, start, end)
                    ):
                        finds.append((start, end, form))
        return finds, unsettled

    def text(self, text: str) -> str:
        return _replaced(text, self._scan(text)[0]) if self.secrets else text

    def data(self, value: Any) -> Any:
        """Returns JSON data with secrets redacted from its strings, keys and numbers."""
        if not self.secrets:
            return value
        match value:
            case str():
                return self.text(value)
            case dict():
                return {self.data(key): self.data(item) for key, item in value.items()}
            case list() | tuple():
                return [self.data(item) for item in value]
            case int() | float() if str(value) in self.secrets:
                return REDACTED
        return value

    def split(self, text: str) -> tuple[str, str]:
        """Redacts the start of a stream, and holds back an end that may begin a secret."""
        finds, cut = self._scan(text)
        for forms in self._by_anchor.values():
            cut = min(cut, *(form.unfinished_opening(text) for form in forms))
        for start, end, _ in sorted(finds, key=lambda find: -find[0]):
            if start < cut < end:
                cut = start
        return _replaced(text[:cut], (find for find in finds if find[0] < cut)), text[cut:]
