"""Sets up a kernel's or a script's process for its task."""

import site
import sys
from functools import cache, partial
from importlib import invalidate_caches
from pathlib import Path
from typing import Any

from notebook_platform.runtime import session
from notebook_platform.runtime.imports import import_afresh
from notebook_platform.runtime.start import before_packages

BASE_PATH_FILE = "zz-nbp-base.pth"
"""This file lets an overlay's interpreter import the packages of its base virtualenv."""
OWN_PACKAGES = "NBP_OWN_PACKAGES"
"""From this variable Spark's executors, which have no overlay, get a lock's own packages."""


def open_session(address: str, shell: Any) -> None:
    call = partial(session.call_host, address)
    settings = call("settings")
    opened = session.Session(
        shell,
        call,
        root=Path(settings["root"]),
        path=Path(settings["path"]),
        files_root=Path(settings["files_root"]),
        bare_paths=cache(partial(call, "bare_paths")),
        **settings["session"],
    )
    session.activate(opened)
    _enter_overlay(settings["python"], settings["packages"])
    import_afresh(opened.root)
    if shell is None:
        sys.path[:0] = opened.import_folders
    else:
        # As in Jupyter, "" follows os.chdir and comes after the standard library.
        position = sys.path.index(settings["packages"])
        sys.path[position:position] = ["", *opened.import_folders]
    for module, extension_settings in settings["extensions"].items():
        opened.load_extension(module, extension_settings)


def _enter_overlay(python: str, packages: str) -> None:
    """Makes the task's overlay the virtualenv that this process and pip see."""
    sys.executable = python
    sys.path.insert(before_packages(), packages)
    load_path_files(packages)


def overlay_packages() -> Path:
    """Returns the site-packages of the task's overlay, which it has entered."""
    version = "python{}.{}".format(*sys.version_info)
    return Path(sys.executable).parents[1] / "lib" / version / "site-packages"


def load_path_files(packages: str) -> None:
    """Follows the .pth files that pip left in the overlay, as for an editable install."""
    for file in sorted(Path(packages).glob("*.pth")):
        if file.name != BASE_PATH_FILE:
            site.addpackage(packages, file.name, None)
    invalidate_caches()
