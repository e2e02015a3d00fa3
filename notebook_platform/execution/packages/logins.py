"""Keeps the credentials in packages' addresses out of files, records and messages."""

import re
from collections.abc import Iterable, Mapping

from notebook_platform.execution.redaction import REDACTED, Redactor

# `git@` names no one, and is needed to connect.
_LOGIN = re.compile(r"(?<=://)(?!git@)([^/\s]+)@([^/\s]*)")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")


def without_logins(text: str) -> str:
    return _LOGIN.sub(r"\2", text)


def masked(text: str) -> str:
    return _LOGIN.sub(rf"{REDACTED}@\2", text)


def expanded(line: str, env: Mapping[str, str]) -> str:
    """Fills in each `${NAME}`, as pip does in a requirements file."""
    return _VARIABLE.sub(lambda found: env.get(found[1]) or found[0], line)


def unexpanded(url: str, lines: Iterable[str], env: Mapping[str, str]) -> str:
    """Puts back into an address the lines' variables, whose values may be a token or signature."""
    for name in _VARIABLE.findall("\n".join(lines)):
        if env.get(name):
            whole = rf"(?<=[/=?]){re.escape(env[name])}(?=$|[/&#])"
            url = re.sub(whole, f"${{{name}}}", url)
    return url


def with_logins(pin: str, lines: Iterable[str]) -> str:
    """Gives a pin's address the login that the lines have for its host."""
    for login, host in _LOGIN.findall("\n".join(lines)):
        pin = pin.replace(f"://{host}/", f"://{login}@{host}/", 1)
    return pin


def hide_logins(text: str, redactor: Redactor) -> None:
    """Teaches the redactor each login in the text."""
    for login, _ in _LOGIN.findall(text):
        redactor.add(f"://{login}@")


def logins_as_variables(text: str, env: Mapping[str, str], variables: dict[str, str]) -> str:
    """Returns a requirements file that holds no login, and adds the variables that it needs."""

    def moved(found: re.Match[str]) -> str:
        name = f"NBP_LOGIN_{len(variables)}"
        variables[name] = expanded(found[1], env)
        return f"${{{name}}}@{found[2]}"

    return _LOGIN.sub(moved, text)
