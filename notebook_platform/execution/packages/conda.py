"""Finds a conda environment by its name, and works out what activating one sets."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError

_PATIENCE = 60
_SOURCE_ALL = 'for script; do . "$script"; done >&2; exec /usr/bin/env -0'
_SET_BY_THE_SHELL = ("_", "SHLVL", "PWD", "OLDPWD")


def named_environments(env: Mapping[str, str]) -> dict[str, list[Path]]:
    """Returns the user's environments by name. Two installations of conda may share a name."""
    found: dict[str, list[Path]] = {}
    for folder in dict.fromkeys(Path(os.path.realpath(one)) for one in _known_folders(env)):
        if os.path.isdir(folder / "conda-meta"):  # noqa: PTH112
            found.setdefault(folder.name, []).append(folder)
    return found


def _known_folders(env: Mapping[str, str]) -> Iterator[Path]:
    home = Path(env.get("HOME") or Path.home())
    parents = [home / ".conda" / "envs", home / "micromamba" / "envs"]
    parents += [home / ".local" / "share" / "mamba" / "envs"]
    for name in ("CONDA_ENVS_PATH", "CONDA_ENVS_DIRS"):
        parents += map(Path, filter(None, env.get(name, "").split(os.pathsep)))
    if root := env.get("MAMBA_ROOT_PREFIX"):
        parents.append(Path(root, "envs"))
    if program := env.get("CONDA_EXE"):
        parents.append(Path(program).parent.parent / "envs")
    for parent in parents:
        with suppress(OSError):
            yield from parent.iterdir()
    # conda, mamba and micromamba all list here each environment that they create.
    with suppress(OSError):
        listed = os.fsdecode((home / ".conda" / "environments.txt").read_bytes()).splitlines()
        # One that was made with --prefix has no name, unless it lies where the named ones do.
        yield from (folder for folder in map(Path, listed) if folder.parent.name == "envs")


def conda_activated(prefix: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables as `conda activate` leaves them. It needs no conda."""
    path = os.pathsep.join([str(prefix / "bin"), env.get("PATH", os.defpath)])
    name = prefix.name if prefix.parent.name == "envs" else str(prefix)
    own = {"PATH": path, "CONDA_PREFIX": str(prefix), "CONDA_DEFAULT_ENV": name, "CONDA_SHLVL": "1"}
    variables = {**env, **_configured(prefix), **own}
    scripts = sorted((prefix / "etc" / "conda" / "activate.d").glob("*.sh"))
    if not scripts:
        return variables
    # The scripts may read the task's variables or fetch a credential, so nothing is cached.
    try:
        done = subprocess.run(
            [shutil.which("bash") or "/bin/sh", "-c", _SOURCE_ALL, "activate", *scripts],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            env=variables,
            timeout=_PATIENCE,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise _failure(prefix, f"its scripts did not end in {_PATIENCE} seconds") from None
    if done.returncode or not done.stdout:
        raise _failure(prefix, f"a script ended the shell, with status {done.returncode}")
    pairs = (os.fsdecode(entry).partition("=") for entry in done.stdout.split(b"\0")[:-1])
    return {name: value for name, _, value in pairs if name not in _SET_BY_THE_SHELL}


def _configured(prefix: Path) -> dict[str, str]:
    """Returns the variables of the environment's packages, and of `conda env config vars`."""
    found: dict[str, str] = {}
    state = prefix / "conda-meta" / "state"
    for file in [*sorted((prefix / "etc" / "conda" / "env_vars.d").glob("*")), state]:
        try:
            content = json.loads(file.read_bytes() or "{}") if file.is_file() else {}
            found |= content.get("env_vars", {}) if file == state else content
        except (OSError, ValueError, TypeError, AttributeError):
            raise _failure(prefix, f"{file} is no JSON object of variables") from None
    return {name: str(value) for name, value in found.items() if value != "***unset***"}


def _failure(prefix: Path, cause: str) -> TaskError:
    return TaskError(
        ErrorCode.ENVIRONMENT_ERROR,
        f"The conda environment {prefix} could not be activated: {cause}. "
        "Check that `conda activate` works for it, and look under its etc/conda.",
    )
