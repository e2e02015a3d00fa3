"""Finds, without running it, where code works against its task's outputs and window."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from notebook_platform.base.sql_lexer import DUCKDB, SPARK, Dialect
from notebook_platform.notebooks.analysis.python_cells import (
    argument,
    dotted_name,
    literal,
    parse_python,
    python_cells,
)
from notebook_platform.notebooks.formats.cells import Notebook, authored_code
from notebook_platform.registry.findings import Finding
from notebook_platform.registry.models.outputs import Mode
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.references import texts_in
from notebook_platform.registry.system_parameters import DATE_NAMES, TIME_NAMES, location_name

ALLOW = "nbp: allow"
"""In a comment, this silences what would be reported of its line."""

_SQL_CELL = re.compile(r"\s*%%?sql\b")
_FILE_APPENDS = ("a", "a+", "ab", "at", "ab+", "a+b")
_PATH_MAKERS = {"Path", "UPath", "str", "join", "joinpath", "format", "get", "getArgument"}
_DECLARES_WIDGET = re.compile(r"widgets\.(text|dropdown|combobox|multiselect)$")
_HOUR_REFERENCE = re.compile(r"backfill\.(hour|iso_datetime|timestamp_ms)")


@dataclass(frozen=True)
class CodeBlock:
    """One block of a task's code: a cell, a script or a SQL task's text."""

    place: str
    source: str
    tree: ast.Module | None = None
    """The syntax tree of Python. SQL has none."""
    is_parameters: bool = False
    dialect: Dialect = DUCKDB

    @property
    def sql(self) -> str:
        """The source of a SQL block, without its comments."""
        return self.dialect.without_comments(self.source)

    def allows(self, first: int, last: int | None = None) -> bool:
        return any(ALLOW in line for line in self.source.split("\n")[first - 1 : last or first])


def notebook_blocks(notebook: Notebook, label: str) -> list[CodeBlock]:
    blocks = {
        one.number: CodeBlock(
            f"Cell {one.number} of {label}", one.source, one.tree, one.is_parameters
        )
        for one in python_cells(notebook)
    }
    for number, cell in authored_code(notebook):
        if _SQL_CELL.match(cell["source"]):
            blocks[number] = CodeBlock(f"Cell {number} of {label}", cell["source"], dialect=SPARK)
    return [blocks[number] for number in sorted(blocks)]


def script_block(text: str, label: str) -> CodeBlock:
    return CodeBlock(label, text, parse_python(text))


def may_lose_data(workflow: Workflow, task: Task) -> bool:
    """Returns whether `data_errors` could find anything. If not, the code need not be read."""
    return _is_hourly(workflow) or bool(_replaced(workflow, task))


def data_errors(
    workflow: Workflow,
    task: Task,
    blocks: Sequence[CodeBlock],
    *,
    is_complete: bool,
    only_certain: bool = False,
) -> Iterator[Finding]:
    """Yields the places where the code would lose or double data.

    `is_complete` says that the blocks are all the code that the task runs. `only_certain` leaves
    out an append to a file, which may add only to what the same run wrote.
    """
    yield from _appends(workflow, task, blocks, only_certain)
    if _is_hourly(workflow) and is_complete:
        yield from _dates_only(task, blocks)


def _is_hourly(workflow: Workflow) -> bool:
    return workflow.window is not None and workflow.window.every == "hour"


def _replaced(workflow: Workflow, task: Task) -> set[str]:
    return {one.name for one in task.outputs if one.mode_with(workflow.window) is Mode.REPLACE}


def _dates_only(task: Task, blocks: Sequence[CodeBlock]) -> Iterator[Finding]:
    given = texts_in([task.parameters, task.arguments, task.env])
    texts = [*(text for _, text in given), *(block.source for block in blocks)]
    read = [(block, set(words_read(block))) for block in blocks]
    if any(map(_HOUR_REFERENCE.search, texts)) or any(words & {*TIME_NAMES} for _, words in read):
        return
    for block, words in read:
        if (dates := [name for name in DATE_NAMES if name in words]) and ALLOW not in block.source:
            yield Finding(
                (),
                "hourly-window-reads-dates",
                f"{block.place} reads {' and '.join(dates)}, but never the hour. The window is "
                "hourly, so it would process each day 24 times.",
                "Filter on fromTime and toTime, or make the window daily.",
            )
            return


def words_read(block: CodeBlock) -> Iterator[str]:
    if block.tree is None:
        yield from re.findall(r"""(?:[$:]|\{\s*|getArgument\(\s*['"])(\w+)""", block.sql)
        return
    nodes = list(ast.walk(block.tree))
    unread = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Call) and _DECLARES_WIDGET.search(dotted_name(node.func)):
            unread.update(node.args, (keyword.value for keyword in node.keywords))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in unread:
            # A widget's or a variable's name, or a placeholder in a query or a shell command.
            yield from words_in(node.value)


def words_in(text: str) -> list[str]:
    """Returns a text's words, with `NBP_name` as the parameter that it stands for."""
    return re.findall(r"(?:NBP_)?(\w+)", text)


def _appends(
    workflow: Workflow, task: Task, blocks: Sequence[CodeBlock], only_certain: bool
) -> Iterator[Finding]:
    replaced = _replaced(workflow, task)
    if not replaced:
        return
    leads_to: dict[str, set[str]] = defaultdict(set)
    for output in task.outputs:
        for name in output.names:
            leads_to[location_name(name)].add(output.name)
    leads_to["location"].add(task.outputs[0].name)
    writers: dict[str, ast.expr] = {}
    for block in blocks:
        for node in _in_order(block.tree) if block.tree else ():
            if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
                leads_to[target.id] |= _outputs_in(node.value, leads_to)
                writers[target.id] = node.value
            if not isinstance(node, ast.Call) or block.allows(node.lineno, node.end_lineno):
                continue
            chain = _chain(node, writers)
            if (mode := _append_mode(chain)) and (mode == "append" or not only_certain):
                targets = {name for path in _paths(chain) for name in _outputs_in(path, leads_to)}
                for name in sorted(targets & replaced):
                    yield _append_finding(workflow, block, name)


def _append_finding(workflow: Workflow, block: CodeBlock, name: str) -> Finding:
    mode = Mode.REPLACE_RANGE if workflow.window else Mode.APPEND
    return Finding(
        (),
        "append-to-replace",
        f'{block.place} appends to "{name}", whose mode is replace: each run would drop the '
        "data of earlier runs.",
        f"Declare it as {{name: {name}, mode: {mode}}}. If it only adds to what the same run "
        f"wrote, end the line with # {ALLOW}.",
    )


def _in_order(tree: ast.Module) -> list[ast.Assign | ast.Call]:
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.Call))
    return sorted(nodes, key=lambda node: (node.lineno, node.col_offset))


def method_name(call: ast.Call) -> str:
    return dotted_name(call.func).rpartition(".")[2]


def _chain(call: ast.Call, writers: dict[str, ast.expr]) -> list[ast.Call]:
    """Returns a call and those before it in `df.write.mode(...).save(...)`, via variables too."""
    calls, seen = [], set()
    node: ast.expr | None = call
    while node is not None and node not in seen:
        seen.add(node)
        if isinstance(node, ast.Call):
            calls.append(node)
            node = node.func
        elif isinstance(node, ast.Attribute):
            node = None if node.attr == "write" and calls[0].func is not node else node.value
        else:
            node = writers.get(node.id) if isinstance(node, ast.Name) else None
    return calls


def _append_mode(chain: Sequence[ast.Call]) -> str | None:
    last = chain[0]
    modes = [argument(call, 0, "saveMode") for call in chain if method_name(call) == "mode"]
    modes += [keyword.value for keyword in last.keywords if keyword.arg == "mode"]
    if method_name(last) in ("open", "save", "parquet", "csv", "json", "orc"):
        modes += last.args
    if any(one.arg == "append" and literal(one.value) is True for one in last.keywords):
        return "append"
    found = (value.lower() for value in map(literal, modes) if isinstance(value, str))
    return next((mode for mode in found if mode in ("append", *_FILE_APPENDS)), None)


def _paths(chain: Sequence[ast.Call]) -> Iterable[ast.expr]:
    last = chain[0]
    paths = [*last.args, *(keyword.value for keyword in last.keywords)]
    if isinstance(last.func, ast.Attribute) and last.func.attr == "open":
        paths.append(last.func.value)
    options = (call for call in chain if method_name(call) in ("option", "options"))
    return paths + [
        operand for call in options for operand in (*call.args, *(k.value for k in call.keywords))
    ]


def _outputs_in(node: ast.AST, leads_to: dict[str, set[str]]) -> set[str]:
    """Returns the outputs into whose location an expression leads, if it builds a path."""
    found: set[str] = set()
    # Each + is one level deeper, so a long sum is too deep to recurse into.
    waiting = [node]
    while waiting:
        match operand := waiting.pop():
            case ast.Name(name):
                found.update(leads_to.get(name, ()))
            case ast.Call(args=[ast.Constant(str(name)), *_]) if name.startswith("location"):
                found.update(leads_to.get(name, ()))
            case ast.Call(func, arguments) if method_name(operand) in _PATH_MAKERS:
                waiting += [*arguments, *([func.value] if isinstance(func, ast.Attribute) else [])]
            case ast.JoinedStr(values) | ast.Tuple(values):
                waiting += values
            case ast.FormattedValue(value):
                waiting.append(value)
            case ast.BinOp(left, _, right):
                waiting += [left, right]
    return found
