"""Gives a task the variables of the team's environment, and none that lead to the platform's."""

import os
from collections.abc import Mapping
from pathlib import Path

from notebook_platform.execution.packages.conda import conda_activated
from notebook_platform.execution.packages.overlay_venv import Virtualenv

_OF_ANOTHER_PYTHON = ("PYTHONPATH", "PYTHONHOME", "PYTHONPLATLIBDIR", "PYTHONEXECUTABLE")


def entered(venv: Virtualenv, env: Mapping[str, str], root: Path) -> dict[str, str]:
    """Returns the variables under which the environment runs, for the project at `root`."""
    if venv.is_platform:
        return dict(env)
    variables = {name: value for name, value in env.items() if name not in _OF_ANOTHER_PYTHON}
    variables["PYTHONNOUSERSITE"] = "1"
    entries = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    if kept := [entry for entry in entries if _is_project_code(Path(entry), root)]:
        variables["PYTHONPATH"] = os.pathsep.join(kept)
    return conda_activated(venv.conda, variables) if venv.conda else variables


def _is_project_code(folder: Path, root: Path) -> bool:
    return folder.resolve().is_relative_to(root) and "site-packages" not in folder.parts
