"""Reads and adds the files of each output's version log.

<storage root>/<output>/versions/0000000001.json   the log; numbers have no gaps
<storage root>/<output>/latest/1                   shows that the log is at least this long
<storage root>/<output>/kept_from/1                the oldest version whose data is kept
"""

import re
import zlib
from contextlib import suppress
from functools import partial
from typing import TypeVar

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.base.records import load_record
from notebook_platform.outputs.commit_rules import (
    OutputState,
    full_listings,
    state_of,
)
from notebook_platform.outputs.errors import NewerFormat, output_error
from notebook_platform.outputs.manifest import (
    FORMAT,
    Batch,
    Version,
)
from notebook_platform.outputs.storage import Storage
from notebook_platform.registry.models.outputs import IDENTIFIER
from notebook_platform.registry.windows import Span

_Stored = TypeVar("_Stored", Version, Batch)


class VersionLog:
    """The logs in one storage root, as their files stand."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._log: dict[str, list[Version]] = {}
        """The entries that each output's last state was made of."""

    def _is_published(self, name: str) -> bool:
        return self.storage.exists(_entry(name, 1)) or bool(self.storage.children(_marks(name)))

    def keys(self) -> list[str]:
        """Returns the lower-case name of each output that has a folder, even with no version."""
        with self.storage.named_errors("list the outputs"):
            children = self.storage.children("")
        return [name for name in children if IDENTIFIER.fullmatch(name) and name == name.lower()]

    def versions(self, name: str, first: int, last: int) -> list[Version]:
        paths = [_entry(name, number) for number in range(first, last + 1)]
        with self.storage.named_errors(f'read the output "{name}"'):
            try:
                contents = self.storage.read(paths)
            except FileNotFoundError:
                missing = next(path for path in paths if not self.storage.exists(path))
                raise output_error(
                    f'{self.storage.address(missing)} is missing, so what "{name}" holds is '
                    "unknown. Restore it from a backup."
                ) from None
        return list(map(partial(parse_record, Version), contents, map(self.storage.address, paths)))

    def state_at(self, version: Version, near: Span | None = None) -> OutputState:
        """Returns a version with all the writes that it holds, or with those near a window."""
        known = self._log.get(version.name.lower())
        if not known or known[-1] != version:
            known = [*self.versions(version.name, version.base, version.number - 1), version]
            self._log[version.name.lower()] = known
        try:
            return state_of(known, near)
        except (KeyError, ValueError, zlib.error):
            raise _damaged(self.storage.address(_entry(version.name, version.base))) from None

    def kept_version(self, name: str, number: int) -> Version:
        oldest, last = self.oldest_kept(name), self._last_number(name)
        if not oldest <= number <= last:
            cause = "was deleted by `nbp clean`" if 0 < number < oldest else "does not exist"
            raise NbpError(f'Version {number} of "{name}" {cause}. Use {oldest} to {last}.')
        return self._version(name, number)

    def oldest_kept(self, name: str) -> int:
        with self.storage.named_errors(f'read the output "{name}"'):
            return max(self._numbers(f"{name.lower()}/kept_from"), default=1)

    def expire_before(self, name: str, number: int) -> None:
        """Marks earlier versions as gone. Their files may be deleted afterwards."""
        folder = f"{name.lower()}/kept_from"
        oldest = self.oldest_kept(name)
        if number <= oldest:
            return
        first_needed = self._version(name, number).base
        self.storage.create(f"{folder}/{number}", b"")
        self.storage.remove(f"{folder}/{oldest}")
        # Full listings are the only large entries. A deleted entry's number could be taken again.
        for listed in full_listings(oldest, first_needed):
            self.storage.blank(_entry(name, listed))

    def _create(self, version: Version) -> bool:
        """Adds a version to the log, unless its number has been taken."""
        name, number = version.name, version.number
        content = version.model_dump_json().encode()
        with self.storage.named_errors(f'publish the output "{name}"'):
            is_created = self.storage.create(_entry(name, number), content)
            # A client that lost the server's answer tries again, and then meets its own file.
            if not is_created and self.storage.read([_entry(name, number)]) != [content]:
                return False
        # The data is published by now, and the next version's mark serves as well.
        with suppress(TaskError), self.storage.named_errors("mark the latest version"):
            self.storage.create(f"{_marks(name)}/{number}", b"")
            for older in self._numbers(_marks(name)):
                if older < number:
                    self.storage.remove(f"{_marks(name)}/{older}")
        return True

    def _version(self, name: str, number: int) -> Version:
        return self.versions(name, number, number)[0]

    def _last_version(self, name: str) -> Version | None:
        number = self._last_number(name)
        return self._version(name, number) if number else None

    def _last_number(self, name: str) -> int:
        """Returns the number of the latest version, or 0."""
        # Without the mark, the loss of the last file would make the version before look current.
        with self.storage.named_errors(f'read the output "{name}"'):
            known = self._numbers(_marks(name)) or self._numbers(f"{name.lower()}/versions")
            number = max(known, default=0)
            while self.storage.exists(_entry(name, number + 1)):
                number += 1
            return number

    def _numbers(self, folder: str) -> list[int]:
        names = (name.removesuffix(".json") for name in self.storage.children(folder))
        return [int(name) for name in names if re.fullmatch(r"[0-9]+", name)]


def _marks(name: str) -> str:
    return f"{name.lower()}/latest"


def _entry(name: str, number: int) -> str:
    return f"{name.lower()}/versions/{number:010}.json"


def parse_record(kind: type[_Stored], content: bytes, address: str) -> _Stored:
    newer_error = partial(NewerFormat, ErrorCode.OUTPUT_ERROR)
    try:
        return kind.model_validate(load_record(content, address, output_error, newer_error, FORMAT))
    except ValueError:
        raise _damaged(address) from None


def _damaged(address: str) -> TaskError:
    return output_error(f"{address} is damaged. Restore it from a backup.")
