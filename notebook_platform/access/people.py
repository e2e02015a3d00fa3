"""Keeps each person's groups, which no cookie could hold, and when that person last signed out."""

import time
from pathlib import Path

from pydantic import BaseModel

from notebook_platform.access.tokens import access_folder, digest_of
from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.locks import locked
from notebook_platform.base.records import dump_record, load_record
from notebook_platform.registry.project import Project


class Person(BaseModel):
    groups: frozenset[str] = frozenset()
    """These are the groups that the provider gave at the latest sign-in."""
    signed_out: float = 0


class People:
    def __init__(self, project: Project) -> None:
        self._folder = access_folder(project) / "people"

    def find(self, name: str) -> Person:
        file = self._file(name)
        try:
            return Person.model_validate(load_record(file.read_bytes(), file, NbpError))
        except FileNotFoundError:
            return Person()

    def sign_in(self, name: str, groups: frozenset[str]) -> None:
        self._update(name, groups=groups)

    def sign_out(self, name: str) -> None:
        """Ends every session that the person has begun so far, in any browser."""
        self._update(name, signed_out=time.time())

    def _update(self, name: str, **changes: object) -> None:
        with locked(self._folder / ".lock"):
            person = self.find(name).model_copy(update=changes)
            write_file(self._file(name), dump_record(person.model_dump(mode="json")), durable=True)

    def _file(self, name: str) -> Path:
        return self._folder / f"{digest_of(name)}.json"
