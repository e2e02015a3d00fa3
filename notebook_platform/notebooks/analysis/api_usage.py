"""Finds, without running it, where code uses widgets, task values and `%run`."""

import ast
import re
from dataclasses import dataclass, field

from notebook_platform.base.sql_lexer import SPARK, Token
from notebook_platform.notebooks.analysis.python_cells import (
    argument,
    dotted_name,
    parse_python,
    python_cells,
    text_argument,
)
from notebook_platform.notebooks.formats.cells import (
    DATABRICKS_KEY,
    Notebook,
    authored_code,
    nested,
)
from notebook_platform.runtime.kernel.magic_syntax import FOREIGN_MAGICS, RunLine, leading_magic

_COMMENTED_MAGIC = re.compile(r"(?m)^(#|--) MAGIC +%(?!md)")
_UTILITIES = ("dbutils", "dlcutils")
_API_WORD = re.compile(
    r"dbutils|dlcutils|widgets|getArgument|getCurrentBindings|taskValues|yield_result|run"
)
_DECLARERS = ("text", "dropdown", "combobox", "multiselect")
_SQL_TEXTS = ("string", "raw", "quoted", "comment")
_SQL_MARKER = re.compile(r"(?<![\w:)\]>]):([A-Za-z_]\w*)")
_SQL_SUBSTITUTION = re.compile(r"""\$\{?(\w+)|getArgument\(\s*['"](\w+)""")


@dataclass(frozen=True)
class WidgetRead:
    name: str | None
    """The widget's name, or `None` where the name is computed or all widgets are read."""
    cell: int
    is_optional: bool = False
    """Whether the code copes with a widget that is not there."""


@dataclass(frozen=True)
class ValueRead:
    task: str
    key: str
    cell: int


@dataclass(frozen=True)
class Inclusion:
    target: str
    arguments: dict[str, str]
    cell: int


@dataclass
class ApiUsage:
    widgets: dict[str, str | None] = field(default_factory=dict)
    """The declared widgets, each with its default where that is written out."""
    widget_reads: list[WidgetRead] = field(default_factory=list)
    declares_unknown_widgets: bool = False
    values_set: set[str] = field(default_factory=set)
    sets_unknown_values: bool = False
    value_reads: list[ValueRead] = field(default_factory=list)
    inclusions: list[Inclusion] = field(default_factory=list)
    foreign_cells: list[tuple[int, str]] = field(default_factory=list)
    """The number and magic of each cell in a language that cannot run here."""
    buried_magics: list[int] = field(default_factory=list)
    """The cells in which a `# MAGIC` line is only a comment."""

    def add_python(self, tree: ast.Module, cell: int) -> None:
        nodes = list(ast.walk(tree))
        guards = (node for node in nodes if isinstance(node, ast.Try) and node.handlers)
        guarded = {part for guard in guards for line in guard.body for part in ast.walk(line)}
        owners = {node.value for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            if isinstance(node, ast.Call):
                self._add_call(node, cell, node in guarded)
            elif isinstance(node, ast.Name | ast.Attribute) and node not in owners:
                self._add_mention(node, cell)

    def add_sql(self, sql: str, cell: int) -> None:
        for statement in SPARK.statements(sql):
            self._add_sql_widget([token for token in statement if not token.is_blank])
        # `${name}` may also be a Spark setting.
        for names in _SQL_SUBSTITUTION.findall(sql):
            self.widget_reads.append(WidgetRead("".join(names), cell, is_optional=True))
        # After a quoted text, as after a parenthesis, a colon starts a JSON path.
        code = "".join(")" if one.kind in _SQL_TEXTS else one.text for one in SPARK.tokens(sql))
        for name in _SQL_MARKER.findall(code):
            self.widget_reads.append(WidgetRead(name, cell))

    def _add_sql_widget(self, tokens: list[Token]) -> None:
        match [token.text.upper() for token in tokens[:6]]:
            case ["CREATE", "WIDGET", _, _, "DEFAULT", _]:
                default = tokens[5].text[1:-1] if tokens[5].kind == "string" else tokens[5].text
                self.widgets.setdefault(tokens[3].text.strip("`"), default)

    def _add_call(self, call: ast.Call, cell: int, is_guarded: bool) -> None:
        path = dotted_name(call.func).split(".")
        name = text_argument(call, 0, "name")
        match path:
            case [*_, "widgets", method] if method in _DECLARERS:
                at = 2 if path[0] == "dlcutils" and method == "dropdown" else 1
                if name is None:
                    self.declares_unknown_widgets = True
                else:
                    default = text_argument(call, at, "defaultValue", "default")
                    self.widgets.setdefault(name, default)
            case [*_, "widgets", "get" | "getArgument"] | ["getArgument"]:
                has_default = argument(call, 1, "defaultValue") is not None
                self.widget_reads.append(WidgetRead(name, cell, is_guarded or has_default))
            case [*_, "widgets", "getAll"] | [*_, "getCurrentBindings"]:
                self.widget_reads.append(WidgetRead(None, cell))
            case [*_, "taskValues", "set"]:
                if (key := text_argument(call, 0, "key")) is None:
                    self.sets_unknown_values = True
                else:
                    self.values_set.add(key)
            case [*_, "taskValues", "get"]:
                task, key = text_argument(call, 0, "taskKey"), text_argument(call, 1, "key")
                if task is not None and key is not None:
                    self.value_reads.append(ValueRead(task, key, cell))
            case [*_, "yield_result"]:
                self.sets_unknown_values = True
            case ["", "run_line_magic"] if name == "run":
                line = RunLine.parse(text_argument(call, 1) or "")
                if target := line.target or line.file:
                    self.inclusions.append(Inclusion(target, line.arguments, cell))

    def _add_mention(self, node: ast.Name | ast.Attribute, cell: int) -> None:
        # Code that hands `dbutils` on, or gives it another name, may do anything with it.
        if not isinstance(node.ctx, ast.Load):
            return
        first, *rest = dotted_name(node).split(".")
        if first in _UTILITIES and rest in ([], ["widgets"]):
            self.declares_unknown_widgets = True
            self.widget_reads.append(WidgetRead(None, cell))
        if first in _UTILITIES and rest in ([], ["jobs"], ["jobs", "taskValues"]):
            self.sets_unknown_values = True


def api_usage(notebook: Notebook) -> ApiUsage:
    usage = ApiUsage()
    for python in python_cells(notebook):
        # Walking a tree costs more than parsing it, and most cells use none of this.
        if _API_WORD.search(python.source):
            usage.add_python(python.tree, python.number)
    has_own_sql = False
    for number, cell in authored_code(notebook):
        magic, rest = leading_magic(cell["source"])
        # After this, %sql is JupySQL's, whose markers are Python variables.
        has_own_sql = has_own_sql or bool(re.search(r"load_ext +sql\b", cell["source"]))
        if _COMMENTED_MAGIC.search(cell["source"]):
            usage.buried_magics.append(number)
        if magic == "sql" and not has_own_sql:
            usage.add_sql(rest, number)
        elif magic in FOREIGN_MAGICS:
            usage.foreign_cells.append((number, magic))
    usage.widgets = {**stored_widgets(notebook), **usage.widgets}
    return usage


def script_usage(text: str) -> ApiUsage:
    usage = ApiUsage(buried_magics=[0] if _COMMENTED_MAGIC.search(text) else [])
    usage.add_python(parse_python(text), 0)
    return usage


def stored_widgets(notebook: Notebook) -> dict[str, str]:
    """Returns the widgets in Databricks' metadata, with their defaults."""
    stored = nested(notebook["metadata"], DATABRICKS_KEY, "widgets")
    widgets = {}
    for name, widget in stored.items() if isinstance(stored, dict) else ():
        # The current value is only what the author last tried, so it comes last.
        values = (
            nested(widget, "typedWidgetInfo", "defaultValue"),
            nested(widget, "widgetInfo", "defaultValue"),
            nested(widget, "currentValue"),
        )
        widgets[name] = next((str(value) for value in values if value is not None), "")
    return widgets
