"""Installs a task's requirements with uv, into cached virtualenvs on top of its base."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.execution.packages.interpreters import base_venv, venv_of
from notebook_platform.execution.packages.layers import Layer, Plan, installed
from notebook_platform.execution.packages.logins import expanded
from notebook_platform.execution.packages.overlay_venv import PLATFORM, Virtualenv, make_overlay
from notebook_platform.execution.packages.probing import OLDEST
from notebook_platform.execution.packages.requirement_lines import (
    RequirementSet,
    gather,
    is_index_option,
)
from notebook_platform.execution.packages.resolution import REQUIREMENTS, normalized, readable
from notebook_platform.execution.packages.task_package import package_lines
from notebook_platform.execution.packages.uv_command import run_uv
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.notebooks.analysis.requirements import Requirements
from notebook_platform.runtime.integrations.vendor_modules import REPLACED_PACKAGES

_INDEX_URL = re.compile(r"(?:-i|--index-url)[ =]*(\S+)")


def venv_for(running: RunningAttempt, own: Requirements) -> Virtualenv:
    """Returns the virtualenv for the task's and the file's requirements, building it if needed."""
    base = base_venv(running)
    layer = requirements_layer(running, base, own)
    return layer.use() if layer else base


def requirements_layer(
    running: RunningAttempt, base: Virtualenv, own: Requirements
) -> Layer | None:
    """Returns what the task and its file ask for on top of the base, if anything."""
    other_python, wanted = _other_python(running, base, own.python), wanted_by(running, own)
    if not (wanted.lines or other_python):
        return None
    return _RequirementsLayer(running, base, wanted, other_python)


def wanted_by(running: RunningAttempt, own: Requirements) -> RequirementSet:
    """Returns the requirements of the task and of its file as one list."""
    attempt = running.attempt
    return gather(
        [
            (_base_set(running), attempt.project.root),
            (own.packages, attempt.source.path.parent),
            ((*attempt.task.requirements, *package_lines(attempt)), attempt.project.root),
        ],
        attempt.source.root,
    )


def _other_python(running: RunningAttempt, base: Virtualenv, wanted: str | None) -> str | None:
    """Returns a file's `requires-python` if the base does not satisfy it."""
    if not wanted:
        return None
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    label, setting = running.attempt.source.label, running.attempt.python
    try:
        if SpecifierSet(wanted).contains(base.release, prereleases=True):
            return None
    except InvalidSpecifier:
        message = f'{label}: requires-python "{wanted}" is not a range such as ">=3.11".'
        raise TaskError(ErrorCode.ENVIRONMENT_ERROR, message) from None
    conflict = f'{label} has requires-python "{wanted}", and'
    if setting not in (None, PLATFORM):
        raise TaskError(
            ErrorCode.ENVIRONMENT_ERROR,
            f"{conflict} python: {setting} is Python {base.release}. Change one of them, or set "
            f"python: {PLATFORM} on the task to have a suitable Python found for it.",
        )
    running.notice(
        f"{conflict} the task's environment has Python {base.release}. "
        "It runs on another Python, with its requirements alone."
    )
    return wanted


def _base_set(running: RunningAttempt) -> tuple[str, ...]:
    name, sets = running.attempt.task.base_requirements, running.attempt.project.platform
    if name and name not in sets.requirements:
        raise TaskError(
            ErrorCode.ENVIRONMENT_ERROR,
            f'The requirement set "{name}" is not in platform.yaml. '
            f"{suggest(name, sets.requirements)}",
        )
    return sets.requirements[name] if name else ()


class _RequirementsLayer(Layer):
    origin = REQUIREMENTS

    def __init__(
        self, running: RunningAttempt, base: Virtualenv, wanted: RequirementSet, python: str | None
    ) -> None:
        super().__init__(running, base, [wanted])
        self._python = python

    def _identity(self) -> Any:
        return self._python

    def venv_at(self, folder: Path) -> Virtualenv:
        return venv_of(folder / "bin" / "python") if self._python else super().venv_at(folder)

    def _install(self, folder: Path, plans: Sequence[Plan], *, anew: bool) -> Iterator[None]:
        shown = readable(", ".join(self.asked[0]))
        self.running.notice(f"Installing {shown or f'Python {self._python}'}")
        if self._python:
            wanted = "{},>={}.{}".format(self._python, *OLDEST)
            run_uv(self.running, "venv", "--no-project", "--python", wanted, str(folder))
            self._run_uv(folder, plans[0], anew)
        else:
            with base_packages_visible(make_overlay(folder, self.base)):
                self._run_uv(folder, plans[0], anew)
        yield

    def _run_uv(self, folder: Path, plan: Plan, anew: bool) -> None:
        running, wanted = self.running, self.steps[0]
        lines = list(wanted.lines)
        # An override also reaches the packages that others ask for, and this marker never holds.
        overrides = [f"{name}; os_name == 'none'" for name in REPLACED_PACKAGES]
        if plan.exactly:
            pins = self.installable(wanted, plan.exactly.pins)
            lines = [*filter(is_index_option, lines), *pins]
            # A package may name a branch of another, which has moved on.
            overrides += [pin for pin in pins if " @ git+" in pin]
        # uv would rank a file's index below pip.conf's.
        indexes = [found[1] for line in lines if (found := _INDEX_URL.fullmatch(line))]
        lines = [line for line in lines if not _INDEX_URL.fullmatch(line)]
        lines += [f"-c {self._listed('constraints', plan.constraints, {}).as_uri()}"]
        logins: dict[str, str] = {}
        arguments = ["pip", "install", "--compile-bytecode"]
        arguments += ["--python", str(folder / "bin" / "python")]
        arguments += ["--requirements", str(self._listed("requirements", lines, logins))]
        arguments += ["--overrides", self._listed("overrides", overrides, logins).as_uri()]
        # uv knows a local folder only by its project files, and would reuse a build of older code.
        if wanted.files or anew:
            arguments.append("--refresh")
        index = expanded(indexes[-1], running.placement.env) if indexes else None
        with _clean_builds(running, wanted) as variables:
            python = self.base.programs[-1] / "python"
            run_uv(running, *arguments, env=logins | variables, python=python, index=index)


@contextmanager
def _clean_builds(running: RunningAttempt, wanted: RequirementSet) -> Iterator[dict[str, str]]:
    """Yields variables that keep setuptools from its build/, where deleted modules live on."""
    name, settings = f".{running.scratch.name}", running.scratch / "setuptools.cfg"
    settings.write_text(f"[build]\nbuild_base = {name}\n")
    folders = [path for path in map(Path, wanted.files) if path.is_dir()]
    try:
        yield {"DIST_EXTRA_CONFIG": str(settings)} if folders else {}
    finally:
        for folder in folders:
            shutil.rmtree(folder / name, ignore_errors=True)


@contextmanager
def base_packages_visible(overlay: Virtualenv) -> Iterator[None]:
    """Lists the base's packages in the overlay within the block, each by its metadata alone."""
    # uv sees only the overlay, and would install newer copies of packages that already suit.
    stand_ins: dict[str, Path] = {}
    for real in map(Distribution.at, installed(replace(overlay, packages=overlay.packages[1:]))):
        if not (text := _metadata(real)):
            continue
        name, version = normalized(text[0]).replace("-", "_"), text[1]
        if name not in stand_ins:
            stand_ins[name] = stand_in = overlay.packages[0] / f"{name}-{version}.dist-info"
            stand_in.mkdir()
            (stand_in / "METADATA").write_text(text[2], "utf-8")
            record = f"{stand_in.name}/METADATA,,\n{stand_in.name}/RECORD,,\n"
            (stand_in / "RECORD").write_text(record)
    yield
    for stand_in in stand_ins.values():
        # A package that uv really installed here has more than these two.
        if stand_in.is_dir() and len(list(stand_in.iterdir())) == 2:
            shutil.rmtree(stand_in)


def _metadata(package: Distribution) -> tuple[str, str, str] | None:
    """Returns a package's name, version and metadata, also from conda's or Debian's egg-info."""
    from packaging.version import InvalidVersion, Version

    try:
        fields = package.metadata
        name, version = fields["Name"], str(Version(fields["Version"]))
    except (InvalidVersion, TypeError, KeyError, OSError, UnicodeError):
        return None
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Provides-Extra: {extra}" for extra in fields.get_all("Provides-Extra") or ()]
    lines += [f"Requires-Dist: {needed}" for needed in package.requires or ()]
    return (name, version, "\n".join(lines) + "\n") if name else None
