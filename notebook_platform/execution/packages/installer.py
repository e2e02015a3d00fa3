"""Installs a task's requirements with uv, into virtualenvs that are cached by content."""

import platform
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.execution.packages.cached_folder import cached_folder
from notebook_platform.execution.packages.interpreters import base_venv
from notebook_platform.execution.packages.overlay_venv import (
    Virtualenv,
    make_overlay,
    overlay_at,
)
from notebook_platform.execution.packages.requirement_lines import RequirementSet, gather
from notebook_platform.execution.packages.uv_command import run_uv
from notebook_platform.execution.redaction import REDACTED
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.notebooks.analysis.requirements import Requirements
from notebook_platform.runtime.integrations.vendor_modules import REPLACED_PACKAGES

_KERNEL_PACKAGES = ("ipykernel>=6.29,<7", "ipython>=8.18,<10", "pip")
_PASSWORD = re.compile(r"://[^/\s]+@")


def venv_for(running: RunningAttempt, own: Requirements) -> Virtualenv:
    """Returns the virtualenv for the task's and the file's requirements, building it if needed."""
    attempt, task = running.attempt, running.attempt.task
    other_python = None if _is_satisfied(own.python, attempt.source.label) else own.python
    base = base_venv(running)
    if not (task.requirements or task.base_requirements or own.packages or other_python):
        return base
    wanted = gather(
        [
            (_base_set(running), attempt.project.root),
            (own.packages, attempt.source.path.parent),
            (task.requirements, attempt.project.root),
        ],
        attempt.source.root,
    )
    identity = [sys.version, str(base.python), *map(str, _installed(base))]
    folder = cached_folder(
        running,
        [wanted.lines, wanted.files, other_python or identity],
        lambda folder: _build(running, folder, wanted, base, other_python),
    )
    return _standalone(folder) if other_python else overlay_at(folder, base)


def _is_satisfied(requires_python: str | None, label: str) -> bool:
    if not requires_python:
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return SpecifierSet(requires_python).contains(platform.python_version(), prereleases=True)
    except InvalidSpecifier:
        message = f'{label}: requires-python "{requires_python}" is not a range such as ">=3.11".'
        raise TaskError(ErrorCode.ENVIRONMENT_ERROR, message) from None


def _base_set(running: RunningAttempt) -> tuple[str, ...]:
    name, sets = running.attempt.task.base_requirements, running.attempt.project.platform
    if name and name not in sets.requirements:
        raise TaskError(
            ErrorCode.ENVIRONMENT_ERROR,
            f'The requirement set "{name}" is not in platform.yaml. '
            f"{suggest(name, sets.requirements)}",
        )
    return sets.requirements[name] if name else ()


def _installed(venv: Virtualenv) -> list[Path]:
    return sorted(path for folder in venv.packages for path in folder.glob("*.dist-info"))


def _build(
    running: RunningAttempt,
    folder: Path,
    wanted: RequirementSet,
    base: Virtualenv,
    python: str | None,
) -> None:
    shown = [_PASSWORD.sub(f"://{REDACTED}@", line) for line in wanted.lines]
    shown = running.secrets.in_output.data(shown)
    running.notice(f"Installing {', '.join(shown) or f'Python {python}'}")
    listed = running.scratch / "requirements.txt"
    listed.write_text("\n".join([*wanted.lines, *(_KERNEL_PACKAGES if python else ())]), "utf-8")
    install = ["pip", "install", "--compile-bytecode", "--requirements", str(listed)]
    # An override also reaches the packages that others ask for, and this marker never holds.
    overrides = running.scratch / "overrides.txt"
    overrides.write_text("\n".join(f"{name}; os_name == 'none'" for name in REPLACED_PACKAGES))
    install += ["--overrides", overrides.as_uri()]
    install += ["--python", str(folder / "bin" / "python")]
    # uv knows a local folder only by its project files, and would reuse a build of older code.
    if wanted.files:
        install.append("--refresh")
    if python:
        run_uv(running, "venv", "--no-project", "--python", f"{python},>=3.11", str(folder))
        run_uv(running, *install)
    else:
        with _base_packages_visible(make_overlay(folder, base)):
            run_uv(running, *install)


@contextmanager
def _base_packages_visible(overlay: Virtualenv) -> Iterator[None]:
    """Lists the base's packages in the overlay within the block, each by its metadata alone."""
    # uv sees only the overlay, and would install newer copies of packages that already suit.
    stand_ins = []
    for real in _installed(replace(overlay, packages=overlay.packages[1:])):
        stand_in = overlay.packages[0] / real.name
        if (real / "METADATA").is_file() and not stand_in.exists():
            stand_in.mkdir()
            shutil.copyfile(real / "METADATA", stand_in / "METADATA")
            (stand_in / "RECORD").write_text(f"{real.name}/METADATA,,\n{real.name}/RECORD,,\n")
            stand_ins.append(stand_in)
    yield
    for stand_in in stand_ins:
        # A package that uv really installed here has more than these two.
        if stand_in.is_dir() and len(list(stand_in.iterdir())) == 2:
            shutil.rmtree(stand_in)


def _standalone(folder: Path) -> Virtualenv:
    packages = next(folder.glob("lib/python*/site-packages"))
    version = packages.parent.name.removeprefix("python")
    return Virtualenv(folder / "bin" / "python", (packages,), (folder / "bin",), version)
