"""Finds the `%pip install` lines that a notebook runs before anything that could affect them."""

import ast
import getopt
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from notebook_platform.notebooks.analysis.python_cells import NOT_LITERAL, dotted_name, literal
from notebook_platform.notebooks.formats.cells import (
    PARAMETERS_TAG,
    Notebook,
    authored_code,
    code_text,
    has_tag,
)
from notebook_platform.runtime.kernel.magic_syntax import (
    MARKDOWN_MAGICS,
    PYTHON_MAGICS,
    leading_magic,
)

_PIP = re.compile(r"(%pip|!\s*(?:pip3?|(?:python3?|\{sys\.executable\}) +-m +pip))\s+(.*)")
_SILENCER = re.compile(r"(\s+(&?>|[12]>)\s*(/dev/null|&1))+\s*$")
_PLAIN_FOR_A_SHELL = re.compile(r"""([\w\s@%+=:,./\[\]-]|(?<=\w)[#~!]|'[^']*'|"[^"`\\]*")*""")
_INERT_MAGIC = re.compile(r"%((re)?load_ext +autoreload|autoreload\b.*)")
_INERT_CALL = re.compile(r"print|d(b|lc)utils\.(widgets\.\w+|secrets\.get)")
_CAPTURE = re.compile(r"\A\s*%%capture( +--no-\w+)* *$", re.MULTILINE)
_RESTARTS = ("dbutils.library.restartPython()", "%restart_python")
_OURS = {"sys", "pip", "print", "dbutils", "dlcutils", "get_ipython"}
_NAMING = ("-r", "--requirement", "-e", "--editable")
_SHORT_OPTIONS = "qvUIr:c:e:i:f:"
_LONG_OPTIONS = (
    *("quiet", "verbose", "upgrade", "upgrade-strategy=", "force-reinstall", "ignore-installed"),
    *("requirement=", "constraint=", "editable=", "no-deps", "pre", "no-build-isolation"),
    *("index-url=", "extra-index-url=", "no-index", "find-links=", "trusted-host="),
    *("only-binary=", "no-binary=", "prefer-binary", "no-cache-dir", "progress-bar=", "no-input"),
    *("disable-pip-version-check", "no-warn-script-location", "no-warn-conflicts", "no-color"),
    *("root-user-action=", "timeout=", "default-timeout=", "retries=", "proxy=", "cert="),
)


@dataclass(frozen=True)
class PipCommand:
    text: str
    """What follows `%pip` or `!`, as the kernel is given it."""
    options: tuple[tuple[str, str], ...]
    """Each option as it is spelled, with its value or an empty text."""
    packages: tuple[str, ...]
    is_quiet: bool


@dataclass(frozen=True)
class LeadingPip:
    commands: tuple[PipCommand, ...] = ()
    needless_restarts: int = 0
    """The restarts of Python that a kernel which starts with the packages can leave out."""


def leading_pip(notebook: Notebook) -> LeadingPip:
    """Returns the commands that mean the same if they run before the notebook's first cell."""
    code = code_text(notebook)
    # pip does not uninstall from a cached environment.
    if "pip" not in code or re.search(r"pip.*\buninstall\b", code):
        return LeadingPip()
    commands, restarts, forgets, is_restarted = [], 0, False, False
    for step, is_parameters, ends_cell in _steps(notebook):
        if step in _RESTARTS and ends_cell:
            restarts, is_restarted = restarts + 1, not forgets
            continue
        if command := pip_command(step):
            commands.append(command)
            is_restarted = False
        elif _INERT_MAGIC.fullmatch(step):
            forgets = True
        elif (statements := _inert_statements(step)) is not None:
            # The parameters run again after a restart, and all other names are lost.
            forgets |= not is_parameters and not all(isinstance(s, ast.Expr) for s in statements)
        else:
            break
    return LeadingPip(tuple(commands), restarts if commands and is_restarted else 0)


def _steps(notebook: Notebook) -> Iterator[tuple[str, bool, bool]]:
    """Yields each unindented magic and each run of Python, with facts about its cell."""
    for _, cell in authored_code(notebook):
        magic, rest = leading_magic(cell["source"])
        if magic in MARKDOWN_MAGICS or magic == "skip":
            continue
        source = _CAPTURE.sub("", rest if magic in PYTHON_MAGICS else cell["source"]).strip("\n")
        if re.fullmatch(r"pip +install .*", source):
            source = f"%{source}"
        pieces = re.split(rf"(?m)^([%!](?:.*\\\n)*.*|{re.escape(_RESTARTS[0])} *(?:#.*)?$)", source)
        steps = [one.rstrip() for one in pieces if re.search(r"(?m)^\s*[^#\s]", one)]
        for position, step in enumerate(steps, 1):
            bare = _RESTARTS[0] if step.startswith(_RESTARTS[0]) and "\n" not in step else step
            is_restart = re.fullmatch(r"\s*(#.*)?", step.removeprefix(bare))
            yield (
                bare if is_restart else step,
                has_tag(cell, PARAMETERS_TAG),
                position == len(steps),
            )


def _inert_statements(source: str) -> list[ast.stmt] | None:
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return statements if all(map(_is_inert, statements)) else None


def _is_inert(node: ast.AST) -> bool:
    """Returns whether code changes nothing that pip reads, and imports nothing it may replace."""
    match node:
        case ast.Import(names=names):
            return all(one.name.partition(".")[0] in sys.stdlib_module_names for one in names)
        case ast.ImportFrom(module=str(module), level=0):
            return module.partition(".")[0] in sys.stdlib_module_names
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            return name not in _OURS and _is_inert(value)
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
            return name not in _OURS and _is_inert(value)
        case ast.Expr(value=value):
            return _is_inert(value)
        case ast.Call(func=function, args=values, keywords=named):
            given = [*values, *(one.value for one in named)]
            return bool(_INERT_CALL.fullmatch(dotted_name(function))) and all(map(_is_inert, given))
    return literal(node) is not NOT_LITERAL


def pip_command(line: str) -> PipCommand | None:
    """Parses a `pip install` that has no variable, no shell syntax and only options we know."""
    line = line.replace("\\\n", " ")
    if not (found := _PIP.fullmatch(line)) or re.search("[${]", found[2]):
        return None
    is_magic, written = found[1] == "%pip", re.sub(r"\s#.*", "", found[2])
    text = written if is_magic else _SILENCER.sub("", written)
    if not (is_magic or _PLAIN_FOR_A_SHELL.fullmatch(text)):
        return None
    try:
        words = [word for word in shlex.split(text) if not (is_magic and word == "--user")]
        options, operands = getopt.gnu_getopt(words, _SHORT_OPTIONS, list(_LONG_OPTIONS))
    except (ValueError, getopt.GetoptError):
        return None
    # getopt would take pip's --root for --root-user-action.
    spelled = {word.partition("=")[0] for word in words if word.startswith("--")}
    if operands[:1] != ["install"] or not spelled <= {name for name, _ in options}:
        return None
    is_empty = len(operands) == 1 and not any(name in _NAMING for name, _ in options)
    if is_empty or any(word.startswith(("-", "~")) for word in operands):
        return None
    is_quiet = text != written or any(name in ("-q", "--quiet") for name, _ in options)
    return PipCommand(
        found[2] if is_magic else line[1:], tuple(options), tuple(operands[1:]), is_quiet
    )
