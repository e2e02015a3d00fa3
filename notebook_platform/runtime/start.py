"""Starts a script, or a kernel that is not forked: `start.py kernel|script ADDRESS`.

It is run by its path, because the task's interpreter need not have this package installed.
"""

import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path


def _load_package() -> None:
    # Putting its parent on sys.path would bring in every package of the platform's environment.
    spec = spec_from_file_location("notebook_platform", Path(__file__).parents[1] / "__init__.py")
    assert spec and spec.loader
    sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


if __name__ == "__main__":
    _load_package()
    program = {"kernel": "kernel.app", "script": "script"}[sys.argv[1]]
    import_module(f"notebook_platform.runtime.{program}").main(*sys.argv[2:])
