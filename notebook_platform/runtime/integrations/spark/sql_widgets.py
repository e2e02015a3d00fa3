"""Runs Databricks' `CREATE WIDGET` and `REMOVE WIDGET` statements."""

import re
from typing import Any

from notebook_platform.runtime.integrations.spark import lazy
from notebook_platform.runtime.integrations.spark.errors import SparkError
from notebook_platform.runtime.integrations.spark.sql_text import code_tokens, unquote_name

_KINDS = ("TEXT", "DROPDOWN", "COMBOBOX", "MULTISELECT")
_MAX_CHOICES = 1024


def run_widget_statement(statement: str, widgets: Any) -> bool:
    """Runs the statement if it creates or removes a widget, and returns whether it did."""
    tokens = code_tokens(statement)
    words = [token.text.upper() for token in tokens]
    if words[:2] == ["REMOVE", "WIDGET"] and len(tokens) == 3:
        widgets.remove(unquote_name(tokens[2]))
        return True
    if words[:2] not in (["CREATE", "WIDGET"], ["REMOVE", "WIDGET"]):
        return False
    is_whole = len(tokens) > 5 and words[2] in _KINDS and words[4] == "DEFAULT"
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
