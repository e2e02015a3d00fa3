"""Calls a package's entry point, as a script in a wheel task's process."""

import inspect
import json
import re
import sys
from collections.abc import Callable
from functools import reduce
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

from notebook_platform.base.errors import ErrorCode, suggest
from notebook_platform.runtime import session


def main() -> None:
    current = session.current()
    settings = current.call("entry_point")
    distribution = _distribution(settings["name"], settings["url"])
    name = settings["name"] or (distribution.metadata["Name"] if distribution else "")
    # Secrets among the parameters never reach a command line that other processes can read.
    named = (f"--{key}={current.parameters[key]}" for key in settings["named"])
    sys.argv = [name, *sys.argv[1:], *named]
    result = _function(distribution, name, settings["entry_point"])()
    if inspect.iscoroutine(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise _mistake(
            f'"{settings["entry_point"]}" is async or a generator, so calling it runs none of its '
            "code. Name a plain function that runs it, as with asyncio.run."
        )
    if type(result) is int and result:
        print(
            f"The entry point returned {result}, which does not count. To fail the task, raise an "
            f"error or call sys.exit({result}).",
            file=sys.stderr,
        )


def _distribution(name: str | None, url: str | None) -> metadata.Distribution | None:
    if name:
        for found in metadata.distributions(name=name):
            return found
    for found in metadata.distributions() if url else ():
        source = json.loads(found.read_text("direct_url.json") or "{}")
        if unquote(source.get("url", "")).rstrip("/") == unquote(url or ""):
            return found
    return None


def _function(
    distribution: metadata.Distribution | None, name: str, wanted: str
) -> Callable[[], Any]:
    entries = list(distribution.entry_points) if distribution else []
    function: Any
    for entry in entries:
        if entry.name == wanted:
            function = entry.load()
            return _callable(function, wanted)
    module, _, path = wanted.rpartition(":")
    spelled = re.sub(r"-+", "_", name)
    module = module or (spelled if _exists(spelled) else spelled.lower())
    if is_found := _exists(module):
        owner: Any = import_module(module)
        function = reduce(lambda one, part: getattr(one, part, None), path.split("."), owner)
        if function is not None:
            return _callable(function, wanted)
    also = f"{module} has no function {path}" if is_found else f"there is no module {module}"
    hint = suggest(wanted, (entry.name for entry in entries))
    hint = hint if entries else "Declare it under [project.scripts], or write module:function."
    raise _mistake(f'The package {name} has no entry point "{wanted}", and {also}. {hint}')


def _exists(module: str) -> bool:
    top = module.partition(".")[0]
    return bool(top and find_spec(top))


def _callable(function: Any, wanted: str) -> Callable[[], Any]:
    if not callable(function):
        raise _mistake(f'"{wanted}" is not a function. Name one, as in module:function.')
    found: Callable[[], Any] = function
    return found


def _mistake(message: str) -> session.HostError:
    return session.HostError(message, ErrorCode.INVALID_WORKFLOW)


if __name__ == "__main__":
    main()
