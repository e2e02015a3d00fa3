"""The other Pythons that `.ci/install.d/pythons.sh` installs. Mark their tests as `service`."""

import subprocess
from pathlib import Path

from uv import find_uv_bin

from notebook_platform_tests.projects import require

OLDEST, NEWEST = "3.10", "3.15"


def conda_environment(version=OLDEST):
    """Returns the folder of a conda environment with pip alone, which no test may change."""
    folder = Path(f"/opt/nbp-python-{version}")
    require((folder / "bin/python").exists(), f"Python {version} needs .ci/install.d/pythons.sh.")
    return folder


def make_virtualenv(folder, *packages, version=OLDEST):
    """Creates a virtualenv as `uv` does, with neither pip nor bytecode."""
    uv = [find_uv_bin(), "--quiet"]
    python = conda_environment(version) / "bin/python"
    subprocess.run([*uv, "venv", "--no-project", "--python", python, folder], check=True)
    if packages:
        subprocess.run([*uv, "pip", "install", "--python", folder, *packages], check=True)
    return folder
