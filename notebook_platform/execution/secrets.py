"""Gives a task the secrets of platform.yaml that it may read, and the redactors for them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError, suggest
from notebook_platform.execution.attempt import Attempt
from notebook_platform.execution.redaction import DISTINCTIVE, REDACTED, Redactor
from notebook_platform.execution.variables import secret_sources
from notebook_platform.registry.project import Project


def declared_secrets(project: Project) -> Iterator[str]:
    platform = project.platform
    declared = secret_sources([platform.secrets, platform.destinations, platform.accounts])
    for source in (*declared, *platform.spark.secrets):
        # One that is missing is an error only for a task that asks for it.
        with suppress(NbpError):
            yield source.reveal(project.root)


def without_secrets(project: Project, rows: Iterable[Iterable[str | None]]) -> list[list[Any]]:
    """Returns the rows with secrets redacted. A short secret counts only as a whole cell."""
    secrets = set(filter(None, declared_secrets(project)))
    redactor = Redactor(secret for secret in secrets if len(secret) >= DISTINCTIVE)
    return [[REDACTED if cell in secrets else redactor.data(cell) for cell in row] for row in rows]


class Secrets:
    def __init__(self, attempt: Attempt) -> None:
        self._project = attempt.project
        self._scopes = attempt.secret_scopes
        self.in_results = Redactor(attempt.redacted, spares_chance=True)
        """Redacts the secrets that this task was given from values that later tasks use."""
        distinctive = (one for one in declared_secrets(attempt.project) if len(one) >= DISTINCTIVE)
        self.in_output = Redactor([*attempt.redacted, *distinctive])
        """Redacts those, and every distinctive declared secret, from what people read."""

    def names(self) -> dict[str, list[str]]:
        scopes = self._project.platform.secrets
        return {
            scope: list(keys)
            for scope, keys in scopes.items()
            if self._scopes is None or scope in self._scopes
        }

    def get(self, scope: str, key: str) -> str:
        readable = self.names()
        if scope in self._project.platform.secrets and scope not in readable:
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
        value = self._project.platform.secrets[scope][key].reveal(self._project.root)
        self.add(value)
        return value

    def add(self, secret: str) -> None:
        self.in_results.add(secret)
        self.in_output.add(secret)
