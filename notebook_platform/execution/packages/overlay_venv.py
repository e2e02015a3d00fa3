"""Creates overlays: virtualenvs that see a base virtualenv's packages and leave it unchanged."""

import os
import shlex
import site
import sys
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.runtime.startup import BASE_PATH_FILE


@dataclass(frozen=True)
class Virtualenv:
    python: Path
    packages: tuple[Path, ...]
    """Its site-packages folder, then those of its bases."""
    programs: tuple[Path, ...]
    """Its `bin` folder, then those of its bases."""
    version: str
    """Its Python version, such as `3.11`."""


def platform_venv() -> Virtualenv:
    folders = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    packages = tuple(path for path in map(Path, folders + site.getsitepackages()) if path.is_dir())
    python = Path(sys.executable)
    return Virtualenv(python, packages, (python.parent,), "{}.{}".format(*sys.version_info))


def overlay_at(folder: Path, base: Virtualenv) -> Virtualenv:
    packages = folder / "lib" / f"python{base.version}" / "site-packages"
    programs = folder / "bin"
    return Virtualenv(
        programs / "python", (packages, *base.packages), (programs, *base.programs), base.version
    )


def make_overlay(folder: Path, base: Virtualenv) -> Virtualenv:
    """Creates an empty overlay of the base in the folder."""
    # This takes a millisecond where `venv` takes dozens, so every task can have its own.
    overlay = overlay_at(folder, base)
    interpreter = base.python.resolve()
    overlay.packages[0].mkdir(parents=True)
    overlay.programs[0].mkdir()
    config = f"home = {interpreter.parent}\ninclude-system-site-packages = false\n"
    (folder / "pyvenv.cfg").write_text(config)
    lines = (f"import site; site.addsitedir({str(path)!a})\n" for path in base.packages)
    (overlay.packages[0] / BASE_PATH_FILE).write_text("".join(lines))
    for suffix in ("", "3", base.version):
        (overlay.programs[0] / f"python{suffix}").symlink_to(interpreter)
        pip = overlay.programs[0] / f"pip{suffix}"
        pip.write_text(f'#!/bin/sh\nexec {shlex.quote(str(overlay.python))} -m pip "$@"\n')
        pip.chmod(0o755)
    return overlay


def activated(overlay: Virtualenv, env: dict[str, str]) -> dict[str, str]:
    """Returns the variables under which `python`, `pip` and `uv pip` all mean the overlay."""
    path = [*map(str, overlay.programs), env.get("PATH", os.defpath)]
    # Jupyter's tools look for their templates and kernels under the running interpreter's prefix.
    jupyter = [*filter(None, [env.get("JUPYTER_PATH")])]
    jupyter += [str(programs.parent / "share" / "jupyter") for programs in overlay.programs[1:]]
    elsewhere = {"PIP_TARGET", "PIP_PREFIX", "PIP_USER", "UV_SYSTEM_PYTHON", "UV_PYTHON"}
    return {name: value for name, value in env.items() if name not in elsewhere} | {
        "VIRTUAL_ENV": str(overlay.programs[0].parent),
        "PATH": os.pathsep.join(path),
        "JUPYTER_PATH": os.pathsep.join(jupyter),
    }
