"""Keeps the owner's token, and the named API tokens, of which only hashes are stored."""

import hashlib
import os
import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import BaseModel

from notebook_platform.base.atomic import flush, write_file
from notebook_platform.base.errors import Conflict, NbpError, NotFound, suggest
from notebook_platform.base.locks import locked
from notebook_platform.base.records import dump_record, load_record
from notebook_platform.registry.models.access import Grant, Role
from notebook_platform.registry.project import TOKEN_VARIABLE, Project


class Token(BaseModel):
    """A named token's facts. Its text is shown once, when it is made."""

    name: str
    role: Role
    environments: list[str]
    workflows: list[str]
    created: datetime
    created_by: str
    expires: datetime

    @property
    def grant(self) -> Grant:
        return Grant(role=self.role, environments=self.environments, workflows=self.workflows)

    @property
    def has_expired(self) -> bool:
        return self.expires <= datetime.now(UTC)


def access_folder(project: Project) -> Path:
    return project.state / "access"


def digest_of(text: str) -> str:
    # A token has 256 random bits, so it needs no salt and no slow hash.
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def private_secret(project: Project, name: str) -> str:
    """Returns the random text in a file that only this user can read, made on first use."""
    file = access_folder(project) / name
    try:
        if file.exists() and not os.access(file, os.R_OK):
            # Another member of a shared project has served it.
            file = file.with_name(f"{name}.{os.geteuid()}")
        if not file.exists():
            with suppress(FileExistsError):
                write_file(file, secrets.token_hex(32), mode=0o600, durable=True, exclusive=True)
        text = file.read_text("utf-8").strip()
    except OSError as error:
        raise NbpError(f"Cannot use {file}: {error.strerror}. Make its folder writable.") from None
    if not text:
        raise NbpError(f"{file} is empty. Delete it, and a new one is made.")
    return text


def given_token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "").strip()


def owners_token(project: Project) -> str:
    """Returns the token that may do everything: `NBP_TOKEN`, or else the project's own."""
    return given_token() or private_secret(project, "token")


class TokenStore:
    """Has a file for each token, named by its hash, so a request costs one read."""

    def __init__(self, project: Project) -> None:
        self._folder = access_folder(project) / "tokens"

    def create(self, name: str, grant: Grant, lifetime: timedelta, by: str) -> tuple[Token, str]:
        """Returns a new token and its text. It takes the place of an expired one of that name."""
        now, text = datetime.now(UTC), f"nbp_{secrets.token_hex(32)}"
        times = {"created": now, "expires": now + lifetime}
        token = Token(name=name, created_by=by, **times, **grant.model_dump())
        with locked(self._folder / ".lock"):
            for file, other in self._stored():
                if other.name == name and not other.has_expired:
                    raise Conflict(f'A token is named "{name}". Revoke it, or choose another name.')
                if other.name == name:
                    file.unlink()
            record = dump_record(token.model_dump(mode="json"))
            write_file(self._file(digest_of(text)), record, durable=True)
        return token, text

    def revoke(self, name: str) -> Token:
        with locked(self._folder / ".lock"):
            stored = self._stored()
            for file, token in stored:
                if token.name == name:
                    file.unlink()
                    flush(self._folder)
                    return token
        raise NotFound(f"No token has that name. {suggest(name, (t.name for _, t in stored))}")

    def find(self, digest: str) -> Token | None:
        file = self._file(digest)
        try:
            return Token.model_validate(load_record(file.read_bytes(), file, NbpError))
        except FileNotFoundError:
            return None

    def all(self) -> list[Token]:
        return sorted((token for _, token in self._stored()), key=lambda token: token.name)

    def _stored(self) -> list[tuple[Path, Token]]:
        files = self._folder.glob("*.json")
        return [(file, token) for file in files if (token := self.find(file.stem))]

    def _file(self, digest: str) -> Path:
        return self._folder / f"{digest}.json"
