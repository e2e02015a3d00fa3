"""Runs `%sql` cells."""

from typing import Any

from notebook_platform.runtime.api import utilities
from notebook_platform.runtime.dbutils.display import display
from notebook_platform.runtime.integrations.spark import lazy
from notebook_platform.runtime.integrations.spark.sql_parameters import bind
from notebook_platform.runtime.integrations.spark.sql_text import split_statements
from notebook_platform.runtime.integrations.spark.sql_widgets import run_widget_statement
from notebook_platform.runtime.session import current


def run_cell(text: str) -> None:
    widgets = utilities().widgets
    result = None
    for statement in split_statements(text):
        if result is not None:
            _evaluate(result)
        result = None
        if not run_widget_statement(statement, widgets):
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
