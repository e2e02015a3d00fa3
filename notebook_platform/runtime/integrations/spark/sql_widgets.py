"""Databricks' `CREATE WIDGET` and `REMOVE WIDGET` statements."""

import re
from typing import Any

from notebook_platform.runtime.integrations.spark import lazy
from notebook_platform.runtime.integrations.spark.errors import SparkError
from notebook_platform.runtime.integrations.spark.sql_text import tokens, unquote_name

_KINDS = ("TEXT", "DROPDOWN", "COMBOBOX", "MULTISELECT")
_MAX_CHOICES = 1024


def run_widget_statement(statement: str, widgets: Any) -> bool:
    """Whether the statement was one of them."""
    parts = [token for token in tokens(statement) if not token.is_blank]
    words = [token.text.upper() for token in parts]
    if words[:2] == ["REMOVE", "WIDGET"] and len(parts) == 3:
        widgets.remove(unquote_name(parts[2]))
        return True
    if words[:2] not in (["CREATE", "WIDGET"], ["REMOVE", "WIDGET"]):
        return False
    is_whole = len(parts) > 5 and words[2] in _KINDS and words[4] == "DEFAULT"
    if not is_whole or words[6:7] != ([] if words[2] == "TEXT" else ["CHOICES"]):
        raise SparkError(
            "Write CREATE WIDGET TEXT name DEFAULT 'value', CREATE WIDGET DROPDOWN name DEFAULT "
            "'value' CHOICES SELECT ..., or REMOVE WIDGET name."
        )
    default = parts[5].text
    if parts[5].kind == "string":
        default = re.sub(r"\\(['\"\\])", r"\1", default[1:-1])
    declare = getattr(widgets, words[2].lower())
    if words[2] == "TEXT":
        declare(unquote_name(parts[3]), default)
    else:
        rows = lazy.start().sql(_after_choices(statement)).limit(_MAX_CHOICES).collect()
        declare(unquote_name(parts[3]), default, [str(row[0]) for row in rows])
    return True


def _after_choices(statement: str) -> str:
    parts = list(tokens(statement))
    choices = [index for index, token in enumerate(parts) if not token.is_blank][6]
    return "".join(token.text for token in parts[choices + 1 :])
