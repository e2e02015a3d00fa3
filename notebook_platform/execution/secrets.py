"""Gives a task the secrets of platform.yaml that it may read, and the redactors for them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError, suggest
from notebook_platform.execution.attempt import Attempt
from notebook_platform.execution.redaction import REDACTED, Redactor, is_distinctive
from notebook_platform.execution.secret_parts import is_sensitive, names_a_place, parts_of
from notebook_platform.ingest.connections import find_connection, url_of
from notebook_platform.registry.environment_secrets import (
    all_connections,
    connections_in,
    only_elsewhere,
    secret_sources,
    secrets_in,
)
from notebook_platform.registry.project import Project


def redactor_of(project: Project) -> Redactor:
    """Returns the one redactor of all that people read, which everything in a process shares.

    It knows every distinctive secret of platform.yaml, and any other that a task here was given.
    """
    return _shared(project, is_for_values=False)


def value_redactor_of(project: Project) -> Redactor:
    """Returns the like for what later tasks compute with, which a needless find would fail.

    It knows a user's name, a host or a path only once a task here was given it.
    """
    return _shared(project, is_for_values=True)


def _shared(project: Project, *, is_for_values: bool) -> Redactor:
    redactor = _redactor_in(project.root, is_for_values)
    for name, secret in _declared(project):
        if is_distinctive(secret) and not (is_for_values and names_a_place(name, secret)):
            redactor.add(secret)
    return redactor


@cache
def _redactor_in(root: Path, spares_chance: bool) -> Redactor:
    return Redactor(spares_chance=spares_chance)


def _declared(project: Project) -> Iterator[tuple[str, str]]:
    """Yields each secret of platform.yaml after its name, which is empty for a sure credential."""
    platform, metastore = project.platform, project.platform.spark.metastore
    holders = [platform.destinations, platform.heartbeat, platform.accounts, platform.compute]
    others = [platform.access, metastore and metastore.password]
    sources = [("", one) for one in secret_sources([*holders, *others])]
    environments = platform.environments.values()
    for scopes in (platform.secrets, *(one.secrets for one in environments)):
        for scope, keys in scopes.items():
            sources += ((f"{scope}/{key}", one) for key, one in keys.items())
    for options in (platform.spark.conf, *(one.storage_options for one in environments)):
        # A region or an endpoint that is written into platform.yaml is no secret.
        sources += (
            (name, one) for name, one in options.items() if one.value is None or is_sensitive(name)
        )
    for _, one in all_connections(platform):
        # An address that is written into platform.yaml is no secret, unless it has a password.
        is_plain = one.url.value is not None and not parts_of(one.url.value)
        sources += (("", secret) for secret in (not is_plain and one.url, one.password) if secret)
    if (mirror := platform.spark.delta_jars) and (mirror.value is None or "@" in mirror.value):
        sources.append(("", mirror))
    for name, source in sources:
        # One that is missing is an error only for a task that asks for it.
        with suppress(NbpError):
            yield name, source.reveal(project.root)


def without_secrets(project: Project, rows: Iterable[Iterable[str | None]]) -> list[list[Any]]:
    """Redacts rows that are yet to be cut short. A short secret counts only as a whole cell."""
    secrets = {secret for _, secret in _declared(project) if secret}
    redactor = Redactor(filter(is_distinctive, secrets))
    return [[REDACTED if cell in secrets else redactor.data(cell) for cell in row] for row in rows]


class Secrets:
    def __init__(self, attempt: Attempt) -> None:
        self._project = attempt.project
        self._environment = attempt.environment
        self._scopes = attempt.secret_scopes
        self._connections = attempt.connections
        self.in_results = Redactor(spares_chance=True)
        """Redacts the secrets that this task was given from what its code hands to the step."""
        self.in_output = redactor_of(attempt.project)
        self._in_values = value_redactor_of(attempt.project)
        for secret in attempt.redacted:
            self.add(secret)

    def names(self) -> dict[str, list[str]]:
        scopes = secrets_in(self._project.platform, self._environment)
        return {
            scope: list(keys)
            for scope, keys in scopes.items()
            if self._scopes is None or scope in self._scopes
        }

    def get(self, scope: str, key: str) -> str:
        platform, readable = self._project.platform, self.names()
        if cause := only_elsewhere(platform, self._environment, scope, key):
            hint = "Give this environment a secret of that name in platform.yaml."
            raise TaskError(ErrorCode.PERMISSION_DENIED, f"{cause} {hint}")
        scopes = secrets_in(platform, self._environment)
        if scope in scopes and scope not in readable:
            raise TaskError(
                ErrorCode.PERMISSION_DENIED,
                f'The account of this run may not read the secret scope "{scope}". '
                "Allow it under accounts: in platform.yaml.",
            )
        if scope not in readable:
            hint = suggest(scope, readable)
            raise NbpError(f'The secret scope "{scope}" is not in platform.yaml. {hint}')
        if key not in readable[scope]:
            hint = suggest(key, readable[scope])
            raise NbpError(f'The secret scope "{scope}" has no key "{key}". {hint}')
        value = scopes[scope][key].reveal(self._project.root)
        self.add(value)
        return value

    def connection_names(self) -> list[str]:
        known = connections_in(self._project.platform, self._environment)
        return [name for name in known if self._connections is None or name in self._connections]

    def connection(self, name: str) -> str:
        """Returns a connection's URL, whose password is redacted from now on."""
        found = find_connection(self._project, self._environment, name, self._connections)
        url = url_of(found, name, self._project.root)
        if parts_of(url):
            self.add(url)
        return url

    def add(self, secret: str) -> None:
        self.in_results.add(secret)
        self.in_output.add(secret)
        self._in_values.add(secret)
