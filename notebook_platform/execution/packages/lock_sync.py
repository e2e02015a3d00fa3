"""Syncs a `uv.lock` into the cache, exactly as it stands."""

import os
import platform
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from notebook_platform.base.files import entries_in
from notebook_platform.execution.packages.cached_folder import cached_folder, keep
from notebook_platform.execution.packages.locked_project import LockedProject
from notebook_platform.execution.packages.overlay_venv import Virtualenv
from notebook_platform.execution.packages.own_packages import detach, keep_generated
from notebook_platform.execution.packages.probing import OLDEST, UnusablePython, probe
from notebook_platform.execution.packages.synced_venvs import identities, open_synced
from notebook_platform.execution.packages.uv_command import run_uv
from notebook_platform.execution.packages.venv_cache import venvs_folder
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.sources.python_project import editable_folders

_SELECTING = (
    *("UV_DEV", "UV_NO_DEV", "UV_NO_DEFAULT_GROUPS", "UV_NO_EDITABLE", "UV_LOCKED", "UV_ISOLATED"),
    *("UV_NO_INSTALL_PROJECT", "UV_NO_INSTALL_WORKSPACE", "UV_NO_INSTALL_LOCAL", "UV_NO_SOURCES"),
    *("UV_NO_GROUP", "UV_PROJECT", "UV_WORKING_DIR", "UV_PYTHON", "UV_SYSTEM_PYTHON"),
    *("VIRTUAL_ENV", "PYTHONPATH", "PYTHONHOME"),
)
"""Variables that would make one task's sync differ from another's, which shares its result."""


def synced(running: RunningAttempt, locked: LockedProject, *, in_pod: bool) -> Virtualenv:
    """Returns the lock's virtualenv, which is synced if need be and kept until the attempt ends."""
    env = running.placement.env
    if (earlier := _earlier_folder(running)) and (venv := open_synced(earlier, locked, env)):
        return venv
    build = partial(_build, running, locked, in_pod)
    for identity in identities(locked):
        if venv := open_synced(cached_folder(running, identity, build), locked, env):
            return venv
    raise locked.mistake("was synced, but its Python no longer starts. Run `nbp clean`")


def _earlier_folder(running: RunningAttempt) -> Path | None:
    python = running.attempt.base_python
    is_cached = python and python.parent.parent.parent == venvs_folder(running.attempt.project)
    return python.parents[1] if python and is_cached and keep(running, python.parents[1]) else None


def _build(running: RunningAttempt, locked: LockedProject, in_pod: bool, folder: Path) -> None:
    from notebook_platform.execution.packages.project_copy import ProjectCopy
    from notebook_platform.execution.packages.stale_locks import refuse_stale

    refuse_stale(locked)
    running.notice(f"Syncing {locked.label}")
    copy = ProjectCopy(locked, running.scratch.resolve() / "locked")
    copy.fill()
    env = {"UV_PROJECT_ENVIRONMENT": str(folder)}
    if in_pod and "UV_PYTHON_INSTALL_DIR" not in running.placement.env:
        # A Python that uv downloads must outlive this pod.
        env["UV_PYTHON_INSTALL_DIR"] = str(running.attempt.project.cache / "pythons")
    python = python_for(locked)
    needs = f" on Python {python}, which must be on PATH unless uv can download it"
    run_uv(
        running,
        *("sync", "--frozen", "--compile-bytecode", f"--python={python}"),
        failure=f"{locked.label} could not be synced" + needs * (os.sep not in python),
        folder=copy.of(locked.member),
        env=dict.fromkeys(_SELECTING) | env,
    )
    try:
        packages = probe(folder / "bin" / "python", running.placement.env).packages[0]
    except UnusablePython as error:
        raise locked.mistake(f"gave an environment that {error}. Check .python-version") from None
    top = copy.of(Path("/"))
    sources = [source for source in editable_folders(packages) if source.is_relative_to(top)]
    keep_generated(packages, dict(_generated_modules(sources, copy.files)))
    copies = {copy.of(package): locked.relative(package) for package in locked.packages}
    detach(folder, packages, copies, sources)


def python_for(locked: LockedProject) -> str:
    """Returns the Python to ask uv for: the platform's if it suits, as every machine has it."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    ours, request = platform.python_version(), locked.python_request
    allowed = str(locked.parsed.get("requires-python", ""))
    try:
        suits = SpecifierSet(allowed).contains(ours, prereleases=True)
    except InvalidSpecifier:
        suits = False
    if suits and (request is None or f"{ours}.".startswith(f"{request}.")):
        return os.path.realpath(sys.executable)
    return request or ",".join(filter(None, [allowed, ">={}.{}".format(*OLDEST)]))


def _generated_modules(sources: list[Path], copied: set[Path]) -> Iterator[tuple[str, Path]]:
    """Yields the modules that the build wrote, such as `shop._version.py`, with their files."""
    for source in sources:
        for name, entry in entries_in(source, missing_ok=True):
            is_module = name.endswith((".py", ".so")) and not name.endswith("/__init__.py")
            is_importable = all(part.isidentifier() for part in name.split("/")[:-1])
            is_new = Path(entry) not in copied and not name.startswith(("build/", "target/"))
            if is_module and is_importable and is_new:
                yield name.replace("/", "."), Path(entry)
