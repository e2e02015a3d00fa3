"""Installs a task's requirements with uv, into virtualenvs that are cached by content."""

import hashlib
import json
import platform
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.base.locks import try_lock
from notebook_platform.execution.deadline import POLL_INTERVAL
from notebook_platform.execution.failures import Failure, one_line
from notebook_platform.execution.packages.interpreters import base_venv
from notebook_platform.execution.packages.overlay_venv import (
    Virtualenv,
    make_overlay,
    overlay_at,
)
from notebook_platform.execution.packages.requirement_lines import RequirementSet, gather
from notebook_platform.execution.packages.venv_cache import (
    READY_FILE,
    use_lock,
    venvs_folder,
)
from notebook_platform.execution.processes.supervised import ProcessTree
from notebook_platform.execution.redaction import REDACTED
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.notebooks.analysis.requirements import Requirements
from notebook_platform.runtime.integrations.vendor_modules import REPLACED_PACKAGES

FORMAT_VERSION = 1
"""The cache's format. It is hashed into each virtualenv's name, so no release opens another's."""
_KERNEL_PACKAGES = ("ipykernel>=6.29,<7", "ipython>=8.18,<10", "pip")
_PASSWORD = re.compile(r"://[^/\s]+@")
_PIP_TO_UV = {
    "PIP_INDEX_URL": "UV_INDEX_URL",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS": "UV_FIND_LINKS",
    "PIP_CERT": "SSL_CERT_FILE",
}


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
    folder = venvs_folder(attempt.project) / _key(attempt.project.root, wanted, base, other_python)
    running.resources.enter_context(_locked(use_lock(folder), running, shared=True))
    use_lock(folder).touch()
    if not (folder / READY_FILE).exists():
        with _locked(folder.with_suffix(".build"), running):
            if not (folder / READY_FILE).exists():
                _build(running, folder, wanted, base, other_python)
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


def _key(root: Path, wanted: RequirementSet, base: Virtualenv, other_python: str | None) -> str:
    identity = [sys.version, str(base.python), *map(str, _installed(base))]
    # A virtualenv's programs name its folder, so it cannot move with its project.
    content = [FORMAT_VERSION, str(root), wanted.lines, wanted.files, other_python or identity]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:24]


@contextmanager
def _locked(path: Path, running: RunningAttempt, *, shared: bool = False) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    # NFS gives a shared lock only to a reader, and an exclusive one only to a writer.
    with path.open("a+") as file:
        while not try_lock(file, shared=shared):
            running.deadline.check()
            time.sleep(POLL_INTERVAL)
        yield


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
    # An earlier build may have been killed half way.
    shutil.rmtree(folder, ignore_errors=True)
    listed = running.scratch / "requirements.txt"
    listed.write_text("\n".join([*wanted.lines, *(_KERNEL_PACKAGES if python else ())]), "utf-8")
    install = ["pip", "install", "--compile-bytecode", "--requirements", str(listed)]
    # An override also reaches the packages that others ask for, and this marker never holds.
    overrides = running.scratch / "overrides.txt"
    overrides.write_text("\n".join(f"{name}; os_name == 'none'" for name in REPLACED_PACKAGES))
    install += ["--overrides", overrides.as_uri()]
    install += ["--python", str(folder / "bin" / "python")]
    if running.placement.env.get("PIP_NO_INDEX", "").lower() in ("1", "true", "yes", "on"):
        install.append("--no-index")
    # uv knows a local folder only by its project files, and would reuse a build of older code.
    if wanted.files:
        install.append("--refresh")
    try:
        if python:
            _uv(running, "venv", "--no-project", "--python", f"{python},>=3.11", str(folder))
            _uv(running, *install)
        else:
            with _base_packages_visible(make_overlay(folder, base)):
                _uv(running, *install)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    (folder / READY_FILE).write_text(json.dumps({"requirements": shown}))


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


def _uv(running: RunningAttempt, *arguments: str) -> None:
    from uv import find_uv_bin

    env = running.placement.env
    settings = {uv: env[pip] for pip, uv in _PIP_TO_UV.items() if pip in env and uv not in env}
    if "PIP_FIND_LINKS" in env and "UV_FIND_LINKS" not in env:
        settings["UV_FIND_LINKS"] = ",".join(env["PIP_FIND_LINKS"].split())
    said: list[str] = []

    def on_output(stream: str, text: str) -> None:
        said.append(text)
        running.log.write(stream, text)

    placement = replace(
        running.placement.with_env(settings),
        folder=running.attempt.project.root,
        memory_limit=None,
        on_output=on_output,
    )
    with ProcessTree([find_uv_bin(), "--color=never", *arguments], placement) as tree:
        ended = tree.run(running.deadline.check)
    if ended.status != 0:
        output = running.secrets.in_output.text("".join(said))
        lines = [line for line in output.splitlines() if not line.startswith("Using ")]
        cause = one_line(" ".join(lines).removeprefix("error: "))
        message = f"The requirements could not be installed: {cause}"
        raise Failure(ErrorCode.ENVIRONMENT_ERROR, message, output[-20_000:])
