"""Refuses a lock that does not hold what its `pyproject.toml` files ask for.

`uv lock --check` needs the network, and also objects to a lock that was made on another index.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from notebook_platform.execution.packages.locked_project import LockedProject
from notebook_platform.sources.python_project import PYPROJECT


def refuse_stale(locked: LockedProject) -> None:
    if locked.home / PYPROJECT not in locked.files:
        raise locked.mistake(f"has no {PYPROJECT} beside it. Add that, or delete the lock")
    try:
        difference = next(_differences(locked), None)
    except (KeyError, TypeError, AttributeError, ValueError):
        raise locked.mistake(
            f"or a {PYPROJECT} of it is not laid out as uv expects. Run `uv lock` to see why"
        ) from None
    if difference:
        raise locked.mistake(f"is out of date: {difference}. Run `uv lock`, and commit the result")


def _differences(locked: LockedProject) -> Iterator[str]:
    packages, manifest = locked.parsed.get("package", []), locked.parsed.get("manifest", {})
    versions: dict[str, list[str | None]] = {}
    for package in packages:
        versions.setdefault(package["name"], []).append(package.get("version"))
    overridden = {entry.get("name") for entry in manifest.get("overrides", [])}
    for package in packages:
        source = package["source"]
        folder = source.get("editable") or source.get("virtual") or source.get("directory")
        # Without the table, the lock does not say what the package asked for.
        if folder is None or ("metadata" not in package and package.get("dependencies")):
            continue
        file = f"{folder}/{PYPROJECT}".removeprefix("./")
        metadata = package.get("metadata", {})
        groups = [metadata.get("requires-dist", []), *metadata.get("requires-dev", {}).values()]
        recorded: dict[str, set[str]] = {package["name"]: set()}
        for entry in (entry for group in groups for entry in group):
            recorded.setdefault(entry["name"], set()).update(entry.get("extras", []))
        for wanted in _requirements(locked.pyproject(locked.home / folder), source):
            name = canonicalize_name(wanted.name)
            extras = set(map(canonicalize_name, wanted.extras)) if name != package["name"] else ()
            if name not in recorded or not recorded[name].issuperset(extras):
                yield f"{file} asks for {_shown(wanted)}, which it lacks"
            # A marker may hold on no platform that was locked.
            elif (
                name in versions and name not in overridden and not _allows(wanted, versions[name])
            ):
                held = " and ".join(filter(None, versions[name]))
                yield f"{file} asks for {_shown(wanted)}, and it has {held}"


def _requirements(pyproject: dict[str, Any], source: dict[str, str]) -> Iterator[Requirement]:
    project = pyproject.get("project", {})
    lists = [project.get("dependencies", []), *project.get("optional-dependencies", {}).values()]
    if "virtual" in source or source.get("editable") == ".":
        lists += pyproject.get("dependency-groups", {}).values()
        lists.append(pyproject.get("tool", {}).get("uv", {}).get("dev-dependencies", []))
    for line in (line for lines in lists for line in lines if isinstance(line, str)):
        # uv also takes forms that are no standard requirement, such as `name @ ${PROJECT_ROOT}`.
        with suppress(InvalidRequirement):
            yield Requirement(line)


def _allows(wanted: Requirement, versions: list[str | None]) -> bool:
    if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
        return True
    return any(not one or wanted.specifier.contains(one, prereleases=True) for one in versions)


def _shown(wanted: Requirement) -> str:
    # An address may hold a password.
    extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
    return f"{wanted.name}{extras}{wanted.specifier}"
