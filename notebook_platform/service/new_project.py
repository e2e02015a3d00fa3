"""Starts a project, in an empty folder or in a repository that a team already has."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from notebook_platform.base.errors import NbpError
from notebook_platform.registry.project import Project
from notebook_platform.service.base import ServiceModel

_TEMPLATE = Path(__file__).parent.parent / "templates" / "project"
_WORKFLOW = "workflows/hello.yaml"
# An existing repository or Dagster project keeps its own.
_OPTIONAL = (".gitignore", "dagster.yaml", "workspace.yaml")
_SIGNS_OF_CODE = ("pyproject.toml", "setup.py", "requirements.txt", "environment.yml", "notebooks")
_OTHER_LOCKS = {"poetry.lock": "poetry env info --path", "Pipfile.lock": "pipenv --venv"}


class NewProject(ServiceModel):
    project: Path
    files: list[str]
    notes: list[str] = []
    """What was found of the team's own Python, and what is left to do about it."""


def write_project(root: Path) -> NewProject:
    files = _files_for(root)
    for name in [name for name in files if (root / name).exists()]:
        if name not in _OPTIONAL:
            raise NbpError(f"{root / name} exists already. Give `nbp init` a new folder.")
        del files[name]
    try:
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
    except OSError as error:
        raise NbpError(f"Cannot write {error.filename}: {error.strerror}.") from None
    project = Project(root.resolve())
    if ".gitignore" not in files:
        # The folder ignores itself, so the team's .gitignore needs no line.
        _ = project.state
    notes = [*_python_notes(project), *_packaging_notes(root)]
    return NewProject(project=project.root, files=list(files), notes=notes)


def _files_for(root: Path) -> dict[str, bytes]:
    files = {
        str(file.relative_to(_TEMPLATE)): file.read_bytes()
        for file in sorted(_TEMPLATE.rglob("*"))
        if file.suffix in (".yaml", ".ipynb")
    }
    if any((root / name).exists() for name in _SIGNS_OF_CODE):
        # The example then stays out of the team's own folders.
        own, apart = "notebooks/", "workflows/hello/"
        files = {name.replace(own, apart): content for name, content in files.items()}
        files[_WORKFLOW] = files[_WORKFLOW].replace(own.encode(), apart.encode())
    return files | {".gitignore": b".nbp/\n.ipynb_checkpoints/\n.tmp_dagster_home*/\n"}


def _python_notes(project: Project) -> Iterator[str]:
    from notebook_platform.execution.packages.interpreters import existing_venv

    root = project.root
    try:
        setting = project.platform.python
        venv = existing_venv(project, setting, root)
    except NbpError as error:
        yield str(error)
        return
    if venv is None or venv.lock:
        yield "Tasks run on the packages in uv.lock, which are synced into .nbp/cache when needed."
    elif not venv.is_platform:
        yield f"Tasks run in {venv.origin}, on Python {venv.release}."
    elif not setting and not os.path.lexists(root / ".venv") and (remedy := _own_python(root)):
        yield f"Tasks run on the platform's own Python. To use yours, {remedy}."


def _own_python(root: Path) -> str | None:
    for file in (root / "environment.yml", root / "environment.yaml"):
        if name := re.search(r"(?m)^name: *['\"]?([\w.-]+)", _text(file)):
            return f"put `python: {name[1]}` in platform.yaml"
    for lock, command in _OTHER_LOCKS.items():
        if (root / lock).exists():
            return f"set `python:` in platform.yaml to what `{command}` prints"
    if any((root / name).exists() for name in ("pyproject.toml", "requirements.txt", "setup.py")):
        return "make a .venv or a uv.lock here, or set `python:` in platform.yaml"
    return None


def _packaging_notes(root: Path) -> Iterator[str]:
    """Warns where setuptools would take the new folder for a second package, and refuse both."""
    settings = _text(root / "pyproject.toml")
    is_listed = re.search(r"\b(packages|py-modules|package-dir)\b", settings)
    is_found = any((root / name).exists() for name in ("src", "setup.py", "setup.cfg"))
    if "setuptools.build_meta" in settings and not (is_listed or is_found):
        yield (
            "setuptools takes every top folder for a package, so your own builds now also find "
            "workflows/. Name your package under [tool.setuptools.packages.find] in pyproject.toml."
        )


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="replace")
    return ""
