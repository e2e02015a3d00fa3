"""Runs `%sql` cells, with Databricks' `CREATE WIDGET` and `REMOVE WIDGET` statements."""

import re
from typing import Any

from notebook_platform.runtime.api import utilities
from notebook_platform.runtime.dbutils.display import display
from notebook_platform.runtime.integrations.spark import lazy
from notebook_platform.runtime.integrations.spark.errors import SparkError
from notebook_platform.runtime.integrations.spark.sql_parameters import bind
from notebook_platform.runtime.integrations.spark.sql_text import (
    code_tokens,
    split_statements,
    unquote_name,
)
from notebook_platform.runtime.session import current

_WIDGET_KINDS = ("TEXT", "DROPDOWN", "COMBOBOX", "MULTISELECT")
_MAX_CHOICES = 1024


def run_cell(text: str) -> None:
    widgets = utilities().widgets
    result = None
    for statement in split_statements(text):
        if result is not None:
            _evaluate(result)
        result = None
        if not _run_widget_statement(statement, widgets):
            filled, arguments = bind(statement, widgets.visible(), _setting)
            result = lazy.start().sql(filled, arguments or None)
    if result is not None:
        current().shell.user_ns["_sqldf"] = result
        if result.columns:
            display(result)


def _evaluate(result: Any) -> None:
    # A query whose rows no one sees still runs, since it may be a check such as assert_true.
    if result.columns and not result.isLocal():
        result.write.format("noop").mode("overwrite").save("unused")


def _setting(name: str) -> str | None:
    value: str | None = lazy.start().conf.get(name, None)
    return value


def _run_widget_statement(statement: str, widgets: Any) -> bool:
    """Runs the statement if it creates or removes a widget, and returns whether it did."""
    tokens = code_tokens(statement)
    words = [token.text.upper() for token in tokens]
    if words[:2] == ["REMOVE", "WIDGET"] and len(tokens) == 3:
        widgets.remove(unquote_name(tokens[2]))
        return True
    if words[:2] not in (["CREATE", "WIDGET"], ["REMOVE", "WIDGET"]):
        return False
    is_whole = len(tokens) > 5 and words[2] in _WIDGET_KINDS and words[4] == "DEFAULT"
    if not is_whole or words[6:7] != ([] if words[2] == "TEXT" else ["CHOICES"]):
        raise SparkError(
            "Write CREATE WIDGET TEXT name DEFAULT 'value', CREATE WIDGET DROPDOWN name DEFAULT "
            "'value' CHOICES SELECT ..., or REMOVE WIDGET name."
        )
    default = tokens[5].text
    if tokens[5].kind == "string":
        default = re.sub(r"\\(['\"\\])", r"\1", default[1:-1])
    declare = getattr(widgets, words[2].lower())
    if words[2] == "TEXT":
        declare(unquote_name(tokens[3]), default)
    else:
        rows = lazy.start().sql(statement[tokens[6].end :]).limit(_MAX_CHOICES).collect()
        declare(unquote_name(tokens[3]), default, [str(row[0]) for row in rows])
    return True
