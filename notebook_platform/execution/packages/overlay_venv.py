"""Creates overlays: virtualenvs that see a base virtualenv's packages and leave it unchanged."""

import os
import shlex
import site
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from notebook_platform.execution.packages.own_packages import OwnPackages
from notebook_platform.execution.packages.site_settings import SITE_FILE, site_file
from notebook_platform.runtime.startup import BASE_PATH_FILE, OWN_PACKAGES

PLATFORM = "platform"
"""The `python:` that names the platform's own environment."""


@dataclass(frozen=True)
class Virtualenv:
    python: Path
    packages: tuple[Path, ...]
    """Its site-packages folder, then those of its bases."""
    programs: tuple[Path, ...]
    """Its `bin` folder, then those of its bases."""
    version: str
    """Its Python version, such as `3.11`."""
    release: str = ""
    """Its full Python version, such as `3.11.9`."""
    origin: str = ""
    """What chose its base: `platform`, `.venv`, `uv.lock`, or else the text of `python:`."""
    interpreter: Path | None = None
    """The installed Python that it was made from, if `python` is a copy and no link."""
    conda: Path | None = None
    """The folder of its base, if that is a conda environment."""
    lock: Path | None = None
    """The `uv.lock` that its base was synced from, if the platform synced it."""
    sources: tuple[Path, ...] = ()
    """The import folders of its editable packages, such as a project's `src`."""
    own_packages: OwnPackages | None = None
    """The editable packages of a synced lock, which only a private overlay can import."""

    @property
    def is_platform(self) -> bool:
        """Whether its base is the platform's own environment."""
        return self.origin == PLATFORM


def platform_venv() -> Virtualenv:
    folders = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    packages = tuple(path for path in map(Path, folders + site.getsitepackages()) if path.is_dir())
    python = Path(sys.executable)
    version, release = (form.format(*sys.version_info) for form in ("{}.{}", "{}.{}.{}"))
    return Virtualenv(python, packages, (python.parent,), version, release, PLATFORM)


def overlay_at(folder: Path, base: Virtualenv) -> Virtualenv:
    packages = folder / "lib" / f"python{base.version}" / "site-packages"
    programs = folder / "bin"
    return replace(
        base,
        python=programs / "python",
        packages=(packages, *base.packages),
        programs=(programs, *base.programs),
    )


def make_overlay(folder: Path, base: Virtualenv) -> Virtualenv:
    """Creates an empty overlay of the base in the folder."""
    # This takes a millisecond where `venv` takes dozens, so every task can have its own.
    overlay = overlay_at(folder, base)
    interpreter = base.interpreter or base.python.resolve()
    overlay.packages[0].mkdir(parents=True)
    overlay.programs[0].mkdir()
    config = f"home = {interpreter.parent}\ninclude-system-site-packages = false\n"
    (folder / "pyvenv.cfg").write_text(config)
    (folder / SITE_FILE).symlink_to(site_file(base.programs))
    lines = (f"import site; site.addsitedir({str(path)!a})\n" for path in base.packages)
    (overlay.packages[0] / BASE_PATH_FILE).write_text("".join(lines))
    for suffix in ("", "3", base.version):
        (overlay.programs[0] / f"python{suffix}").symlink_to(interpreter)
        pip = overlay.programs[0] / f"pip{suffix}"
        pip.write_text(f'#!/bin/sh\nexec {shlex.quote(str(overlay.python))} -m pip "$@"\n')
        pip.chmod(0o755)
    return overlay


def private_overlay(folder: Path, base: Virtualenv) -> Virtualenv:
    """Creates the overlay that code runs in, which also imports a synced lock's own packages."""
    overlay = make_overlay(folder, base)
    if base.own_packages:
        base.own_packages.link(folder, overlay.packages[0])
    return overlay


def activated(overlay: Virtualenv, env: dict[str, str]) -> dict[str, str]:
    """Returns the variables under which `python`, `pip` and `uv pip` all mean the overlay."""
    path = [*map(str, overlay.programs), env.get("PATH", os.defpath)]
    # Jupyter's tools look for their templates and kernels under the running interpreter's prefix.
    jupyter = [*filter(None, [env.get("JUPYTER_PATH")])]
    jupyter += [str(programs.parent / "share" / "jupyter") for programs in overlay.programs[1:]]
    elsewhere = {
        "PIP_TARGET",
        "PIP_PREFIX",
        "PIP_USER",
        "UV_SYSTEM_PYTHON",
        "UV_PYTHON",
        OWN_PACKAGES,
    }
    variables = {name: value for name, value in env.items() if name not in elsewhere}
    if overlay.own_packages:
        variables[OWN_PACKAGES] = os.pathsep.join(map(str, overlay.own_packages.folders))
    return variables | {
        "VIRTUAL_ENV": str(overlay.programs[0].parent),
        "PATH": os.pathsep.join(path),
        "JUPYTER_PATH": os.pathsep.join(jupyter),
    }
