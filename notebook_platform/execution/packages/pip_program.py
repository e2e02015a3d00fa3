"""A program that runs pip or prints its settings. It needs only Python 3.10's standard library.

Its request comes in a variable, since others can read a command line.
"""

import json
import os
import runpy
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

REQUEST_VARIABLE = "NBP_PIP_REQUEST"


def _print_settings(pip: Path, prefix: str) -> None:
    sys.path.append(str(pip.parent))
    # Only pip's own parser ranks the files, their sections and the variables as pip does.
    command = import_module("pip._internal.commands").create_command("install")
    sys.prefix = prefix
    options, _ = command.parse_args([])
    files = [file for _, listed in command.parser.config.iter_config_files() for file in listed]
    default = command.parser.get_option("--index-url").default
    print(json.dumps({**vars(options), "files": files, "public_index": default}, default=_plain))


def _plain(value: object) -> object:
    if isinstance(value, set):
        return sorted(value)
    # pip keeps `only-binary` and `pre` in objects of two sets.
    names = ("no_binary", "only_binary", "all_releases", "only_final")
    return [getattr(value, name, None) for name in names]


def _run(pip: Path, arguments: list[str]) -> None:
    sys.argv[1:] = arguments
    if find_spec("pip"):
        runpy.run_module("pip", run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(str(pip / "__pip-runner__.py"), run_name="__main__")


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    request = json.loads(os.environ.pop(REQUEST_VARIABLE))
    if "prefix" in request:
        _print_settings(Path(request["pip"]), request["prefix"])
    else:
        _run(Path(request["pip"]), request["arguments"])
