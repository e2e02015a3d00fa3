"""Lists the packages that a virtualenv holds, without starting its interpreter."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.execution.packages.overlay_venv import Virtualenv
from notebook_platform.execution.packages.resolution import normalized

_METADATA = re.compile(r"([^-]+)(?:-([^-]+))?(?:-.*)?\.(?:dist|egg)-info")
_VERSION_LINE = re.compile(r"^Version: *(\S+)", re.MULTILINE)
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@|\?.*")


@dataclass(frozen=True)
class UsedPython:
    """The Python in which a notebook or a script runs."""

    folder: Path
    """The attempt's folder, or that of a notebook which it runs."""
    label: str
    venv: Virtualenv
    overlay: Virtualenv
    """The private virtualenv on top, which takes what the code installs."""


def inventory(folders: Iterable[Path]) -> dict[str, str]:
    """Returns each package's version by its normal name. An earlier folder hides a later one."""
    found: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError):
            for entry in sorted(os.listdir(folder)):  # noqa: PTH208
                if entry.endswith("-info") and (match := _METADATA.fullmatch(entry)):
                    name = normalized(match[1])
                    if name not in found:
                        place = f"{folder}/{entry}"
                        found[name] = (match[2] or _stated_version(Path(place))) + _origin(place)
    return dict(sorted(found.items()))


def _stated_version(metadata: Path) -> str:
    with suppress(OSError):
        file = metadata / "PKG-INFO" if metadata.is_dir() else metadata
        if match := _VERSION_LINE.search(file.read_text("utf-8", "replace")):
            return match[1]
    return "unknown"


def _origin(metadata: str) -> str:
    """Returns what tells apart two builds of one version: a commit, or a file's hash."""
    file = f"{metadata}/direct_url.json"
    # This runs for every package of every attempt, and is much quicker than a failing `open`.
    if not os.access(file, os.R_OK):
        return ""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        origin = json.loads(Path(file).read_bytes())
        if vcs := origin.get("vcs_info"):
            return f" ({vcs['vcs']}+{_CREDENTIALS.sub('', origin['url'])}@{vcs['commit_id']})"
        if origin.get("dir_info", {}).get("editable"):
            return " (editable)"
        if digest := origin.get("archive_info", {}).get("hashes", {}).get("sha256"):
            return f" (sha256 {digest[:12]})"
    return ""


def differences(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Returns a phrase for each package that differs, with the changed ones first."""
    changed = [name for name in now if name in then and then[name] != now[name]]
    return [
        *(f"{name} {then[name]} -> {now[name]}" for name in changed),
        *(f"{name} {then[name]} is gone" for name in then if name not in now),
        *(f"{name} {now[name]} is new" for name in now if name not in then),
    ]
