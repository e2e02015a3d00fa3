"""Works out which of a kernel's packages an environment lacks, and where to take them from."""

import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

LEFT_OUT = "debugpy"
"""ipykernel asks for this, and a task's kernel never imports it."""


@dataclass
class KernelPlan:
    copies: dict[str, Distribution] = field(default_factory=dict)
    """The platform's copies of the packages that the environment lacks."""
    replaced: dict[str, str] = field(default_factory=dict)
    """The versions of the environment's own ipykernel or IPython that the kernel cannot run on."""
    conflicts: dict[str, str] = field(default_factory=dict)
    """What the platform's copies require of each package whose version in the environment fails."""
    needs_index: bool = False
    """The platform's copies will not do."""


def plan_kernel(
    wanted: Iterable[str],
    theirs: Mapping[str, Distribution],
    ours: Mapping[str, Distribution],
    python: str,
) -> KernelPlan:
    """Follows the wanted packages' requirements, for a Python version such as `3.10`."""
    plan, seen = KernelPlan(), set()
    markers = {"python_version": python, "python_full_version": f"{python}.99", "extra": ""}
    queue = deque(map(Requirement, wanted))
    for root in queue:
        if root.name in theirs and not _suits(theirs[root.name], root):
            plan.replaced[root.name] = theirs[root.name].version
    theirs = {name: found for name, found in theirs.items() if name not in plan.replaced}
    while queue:
        requirement = queue.popleft()
        name = canonicalize_name(requirement.name)
        if name == LEFT_OUT or (requirement.marker and not requirement.marker.evaluate(markers)):
            continue
        if not (found := theirs.get(name) or ours.get(name)):
            plan.needs_index = True
            continue
        if not _suits(found, requirement):
            plan.needs_index = True
            if name in theirs:
                plan.conflicts[name] = f"{name}{requirement.specifier}"
        if name in seen:
            continue
        seen.add(name)
        needs = _requirements(found)
        if name in theirs:
            # Whether the environment's packages suit each other is for its owners to judge.
            needs = [one for one in needs if canonicalize_name(one.name) not in theirs]
        else:
            plan.copies[name] = found
            plan.needs_index |= not _runs_on(found, python)
        queue += needs
    return plan


def installed_in(folders: Iterable[Path]) -> dict[str, Distribution]:
    """Returns the packages that an import would find in these folders, by canonical name."""
    found: dict[str, Distribution] = {}
    for one in distributions(path=list(map(str, folders))):
        # `name` would parse the metadata of every package.
        if name := getattr(one, "_normalized_name", None):
            found.setdefault(canonicalize_name(name), one)
    return found


def pins(packages: Mapping[str, Distribution]) -> list[str]:
    """Returns the constraints that keep these packages at their versions."""
    versions = {name: _version(found) for name, found in packages.items()}
    return [f"{name}=={version}" for name, version in versions.items() if version]


def top_level_files(package: Distribution) -> set[Path]:
    """Returns a package's files and folders in site-packages, without those that run at start."""
    names = {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}
    return {Path(str(package.locate_file(name))) for name in names if not name.endswith(".pth")}


def _version(package: Distribution) -> Version | None:
    try:
        return Version(package.version or "")
    except (InvalidVersion, KeyError):
        return None


def _suits(package: Distribution, requirement: Requirement) -> bool:
    version = _version(package)
    return version is None or requirement.specifier.contains(version, prereleases=True)


def _requirements(package: Distribution) -> list[Requirement]:
    needs = []
    for line in package.requires or ():
        try:
            needs.append(Requirement(line))
        except InvalidRequirement:
            continue
    return needs


def _runs_on(package: Distribution, python: str) -> bool:
    """Returns whether the platform's copy of a package can be linked for this Python."""
    supported = SpecifierSet(",".join(package.metadata.get_all("Requires-Python") or ()))
    # An editable install, or one by the system's package manager, does not list its modules.
    if not supported.contains(f"{python}.99") or len(top_level_files(package)) < 2:
        return False
    if not any(file.suffix in (".so", ".dylib") for file in package.files or ()):
        return True
    is_usual = not sysconfig.get_config_var("Py_GIL_DISABLED")
    return is_usual and python == "{}.{}".format(*sys.version_info)
