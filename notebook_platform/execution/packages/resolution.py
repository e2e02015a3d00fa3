"""Records the exact versions that a list of requirements came to."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

REQUIREMENTS = "requirements"
PIP = "%pip"
SOURCE = "file://${NBP_SOURCE}"
"""Stands for the project or the Git checkout, which is another folder in each run."""


@dataclass(frozen=True)
class Resolution:
    """What a task's requirements, or one `%pip install`, added. It holds no credentials."""

    origin: str
    """`REQUIREMENTS` or `PIP`."""
    requirements: tuple[str, ...]
    """What was asked for."""
    pins: tuple[str, ...]
    """One line for each added package: `NAME==VERSION`, or `NAME @ URL` with any Git commit."""
    resolved_at: str
    """When the versions were chosen, in ISO 8601."""

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> "Resolution":
        """Reads what `dataclasses.asdict` gave."""
        return cls(
            data["origin"], tuple(data["requirements"]), tuple(data["pins"]), data["resolved_at"]
        )


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def by_name(pins: Iterable[str]) -> dict[str, str]:
    """Returns each pin under its package's name. A later pin replaces an earlier one."""
    return {re.split("[= ]", pin.removeprefix("-e "))[0]: pin for pin in pins}


def version_in(pin: str) -> str:
    """Returns a pin's version, or its address."""
    return re.split("==| @ ", pin, maxsplit=1)[1]


def pin_of(name: str, version: str, direct_url: str | None) -> str:
    """Returns the pin of an installed package, given its `direct_url.json` if it has one."""
    if not direct_url:
        return f"{normalized(name)}=={version}"
    source = json.loads(direct_url)
    url = source["url"]
    if checkout := source.get("vcs_info"):
        url = f"{checkout['vcs']}+{url}@{checkout['commit_id']}"
    if inner := source.get("subdirectory"):
        url += f"#subdirectory={inner}"
    is_editable = source.get("dir_info", {}).get("editable")
    return f"{'-e ' if is_editable else ''}{normalized(name)} @ {url}"


def described(found: Resolution) -> str:
    """Returns the line with which an attempt's log tells of a resolution."""
    asked = (" " if found.origin == PIP else ", ").join(found.requirements)
    start = f"%pip install {asked}" if found.origin == PIP else f"Requirements {asked}"
    pins = ", ".join(found.pins) or "the packages that were already there"
    return readable(f"{start}: resolved on {found.resolved_at} to {pins}")


def readable(text: str) -> str:
    return text.replace(f"{SOURCE}/", "").replace(SOURCE, ".")
