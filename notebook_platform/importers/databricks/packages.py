"""Reads what a package's source folder says of its name and its entry points."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from notebook_platform.base.text import UnreadableText, read_text
from notebook_platform.importers.databricks.code_paths import Locator
from notebook_platform.registry.models.wheel import Wheel

_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_NAME = re.compile(r"""(?m)(?:^|[\s(,])name\s*=\s*["']?([\w.-]+)["']?\s*(?:[,)#]|$)""")


def comparable(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _settings(folder: Path) -> str:
    # A setup.py is never run, so all three are searched as text.
    texts = []
    for name in _FILES:
        with suppress(UnreadableText, ValueError):
            texts.append(read_text(folder / name))
    return "\n".join(texts)


def provides(folder: Path, name: str) -> bool:
    """Returns whether a source folder holds the distribution or the top module of this name."""
    wanted = comparable(name)
    modules = (folder / inner / wanted / "__init__.py" for inner in ("", "src"))
    return wanted in map(comparable, _NAME.findall(_settings(folder))) or any(
        map(Path.is_file, modules)
    )


def provider_among(root: Path, lines: Iterable[str], name: str) -> str | None:
    """Returns the requirement that installs a distribution, going by names."""
    for line in lines:
        is_path = line.startswith("./")
        start = re.match(r"[\w.]+" if is_path else r"[\w.-]+", Path(line).name if is_path else line)
        if is_path and (root / line).is_dir():
            if provides(root / line, name):
                return line
        elif start and comparable(start[0]) == comparable(name):
            return line
    return None


def entry_file(locator: Locator, wheel: Wheel) -> Path | None:
    """Returns the module that holds the entry point of a package whose source is in the project."""
    folder = locator.root / wheel.package
    if not wheel.location or not folder.is_dir():
        return None
    declared = rf"""(?:^|[\s"']){re.escape(wheel.entry_point)}["']?\s*=\s*["']?([\w.]+):"""
    found = re.search(declared, _settings(folder), re.MULTILINE)
    module = found[1] if found else comparable(wheel.package_name or "")
    return locator.module_file(module, 0, folder / _FILES[0]) if module else None
