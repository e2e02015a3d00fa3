"""Starts one of our programs on a task's Python: `start.py MODULE FOLDER ARGUMENTS`.

It is run by its path, because that Python need not have this package installed. The folder, which
may be empty text, holds the packages that the program needs and the environment lacks.
"""

import sys

# Python 3.10 has no -P, and puts this file's folder first.
if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]

import site
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

FIRST, LAST = "first/site-packages", "last/site-packages"
"""These subfolders come before and after the environment's packages on `sys.path`."""


def before_packages() -> int:
    """Returns the place on `sys.path` at which the installed packages begin."""
    installed = {*site.getsitepackages(), site.getusersitepackages()}
    places = (at for at, entry in enumerate(sys.path) if entry in installed or _is_first(entry))
    return next(places, len(sys.path))


def _is_first(entry: str) -> bool:
    return entry.endswith(FIRST) and Path(entry, "notebook_platform").is_symlink()


def _load_package() -> None:
    # Putting its parent on sys.path would bring in every package of the platform's environment.
    spec = spec_from_file_location("notebook_platform", Path(__file__).parents[1] / "__init__.py")
    assert spec and spec.loader
    sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def _main(module: str, folder: str, *arguments: str) -> None:
    if "notebook_platform" not in sys.modules:
        _load_package()
    if folder:
        sys.path.insert(before_packages(), str(Path(folder, FIRST)))
        sys.path.append(str(Path(folder, LAST)))
    import_module(module).main(*arguments)


if __name__ == "__main__":
    _main(*sys.argv[1:])
