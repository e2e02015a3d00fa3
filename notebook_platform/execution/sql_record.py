"""Writes a SQL task's log, and a notebook of its statements and results."""

import html
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from notebook_platform.base.atomic import write_file
from notebook_platform.execution.attempt import NOTEBOOK_FILE
from notebook_platform.execution.task_log import TaskLog
from notebook_platform.registry.values import to_text
from notebook_platform.sql.results import QueryResult

SHOWN_ROWS = 20
_SHOWN_CHARACTERS = 200


class SqlRecord:
    """A SQL task's notebook, which is saved after every change so that it outlives a kill."""

    def __init__(self, folder: Path, statements: Sequence[str], log: TaskLog) -> None:
        self.path = folder / NOTEBOOK_FILE
        self._log = log
        self._cells: list[dict[str, Any]] = [
            {
                "cell_type": "code",
                "id": f"statement-{number}",
                "metadata": {},
                "execution_count": None,
                "source": log.redactor.text(statement),
                "outputs": [],
            }
            for number, statement in enumerate(statements, 1)
        ]
        self.number = 0
        """The number of the statement that started last, counted from 1."""
        self._save()

    def started(self) -> None:
        self.number += 1
        cell = self._cells[self.number - 1]
        cell["execution_count"] = self.number
        self._log.note("stdout", f"{cell['source']}\n")

    def succeeded(self, result: QueryResult | None, seconds: float) -> None:
        if result:
            columns, *rows = self._log.redactor.data([result.columns, *result.rows[:SHOWN_ROWS]])
            result = replace(result, columns=columns, rows=rows)
        data = _display(result, seconds) if result else {"text/plain": f"Done in {seconds:.2f} s."}
        self._add({"output_type": "display_data", "data": data, "metadata": {}})
        self._log.note("stdout", f"{data['text/plain']}\n\n")

    def failed(self, code: str, message: str) -> None:
        message = self._log.redactor.text(message)
        self._add(
            {"output_type": "error", "ename": code, "evalue": message, "traceback": [message]}
        )
        self._log.note("stderr", f"{message}\n")

    def _add(self, output: dict[str, Any]) -> None:
        self._cells[max(self.number - 1, 0)]["outputs"].append(output)
        self._save()

    def _save(self) -> None:
        metadata = {"language_info": {"name": "sql", "pygments_lexer": "sql"}}
        notebook = {"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": self._cells}
        write_file(self.path, json.dumps(notebook))


def _display(result: QueryResult, seconds: float) -> dict[str, str]:
    rows = [list(map(cell_text, row)) for row in result.rows]
    caption = f"{result.row_count:,} row{'s' * (result.row_count != 1)} in {seconds:.2f} s"
    caption += f"; these are the first {len(rows)}." if len(rows) < result.row_count else "."
    lines = [list(result.columns), *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    table = "".join(
        f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in line)}</tr>"
        for tag, line in zip(["th", *["td"] * len(rows)], lines, strict=True)
    )
    return {
        "text/plain": "\n".join((*text, caption)),
        "text/html": f'<table class="dataframe tex2jax_ignore">{table}</table><p>{caption}</p>',
    }


def cell_text(value: Any) -> str:
    text = "NULL" if value is None else " ".join(to_text(value).splitlines())
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
