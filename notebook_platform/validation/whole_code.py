"""Gathers all the code that a task runs: its file, and the notebooks and modules that it uses."""

import ast
import re
from dataclasses import dataclass, field
from pathlib import Path

from notebook_platform.base.errors import NbpError
from notebook_platform.base.sql_lexer import DUCKDB
from notebook_platform.notebooks.analysis.api_usage import api_usage
from notebook_platform.notebooks.analysis.python_cells import dotted_name
from notebook_platform.notebooks.formats.cells import Notebook, authored_code, language_of
from notebook_platform.notebooks.formats.reader import is_script, read_plain, read_script
from notebook_platform.notebooks.includes import Includer
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.project import Project
from notebook_platform.registry.task_types.spec import CodeFormat
from notebook_platform.runtime.kernel.magic_syntax import leading_magic
from notebook_platform.sources.run_code import find_file
from notebook_platform.sources.source import Source
from notebook_platform.sources.used_code import used_files
from notebook_platform.sql.parameters import read_sql
from notebook_platform.sql.spark_parameters import binder_for
from notebook_platform.validation.output_code import CodeBlock, notebook_blocks, script_block

_RUNS_OTHER_CODE = re.compile(
    r"(^|\.)(notebook\.run|import_module|run_path|run_module|run_cell_magic|spec_from_file_location)$"
    r"|^(exec|eval|__import__|subprocess\.\w+|os\.(system|popen)|check_call|check_output|Popen)$"
)
_CODE_FILE = re.compile(
    r"\.(py|ipynb|sh|r|sql|jar|j2|jinja)\b|\bpython3? -m (?!pip)", re.IGNORECASE
)


@dataclass
class WholeCode:
    """A task's code, as far as it can be found without running it."""

    blocks: list[CodeBlock] = field(default_factory=list)
    is_complete: bool = True
    """Whether the task runs no code of the project besides the blocks."""


def local_code(project: Project, task: Task) -> WholeCode:
    """Returns a task's code as it is in the project now. Code in Git is not there."""
    given, source = task.spec.code, None
    if given and not given.git:
        path = find_file(project.resolve(given.path), task.spec.code_format)
        source = Source(project.root, path) if path else None
    return whole_code(task, source)


def whole_code(task: Task, source: Source | None) -> WholeCode:
    query = task.spec.query
    if query and query.query:
        return WholeCode([CodeBlock("The SQL", query.query, dialect=binder_for(query).lexer)])
    if (sql := task.spec.source_sql) is not None:
        return WholeCode([CodeBlock("The SQL", sql, dialect=DUCKDB)])
    if source is None or task.spec.code_format == "package":
        return WholeCode(is_complete=False)
    code = WholeCode()
    try:
        if query:
            text = read_sql(source.as_pinned(source.path), source.label)
            return WholeCode([CodeBlock(source.label, text, dialect=binder_for(query).lexer)])
        for path, kind in sorted(used_files(source, task.spec.code_format)):
            _add(code, source, path, kind)
    except NbpError:
        # Whatever runs or validates the file reports what is wrong with it.
        code.is_complete = False
    code.is_complete &= not any(map(_runs_other_code, code.blocks))
    return code


def _add(code: WholeCode, source: Source, path: Path, kind: CodeFormat) -> None:
    includer = Includer(source.root, source.as_pinned)
    file, label = source.as_pinned(path), includer.label(path)
    if kind == "script" or file.suffix == ".ipy" or is_script(file):
        code.blocks.append(script_block(read_script(file, label), label))
        return
    notebook = read_plain(file, label)
    code.blocks += notebook_blocks(notebook, label)
    code.is_complete &= _is_python_and_sql(notebook)
    for inclusion in api_usage(notebook).inclusions:
        # This raises for a path that is computed, or whose file an earlier cell writes.
        includer.locate(inclusion.target, path)


def _is_python_and_sql(notebook: Notebook) -> bool:
    magics = {leading_magic(cell["source"])[0] for _, cell in authored_code(notebook)}
    return language_of(notebook) == "python" and not magics & {"sh", "fs"}


def _runs_other_code(block: CodeBlock) -> bool:
    if block.tree is None:
        return False
    if not block.tree.body:
        # Either there are only comments, or this Python cannot parse it.
        return bool(re.search(r"(?m)^\s*[^#\s]", block.source))
    nodes = list(ast.walk(block.tree))
    prose = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        match node:
            case ast.Call(ast.Attribute(attr="run_line_magic"), [ast.Constant("run"), *rest]):
                # The file that it names is among the blocks.
                prose.update(rest)
            case ast.Call(func) if _RUNS_OTHER_CODE.search(dotted_name(func)):
                return True
            case ast.Constant(str(text)) if node not in prose and _CODE_FILE.search(text):
                return True
    return False
