"""Finds the credentials inside a secret that is an address, a connection string or JSON."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, unquote_plus

_SENSITIVE = r"key|secret|password|passwd|passphrase|pwd|token|credentials?|connection_string"
_SENSITIVE_NAME = re.compile(rf"({_SENSITIVE})$", re.IGNORECASE)
_NAME = rf"(?i:{_SENSITIVE}|signature|\b(?:pass|sig|auth|code))\s*=\s*"
_QUOTED = r"""\{((?:[^}]|\}\})*)\}|"([^"]*)"|'([^']*)'"""
# The second way is for a password with symbols that should have been escaped. A port is none.
_LOGIN = re.compile(r"://([^:/@\s]*):(?:([^/?#\s]*)|(?!\d+[/?#;])([^@]*))@")
_HOST = re.compile(r"(?<=[/@])[\w-]+(\.[\w-]+)+(?=$|[:/?;,])(?![^/?]*@)")
_TOKEN = re.compile(
    r"(?=[A-Za-z]*\d|[A-Z]{8}|(?:[a-z]{0,3}[A-Z]){5})[A-Za-z\d]{16}|[\da-f]{8}(-[\da-f]{4}){3}"
)
_PLACE_NAME = re.compile(
    r"(^|[\W_]|db|pg)((user|host|database|schema|catalog|bucket|region|endpoint)(.?(name|url))?"
    r"|(db|account|server|table).?name|port|path|folder|dir|directory)$",
    re.IGNORECASE,
)
_PLACE = re.compile(r"(\w+://)?[\w./-]+(:\d+[\w./-]*)?")


def names_a_place(name: str, value: str) -> bool:
    """Returns whether a setting holds only a user's name, a host, a path or the like."""
    is_credential = re.search(r"(?i)passw|pwd|token", name) or _TOKEN.search(value)
    return bool(_PLACE_NAME.search(name) and _PLACE.fullmatch(value) and not is_credential)


def is_sensitive(name: str) -> bool:
    """Returns whether a setting's name says that it holds a credential."""
    return bool(_SENSITIVE_NAME.search(name))


def logins_in(secret: str) -> list[tuple[str, str]]:
    """Returns the user and the password of each address, as they are written."""
    return [(user, plain or raw) for user, plain, raw in _LOGIN.findall(secret) if plain or raw]


def parts_of(secret: str) -> set[str]:
    """Returns the passwords, keys and tokens in a secret, as written and as programs read them."""
    members = _members(secret)
    texts = [text for _, text in members] or [secret]
    found = {text for name, text in members if is_sensitive(name)}
    for text in texts:
        found.update(_in_pairs(text))
        if "://" in text or text.startswith(("?", "sv=")):
            for part in _in_address(text):
                found |= {part, unquote(part), unquote_plus(part)}
    return {part for part in found if part.strip()} - {secret}


def _members(secret: str) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] = []

    def note(pairs: dict[str, Any]) -> None:
        found.extend((name, text) for name, text in pairs.items() if isinstance(text, str))

    with suppress(ValueError, RecursionError):
        json.loads(secret, object_hook=note)
    return found


def _in_pairs(text: str) -> Iterator[str]:
    """Yields the credentials of `a=b;c=d`, as ODBC has it, or of PostgreSQL's `a=b c=d`."""
    if ";" in text or not re.search(r"://|^\S+&\S+$", text):
        plain = r"([^;]*)" if ";" in text else r"(\S*)"
        for braced, *others in re.findall(f"{_NAME}(?:{_QUOTED}|{plain})", text):
            yield from (braced, braced.replace("}}", "}"), *map(str.strip, others))


def _in_address(address: str) -> Iterator[str]:
    yield from (password for _, password in logins_in(address))
    yield from re.findall(rf"{_NAME}([^&#;\s]*)", address)
    # A webhook keeps its token in the path, and some services take one as the user or the host.
    pieces = re.split(r"[/:@?&=;#\s]", _HOST.sub("", address, count=1))
    yield from filter(_TOKEN.search, pieces)
