"""Finds the code that a notebook or a script uses, by reading it.

Only what the text names is looked at, so the cost does not depend on what else the project holds.
Naming too much is harmless, which is why patterns serve in place of a parser: they also work on
cells with magics or with syntax errors.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

_FROM_IMPORT = re.compile(r"\bfrom[ \t]+([.\w]+)[ \t]+import\b[ \t]*(\([^)]*\)|[^\n#;]*)")
_IMPORT = re.compile(r"(?:^|[;:])[ \t]*import[ \t]+([^\n#;]+)", re.MULTILINE)
_LITERAL = re.compile(r"""(["'])((?:(?!\1)[^\n\0]){1,200})\1""")
_NOTEBOOK_RUN = re.compile(r"\bnotebook\s*\.\s*run\b")
_DYNAMIC_IMPORT = re.compile(r"\b(import_module|__import__|run_module)\b")
_WRITEFILE = re.compile(r"^\s*%%(?:write)?file[ \t]+(?:-\S+[ \t]+)*(.+)", re.MULTILINE)
_WRITES = re.compile(r"\.write(_text|_bytes|lines)?\(|\bshutil\.(copy|move)|\burlretrieve\(")
_MAX_LITERALS = 2000


@dataclass(frozen=True)
class Mentions:
    """The modules, notebooks and folders that one file's code names."""

    modules: frozenset[str] = frozenset()
    """Dotted names, with leading dots for a relative import."""
    notebooks: frozenset[str] = frozenset()
    folders: frozenset[str] = frozenset()
    """The folders that the code may add to `sys.path`."""
    generated: frozenset[str] = frozenset()
    """The files that it writes and then uses as code."""


def mentions_in(code: str, run_targets: Iterable[str] = ()) -> Mentions:
    code = re.sub(r"\\\r?\n", " ", code)
    literals = {match[2] for match in islice(_LITERAL.finditer(code), _MAX_LITERALS)}
    modules = set(_imports(code))
    if _DYNAMIC_IMPORT.search(code):
        modules.update(text for text in literals if re.fullmatch(r"\.*\w+(\.\w+)*", text))
    generated = {name.strip().strip("'\"") for name in _WRITEFILE.findall(code)}
    if _WRITES.search(code):
        imported = {f"{part}.py" for name in modules for part in name.split(".")}
        generated.update(text for text in literals if Path(text).name in imported)
    run_targets = set(run_targets)
    # A script that the code names elsewhere too is one that it may write, download or convert.
    rest = re.sub(r"(?m)^[ \t]*%run\b.*|#.*", "", code)
    scripts = (Path(target) for target in run_targets if target.endswith((".py", ".ipy")))
    generated.update(str(one) for one in scripts if one.name in rest or f"{one.stem}.ipynb" in rest)
    # The path given to notebook.run is often a variable, which a literal elsewhere fills.
    notebooks = {*run_targets, *(literals if _NOTEBOOK_RUN.search(code) else ())}
    return Mentions(
        frozenset(modules), frozenset(notebooks), frozenset(_folders(code)), frozenset(generated)
    )


def _imports(code: str) -> Iterator[str]:
    for listed in _IMPORT.findall(code):
        yield from _names(listed)
    for package, listed in _FROM_IMPORT.findall(code):
        yield package
        prefix = package if package.endswith(".") else f"{package}."
        yield from (prefix + name for name in _names(listed))


def _names(listed: str) -> list[str]:
    items = re.sub(r"#.*|[()]", "", listed).split(",")
    return [match[1] for item in items if (match := re.match(r"\s*(\w+(?:\.\w+)*)", item))]


def _folders(code: str) -> Iterator[str]:
    for line in code.splitlines():
        if "sys.path" in line:
            parts = [match[2] for match in _LITERAL.finditer(line)]
            joined = "/".join(parts)
            # The parent is usually computed, as in Path.cwd().parent / "src".
            yield from (*parts, joined, "..", f"../{joined}")


def module_files(name: str, folder: Path) -> Iterator[Path]:
    """Yields the files under a folder that importing a dotted name would execute."""
    bare = name.lstrip(".")
    if dots := len(name) - len(bare):
        folder = Path(os.path.normpath(folder.joinpath(*[".."] * (dots - 1))))
    for part in filter(None, bare.split(".")):
        # Path.is_file raises for a name that is too long, and in a folder that is closed.
        if os.path.isfile(package := folder / part / "__init__.py"):  # noqa: PTH113
            yield package
        elif os.path.isfile(module := folder / f"{part}.py"):  # noqa: PTH113
            yield module
            return
        folder /= part
