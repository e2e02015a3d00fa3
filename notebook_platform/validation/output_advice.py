"""Finds fixed paths, fixed dates and debugging calls in the code of a task that has outputs."""

import ast
import re
from collections.abc import Iterator, Sequence

from notebook_platform.notebooks.analysis.python_cells import assignments, dotted_name
from notebook_platform.registry.findings import Finding, Severity
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.system_parameters import location_name
from notebook_platform.validation.output_code import CodeBlock, method_name

_BUCKET = r"(?:s3[an]?|gs|gcs|az|abfss?|wasbs?|hdfs|cosn?)://[^\s'\"]*"
_ABSOLUTE = (
    r"(?:/(?:tmp|mnt|data|dbfs)\b|/(?!dev/|proc/|sys/|api/)\w[\w.-]*/|~/|[A-Za-z]:[\\/]|dbfs:/|file:/)"
    r"[^\n'\"]*"
)
_PATH = re.compile(rf"{_BUCKET}|{_ABSOLUTE}")
_QUOTED_PATH = re.compile(rf"['\"`]({_PATH.pattern})")
_DATE = re.compile(r"\d{4}-[01]\d-[0-3]\d")
_QUOTED_DATE = re.compile(rf"['\"]({_DATE.pattern})")
_QUERY = re.compile(r"\b(select|where|between)\b|[=<>]\s*['\"]", re.IGNORECASE)
_FRAME_NAME = re.compile(r"(\w+_)?(df|dataframe)\d*(_\w+)?", re.IGNORECASE)
_FRAME_MAKER = re.compile(r"read_\w+|DataFrame|createDataFrame|toPandas|to_pandas|collect")
_WHOLE = ("collect", "toPandas", "to_string", "to_markdown", "to_pylist")


def advice(task: Task, blocks: Sequence[CodeBlock]) -> Iterator[Finding]:
    frames: set[str] = set()
    # A `parameters` cell is where development values belong.
    for block in (block for block in blocks if not block.is_parameters):
        for line, text, is_whole in _texts(block):
            if not block.allows(line):
                yield from _fixed_values(task, block, text, is_whole)
        for node in ast.walk(block.tree) if block.tree else ():
            frames.update(name for name, value in assignments(node) if _makes_frame(value))
            if isinstance(node, ast.expr) and not block.allows(node.lineno, node.end_lineno):
                yield from _compared_dates(block, node)
                if isinstance(node, ast.Call):
                    yield from _leftovers(block, node, frames)


def _texts(block: CodeBlock) -> Iterator[tuple[int, str, bool]]:
    """Yields each text with its line, and whether it starts a string rather than continues one."""
    if block.tree is None:
        for number, line in enumerate(block.sql.split("\n"), 1):
            yield number, line, False
        return
    prose: set[ast.AST] = set()
    continuing: set[ast.AST] = set()
    for node in ast.walk(block.tree):
        match node:
            case ast.Expr(value):
                prose.add(value)
            case ast.JoinedStr(values):
                continuing.update(values[1:])
            case ast.BinOp(_, ast.Add(), right) | ast.AugAssign(value=right):
                continuing.update(ast.walk(right))
            case ast.Constant(str(text)) if node not in prose:
                yield node.lineno, text, node not in continuing


def _fixed_values(
    task: Task, block: CodeBlock, text: str, starts_string: bool
) -> Iterator[Finding]:
    own = _PATH.match(text) if starts_string else None
    names = [location_name(output.name) for output in task.outputs]
    hint = (
        f"Write to {'location' if len(names) == 1 else ' or '.join(names)}. Read a managed output "
        "from input_<name>, and take any other path as a parameter."
    )
    for path in [own[0]] if own else _QUOTED_PATH.findall(text):
        message = f'{block.place} has the fixed path "{path[:100]}".'
        yield Finding((), "hard-coded-path", message, hint, Severity.WARNING)
    if block.tree is None or _QUERY.search(text):
        yield from (_fixed_date(block, day) for day in _QUOTED_DATE.findall(text))


def _compared_dates(block: CodeBlock, node: ast.expr) -> Iterator[Finding]:
    sides: list[ast.expr] = []
    if isinstance(node, ast.Compare):
        sides = [node.left, *node.comparators]
    elif isinstance(node, ast.Call) and method_name(node) == "between":
        sides = node.args
    for side in sides:
        match side:
            case ast.Constant(str(text)) if day := _DATE.match(text):
                yield _fixed_date(block, day[0])


def _fixed_date(block: CodeBlock, day: str) -> Finding:
    message = f"{block.place} queries the fixed date {day}."
    hint = "Use fromDate and toDate, so that schedules and backfills can move it."
    return Finding((), "hard-coded-date", message, hint, Severity.WARNING)


def _makes_frame(value: ast.expr | None) -> bool:
    if not isinstance(value, ast.Call):
        return False
    name = method_name(value)
    is_spark = dotted_name(value.func).startswith(("spark.sql", "spark.table", "spark.read."))
    return is_spark or (
        bool(_FRAME_MAKER.fullmatch(name)) and name not in ("read_text", "read_bytes")
    )


def _excerpt(node: ast.expr) -> str:
    try:
        return ast.unparse(node)[:60]
    except (RecursionError, ValueError):
        return "from a very long expression"


def _leftovers(block: CodeBlock, node: ast.Call, frames: set[str]) -> Iterator[Finding]:
    name = dotted_name(node.func)
    if name.endswith(".show") and not name.startswith("fig"):
        hint = "It computes the rows again on every run. Remove it: the output has a preview."
        if name in ("plt.show", "pyplot.show", "matplotlib.pyplot.show"):
            hint = "A task's figures are saved in its notebook without it. Remove it."
        yield Finding((), "leftover-show", f"{block.place} calls {name}().", hint, Severity.HINT)
    elif name == "print":
        for shown in node.args:
            is_frame = isinstance(shown, ast.Name) and (
                shown.id in frames or _FRAME_NAME.fullmatch(shown.id)
            )
            if is_frame or (isinstance(shown, ast.Call) and method_name(shown) in _WHOLE):
                message = f"{block.place} prints a whole data set, {_excerpt(shown)}."
                hint = "Print its size or its first rows: the output has a preview."
                yield Finding((), "leftover-print", message, hint, Severity.HINT)
