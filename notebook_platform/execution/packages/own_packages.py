"""Points a synced lock's editable packages at the project or the checkout that a task runs from.

They are built in a copy, so that no build writes to the project. One cached virtualenv serves
every checkout that has the same lock, so it holds the path of none.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

_RECORD = "own-packages.json"
_LINKED = "own-packages"
_PLACE = re.compile("\0([^\0]*)\0")
_FOLLOWER = (
    "import os, site; "
    f"at = os.path.join(os.environ.get('VIRTUAL_ENV') or os.devnull, {_LINKED!r}); "
    "os.path.isdir(at) and site.addsitedir(at)\n"
)
"""The line by which the cached virtualenv's own programs, such as `pytest`, follow the overlay."""
_GENERATED = "_nbp_generated"
_GENERATED_FINDER = '''\
"""Imports the modules that building the project's packages generated."""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        for suffix in (*EXTENSION_SUFFIXES, ".py"):
            if name + suffix in FILES:
                from importlib.util import spec_from_file_location

                return spec_from_file_location(name, os.path.join(__path__[0], name + suffix))


FILES = set(os.listdir(__path__[0]))
sys.meta_path.insert(0, Finder)
'''


@dataclass(frozen=True)
class OwnPackages:
    files: tuple[tuple[str, str], ...]
    """The name and the text of each file that makes a package importable, such as a `.pth`."""
    folders: tuple[Path, ...]
    """The folders that those files import from."""

    def link(self, overlay: Path, packages: Path) -> None:
        """Makes the packages importable in an overlay, given its folder and its site-packages."""
        linked = overlay / _LINKED
        linked.mkdir()
        for name, text in self.files:
            (linked / name).write_text(text, "utf-8", "surrogateescape")
        line = f"import site; site.addsitedir({str(linked)!a})\n"
        (packages / "nbp-own-packages.pth").write_text(line)


def detach(venv: Path, packages: Path, copies: Mapping[Path, str], folders: Iterable[Path]) -> None:
    """Takes the files that name the packages' copies out of a virtualenv, and records them.

    `copies` has each copy's path from the lock's folder, and `folders` are the import folders.
    """
    by_text = {str(copy): relative for copy, relative in copies.items()}
    longest_first = sorted(by_text, key=len, reverse=True)
    copied = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def template(text: str) -> str:
        return copied.sub(lambda found: f"\0{by_text[found[0]]}\0", text)

    texts = {
        file: file.read_text("utf-8", "surrogateescape")
        for file in sorted(packages.iterdir())
        if file.suffix in (".pth", ".py") and file.is_file()
    }
    moved = {file for file, text in texts.items() if copied.search(text)}
    finders = [file.stem for file in moved if file.suffix == ".py"]
    moved |= {
        file
        for file, text in texts.items()
        if file.suffix == ".pth" and any(f"import {finder}" in text for finder in finders)
    }
    record = {
        "files": {file.name: template(texts[file]) for file in sorted(moved)},
        "folders": [template(str(folder)) for folder in folders],
    }
    for file in moved:
        file.unlink()
    if moved:
        (packages / "nbp-own-packages.pth").write_text(_FOLLOWER)
    (venv / _RECORD).write_text(json.dumps(record))


def keep_generated(packages: Path, modules: Mapping[str, Path]) -> None:
    """Keeps the modules that a build wrote among the sources, each by its dotted file name."""
    if modules:
        (packages / _GENERATED).mkdir()
        for name, file in modules.items():
            shutil.copy(file, packages / _GENERATED / name)
        (packages / _GENERATED / "__init__.py").write_text(_GENERATED_FINDER)
        (packages / f"{_GENERATED}.pth").write_text(f"import {_GENERATED}\n")


def own_packages_at(venv: Path, home: Path) -> OwnPackages | None:
    """Returns a cached virtualenv's editable packages, for the lock in the folder `home`."""
    record = json.loads((venv / _RECORD).read_bytes())

    def filled(template: str, *, quoted: bool = False) -> str:
        def place(found: re.Match[str]) -> str:
            path = os.path.normpath(home / found[1])
            escaped = path.encode("unicode_escape").decode()
            return re.sub("['\"]", r"\\\g<0>", escaped) if quoted else path

        return _PLACE.sub(place, template)

    files = tuple(
        (name, filled(text, quoted=name.endswith(".py") or text.startswith("import ")))
        for name, text in record["files"].items()
    )
    folders = tuple(Path(filled(folder)) for folder in record["folders"])
    return OwnPackages(files, folders) if files else None
