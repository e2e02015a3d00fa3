"""Virtual environments that lie on top of another environment and leave it unchanged."""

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
    """Its site-packages folder, then those of the environments below it."""
    programs: tuple[Path, ...]
    """The same for `bin`."""
    version: str
    """Such as `3.11`."""


def platform_environment() -> Virtualenv:
    folders = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    packages = tuple(path for path in map(Path, folders + site.getsitepackages()) if path.is_dir())
    python = Path(sys.executable)
    return Virtualenv(python, packages, (python.parent,), "{}.{}".format(*sys.version_info))


def layer_at(folder: Path, below: Virtualenv) -> Virtualenv:
    packages = folder / "lib" / f"python{below.version}" / "site-packages"
    programs = folder / "bin"
    return Virtualenv(
        programs / "python", (packages, *below.packages), (programs, *below.programs), below.version
    )


def make_layer(folder: Path, below: Virtualenv) -> Virtualenv:
    """Takes a millisecond where `venv` takes dozens, so that every task can have its own."""
    layer = layer_at(folder, below)
    interpreter = below.python.resolve()
    layer.packages[0].mkdir(parents=True)
    layer.programs[0].mkdir()
    config = f"home = {interpreter.parent}\ninclude-system-site-packages = false\n"
    (folder / "pyvenv.cfg").write_text(config)
    lines = (f"import site; site.addsitedir({str(path)!a})\n" for path in below.packages)
    (layer.packages[0] / BASE_PATH_FILE).write_text("".join(lines))
    for suffix in ("", "3", below.version):
        (layer.programs[0] / f"python{suffix}").symlink_to(interpreter)
        pip = layer.programs[0] / f"pip{suffix}"
        pip.write_text(f'#!/bin/sh\nexec {shlex.quote(str(layer.python))} -m pip "$@"\n')
        pip.chmod(0o755)
    return layer


def activated(layer: Virtualenv, env: dict[str, str]) -> dict[str, str]:
    """The variables under which `python`, `pip` and `uv pip` all mean the layer."""
    path = [*map(str, layer.programs), env.get("PATH", os.defpath)]
    # Jupyter's tools look for their templates and kernels under the running interpreter's prefix.
    jupyter = [*filter(None, [env.get("JUPYTER_PATH")])]
    jupyter += [str(programs.parent / "share" / "jupyter") for programs in layer.programs[1:]]
    elsewhere = {"PIP_TARGET", "PIP_PREFIX", "PIP_USER", "UV_SYSTEM_PYTHON", "UV_PYTHON"}
    return {name: value for name, value in env.items() if name not in elsewhere} | {
        "VIRTUAL_ENV": str(layer.programs[0].parent),
        "PATH": os.pathsep.join(path),
        "JUPYTER_PATH": os.pathsep.join(jupyter),
    }
