"""Gathers requirements from their several places, and fingerprints the local files they name."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.base.text import UnreadableText, read_text
from notebook_platform.execution.packages.resolution import normalized
from notebook_platform.sources.package_files import fingerprint

_FILE_OPTION = re.compile(r"(-[rcef]|--(?:requirement|constraint|editable|find-links))[ =]*(.+)")
_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:\[[^\]]*\])?\s*(?:[<>=!~@(].*)?")
_LOCAL = re.compile(r"(?P<name>[\w.\[\], -]+@\s*)?(?P<path>.+?)(?P<rest>(\[[\w, -]*\])?(\s*;.*)?)")
_INDEX_OPTION = re.compile(r"-[if]|--((extra-)?index-url|no-index|find-links|trusted-host)")
_ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass
class RequirementSet:
    lines: list[str] = field(default_factory=list)
    """The lines of a requirements file, with every path absolute."""
    files: dict[str, str] = field(default_factory=dict)
    """A digest of each local file or folder, so that a rebuilt wheel is installed anew."""

    @property
    def digests(self) -> list[str]:
        return [self.files[path] for path in sorted(self.files)]


def gather(groups: Iterable[tuple[Sequence[str], Path]], workspace: Path) -> RequirementSet:
    """Merges groups of requirements, each given with the folder that its paths start at.

    Where a later group names a package with a version, that replaces an earlier group's.
    """
    gathered = RequirementSet()
    for lines, folder in groups:
        added = _Reader(gathered.files, workspace).read(lines, folder, ())
        versioned = {_package(line) for line in added if re.search("[<>=~@]", line)} - {None}
        kept = [line for line in gathered.lines if _package(line) not in versioned]
        gathered.lines = kept + added
    # Indexes are asked in the order in which they are written.
    options = filter(is_index_option, dict.fromkeys(gathered.lines))
    gathered.lines = [*options, *sorted(set(filterfalse(is_index_option, gathered.lines)))]
    return gathered


def as_pip_reads(lines: Sequence[str], folder: Path) -> RequirementSet:
    """Reads the words of a pip command that runs in the folder."""
    files: dict[str, str] = {}
    return RequirementSet(_Reader(files, folder, start=folder).read(lines, folder, ()), files)


def is_index_option(line: str) -> bool:
    return bool(_INDEX_OPTION.match(line))


def package_name(line: str) -> str | None:
    named = _NAMED.fullmatch(line)
    return normalized(named[1]) if named else None


def _package(line: str) -> str | None:
    return None if ";" in line or "[" in line else package_name(line)


@dataclass
class _Reader:
    files: dict[str, str]
    workspace: Path
    start: Path | None = None
    """Where the paths of packages start, if not at the file that lists them."""

    def read(self, lines: Iterable[str], folder: Path, within: tuple[Path, ...]) -> list[str]:
        found = []
        for raw in lines:
            if line := re.sub(r"(^|\s)#.*", "", raw).strip():
                found += self._expand(line, folder, within)
        return found

    def _expand(self, line: str, folder: Path, within: tuple[Path, ...]) -> list[str]:
        option = _FILE_OPTION.fullmatch(line)
        if option and not _is_remote(option[2]):
            if option[1] in ("-e", "--editable"):
                return [f"-e {self._local(option[2], folder)}"]
            path = self._existing(option[2].strip("\"'"), folder)
            if option[1] not in ("-r", "--requirement"):
                self.files[str(path)] = fingerprint(path)
                return [f"{option[1]} {path.as_uri()}"]
            if path in within:
                raise _mistake(f"The requirements file {path} includes itself.")
            try:
                text = read_text(path).replace("\\\n", " ")
            except UnreadableText as error:
                raise _mistake(f"Cannot read {path}: {error}.") from None
            return self.read(text.splitlines(), path.parent, (*within, path))
        target = line.partition(";")[0].partition("[")[0].strip()
        is_path = "/" in line.partition(";")[0] or target.endswith(_ARCHIVES) or target == "."
        if is_path and not line.startswith("-") and not _is_remote(line):
            return [self._local(line, folder)]
        return [line]

    def _local(self, line: str, folder: Path) -> str:
        parts = _LOCAL.fullmatch(line)
        assert parts
        path = self._existing(parts["path"], self.start or folder)
        self.files[str(path)] = fingerprint(path)
        return f"{parts['name'] or ''}{path.as_uri()}{parts['rest'].replace(';', ' ;')}"

    def _existing(self, text: str, folder: Path) -> Path:
        if text.startswith("file:"):
            text = url2pathname(urlparse(text).path)
        if text.startswith("/Workspace/"):
            places = [self.workspace / text.removeprefix("/Workspace/")]
        else:
            places = [folder / text, self.workspace / text]
        if found := next((place for place in places if place.exists()), None):
            return Path(os.path.normpath(found))
        raise _mistake(f"The requirements name {text}, and {places[0]} does not exist.")


def _is_remote(text: str) -> bool:
    return "${" in text or ("://" in text and not re.search(r"(^|[@\s])file://", text))


def _mistake(message: str) -> TaskError:
    return TaskError(ErrorCode.ENVIRONMENT_ERROR, message)
