"""Asks an interpreter what it is, and refuses one that tasks cannot rely on."""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.execution.packages.overlay_venv import Virtualenv, platform_venv
from notebook_platform.sources.python_project import editable_folders

OLDEST = (3, 10)
_PATIENCE = 60
# It must also run on the versions that are refused, and a .pth file may print before it does.
_FACTS = """
import json, site, sys
print("\\n" + json.dumps({
    "version": sys.version_info[:3],
    "python": sys.executable,
    "prefix": sys.prefix,
    "base": getattr(sys, "base_prefix", sys.prefix),
    "packages": getattr(site, "getsitepackages", list)(),
}))
"""


class UnusablePython(NbpError):
    """An environment cannot run tasks. The message goes on from its name, as in "is broken"."""


def probe(python: Path, env: Mapping[str, str], memo: Path | None = None) -> Virtualenv:
    """Returns an interpreter's environment. The file `memo` saves starting it the next time."""
    if not python.exists():
        gone = f"leads to {os.path.realpath(python)}, which " if python.is_symlink() else ""
        raise UnusablePython(f"is broken: {python} {gone}does not exist")
    config = _text(python.parent.parent / "pyvenv.cfg")
    facts = _remembered(python, config, env, memo)
    python, prefix, numbers = Path(facts["python"]), Path(facts["prefix"]), facts["version"]
    if _is_same(prefix, Path(sys.prefix)) and tuple(numbers) == sys.version_info[:3]:
        return platform_venv()
    version, release = "{}.{}".format(*numbers), "{}.{}.{}".format(*numbers)
    if tuple(numbers) < OLDEST:
        raise UnusablePython(f"has Python {release}, and tasks need 3.10 or later")
    made_for = re.search(r"(?m)^version(?:_info)? *= *(\d+\.\d+)", config)
    if made_for and made_for[1] != version:
        raise UnusablePython(f"was made for Python {made_for[1]}, but now starts {release}")
    if config and (made_at := _made_at(prefix)) and not _is_same(made_at, prefix):
        raise UnusablePython(
            f"was made at {made_at} and then moved or copied, "
            "so its programs and editable packages still point there"
        )
    packages = tuple(path for path in map(Path, facts["packages"]) if path.is_dir())
    is_copy = bool(config) and python.resolve().is_relative_to(prefix.resolve())
    return Virtualenv(
        python,
        packages,
        (python.parent,),
        version,
        release,
        origin=str(python),
        interpreter=Path(facts["base"], "bin", f"python{version}") if is_copy else None,
        conda=prefix if (prefix / "conda-meta").is_dir() else None,
        sources=tuple(folder for place in packages for folder in editable_folders(place)),
    )


def _remembered(python: Path, config: str, env: Mapping[str, str], memo: Path | None) -> Any:
    status = python.stat()
    mark = [str(python), str(python.resolve()), status.st_ino, status.st_ctime_ns, config]
    with suppress(OSError, ValueError):
        known = json.loads(memo.read_bytes()) if memo else {}
        if known.get("mark") == mark:
            return known
    facts = _ask(python, env)
    # A shim, such as pyenv's, may choose another interpreter the next time.
    if memo and facts["python"] == str(python):
        write_file(memo, json.dumps(facts | {"mark": mark}))
    return facts


def _ask(python: Path, env: Mapping[str, str]) -> Any:
    try:
        done = subprocess.run(
            [python, "-E", "-s", "-B", "-c", _FACTS],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            cwd="/",
            env=env,
            timeout=_PATIENCE,
            check=False,
        )
    except OSError as error:
        raise UnusablePython(f"is broken: {python} does not start ({error.strerror})") from None
    except subprocess.TimeoutExpired:
        raise UnusablePython(f"is broken: {python} did not start in {_PATIENCE} seconds") from None
    with suppress(ValueError, IndexError):
        if done.returncode == 0 and isinstance(
            facts := json.loads(done.stdout.splitlines()[-1]), dict
        ):
            return facts
    lines = done.stderr.decode(errors="replace").strip().splitlines()
    said = next((line for line in lines if line.startswith("Fatal")), lines[0] if lines else "")
    cause = said[:300] or f"exit status {done.returncode}"
    raise UnusablePython(f"is broken: {python} does not start ({cause})")


def _made_at(prefix: Path) -> Path | None:
    """Returns the folder that a virtualenv's `activate` names. A relocatable one names none."""
    script = _text(prefix / "bin" / "activate")
    with suppress(ValueError):
        for word in re.findall(r"""(?m)^\s*(?:export )?VIRTUAL_ENV=(['"]?/.*)""", script):
            return Path(" ".join(shlex.split(word)))
    return None


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""


def _is_same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False
