"""Runs an output's checks on DuckDB."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from notebook_platform.base.errors import suggest
from notebook_platform.base.sql_lexer import DUCKDB
from notebook_platform.outputs.check_results import CheckResult, Example
from notebook_platform.outputs.errors import Mask, shortened
from notebook_platform.outputs.sql_text import identifier
from notebook_platform.registry.models.output_checks import Check

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

EXAMPLE_ROWS = 5
EXAMPLE_COLUMNS = 8
CELL_WIDTH = 60
_MESSAGE_WIDTH = 400
_MASKED_WIDTH = 10_000
"""How much of a cell is searched for secrets, before it is cut."""


class _CannotRun(Exception):
    """A check does not apply to the table. The message says why."""


def syntax_error(condition: str) -> str | None:
    """Returns why a text is not one SQL expression, if it is not."""
    import duckdb

    for token in DUCKDB.tokens(condition):
        if token.kind == "placeholder":
            return (
                f"A check is the same for every run, so it cannot use {token.text}. "
                "To keep rows inside their window, set date_column on the output."
            )
    try:
        # Alone, it cannot close the brackets around it. Inside them, it cannot end in an alias.
        duckdb.SQLExpression(condition)
        duckdb.SQLExpression(_bracketed(condition))
    except duckdb.Error as error:
        return f"It is not one SQL condition ({_cause(error)}). Write what would follow WHERE."
    return None


def run_checks(
    connection: "DuckDBPyConnection",
    query: str,
    checks: Sequence[Check],
    name: str = "output",
    mask: Mask = list,
) -> list[CheckResult]:
    """Returns each check's result on a query's rows, which a subquery can read as `name`.

    A check that cannot run has failed. Only an interrupt or a lack of memory is raised.
    """
    try:
        table = _CheckedTable(connection, query, name, mask)
    except _CannotRun as error:
        return [not_run(check, _masked(str(error), mask)) for check in checks]
    return table.results(checks)


def not_run(check: Check, reason: str) -> CheckResult:
    return _result(check, False, f"The check could not run. {reason}")


def on_no_rows(check: Check) -> CheckResult:
    """Returns a check's result for an output that has no files, and so no columns either."""
    return _counted(check, 0, 0)


class _CheckedTable:
    def __init__(self, connection: "DuckDBPyConnection", query: str, name: str, mask: Mask) -> None:
        self._connection, self._name, self._mask = connection, name, mask
        self._table, self._query = identifier(name), query
        self._define(query)

    def _define(self, query: str) -> None:
        self._fetch(f"CREATE OR REPLACE TEMP VIEW {self._table} AS {query}")
        # Binding a condition to this opens none of the files again.
        self._fetch(f"CREATE OR REPLACE TEMP TABLE _empty AS FROM {self._table} LIMIT 0")
        self._columns: dict[str, str] = {row[0]: row[1] for row in self._fetch("DESCRIBE _empty")}

    def _untype_empty_columns(self) -> bool:
        """Makes each text column with no value a plain NULL, and returns whether there was one."""
        # A CSV file's empty column is text only for want of a type, and may be compared with any.
        texts = [identifier(name) for name, kind in self._columns.items() if kind == "VARCHAR"]
        with suppress(_CannotRun):
            counts = "".join(f", count({column})" for column in texts)
            [(_, *filled)] = self._fetch(f"SELECT count(*){counts} FROM {self._table}")
            if empty := [column for column, n in zip(texts, filled, strict=True) if not n]:
                nulls = ", ".join(f"NULL AS {column}" for column in empty)
                self._define(f"SELECT * REPLACE ({nulls}) FROM ({self._query})")
                return True
        return False

    def results(self, checks: Sequence[Check]) -> list[CheckResult]:
        """Scans once for all row-wise checks, and once more for each `unique`."""
        try:
            tests = [self._offence(check) for check in checks]
            counts = ", ".join(f"count(*) FILTER ({test})" for test in tests)
            [(rows, *offences)] = self._fetch(f"SELECT count(*), {counts} FROM {self._table}")
            return [
                self._unique(check, rows) if check.unique else self._row_wise(check, rows, test, n)
                for check, test, n in zip(checks, tests, offences, strict=True)
            ]
        except _CannotRun as error:
            if self._untype_empty_columns():
                return self.results(checks)
            if len(checks) == 1:
                return [not_run(checks[0], _masked(str(error), self._mask))]
            # Only by running them apart can the error be laid at the right one.
            return [result for check in checks for result in self.results([check])]

    def _offence(self, check: Check) -> str:
        """Returns a condition that holds for each row that fails the check by itself."""
        if check.expect:
            return f"{self._condition(check.expect)} IS NOT TRUE"
        return " OR ".join(f"{self._column(name)} IS NULL" for name in check.not_null) or "false"

    def _condition(self, text: str) -> str:
        if reason := syntax_error(text):
            raise _CannotRun(reason)
        condition = _bracketed(text)
        try:
            described = self._fetch(
                f"DESCRIBE SELECT {condition} FROM _empty AS {self._table} WHERE {condition}"
            )
        except _CannotRun as error:
            raise _CannotRun(self._explained(str(error))) from None
        if (kinds := [row[1] for row in described]) not in (["BOOLEAN"], ['"NULL"']):
            raise _CannotRun(
                f"It gives {', '.join(kinds)}, and not one true or false for each row. "
                "Write a comparison, such as amount > 0."
            )
        return condition

    def _explained(self, cause: str) -> str:
        if missing := re.search(r'Referenced column "(.+?)" (was )?not found', cause):
            return self._no_column(missing[1])
        if re.search(r"cannot contain (aggregates|window functions)", cause):
            return (
                "A condition is about one row. Put a total in a subquery, "
                f"such as (SELECT sum(amount) FROM {self._name}) > 0."
            )
        if missing := re.search(r"Table with name (.+?) does not exist", cause):
            return f"A check can read its own output, {self._name}, and not {missing[1]}."
        return cause

    def _column(self, name: str) -> str:
        alike = [one for one in self._columns if one.lower() == name.lower()]
        if not alike:
            raise _CannotRun(self._no_column(name))
        return identifier(name if name in alike else alike[0])

    def _no_column(self, name: str) -> str:
        return f'There is no column "{name}". {suggest(name, self._columns)}'

    def _row_wise(self, check: Check, rows: int, test: str, failed: int) -> CheckResult:
        if not failed:
            return _counted(check, rows, 0)
        note = ""
        if check.expect:
            test_of_null = f"{_bracketed(check.expect)} IS NULL"
            [(nulls,)] = self._fetch(f"SELECT count(*) FROM {self._table} WHERE {test_of_null}")
            if nulls:
                note = f" For {nulls:,} it gives NULL. Allow that with OR ... IS NULL."
        examples = self._examples(check, f"FROM {self._table} WHERE {test}")
        return _counted(check, rows, failed, examples, note)

    def _unique(self, check: Check, rows: int) -> CheckResult:
        columns = list(dict.fromkeys(map(self._column, check.unique)))
        key, filled = ", ".join(columns), " AND ".join(f"{one} IS NOT NULL" for one in columns)
        repeated = f"FROM {self._table} WHERE {filled} GROUP BY {key} HAVING count(*) > 1"
        [(failed,)] = self._fetch(f"SELECT sum(n) FROM (SELECT count(*) AS n {repeated})")
        if not failed:
            return _counted(check, rows, 0)
        first = f"SELECT {key} {repeated} ORDER BY {key} LIMIT {EXAMPLE_ROWS}"
        offending = f"FROM {self._table} SEMI JOIN ({first}) AS _keys USING ({key}) ORDER BY {key}"
        return _counted(check, rows, failed, self._examples(check, offending))

    def _examples(self, check: Check, offending: str) -> tuple[Example, ...]:
        """Returns the first offending rows. The columns that the check names come first."""
        words = (token.text.strip('"') for token in DUCKDB.tokens(check.expect or ""))
        named = {name.lower() for name in (*check.not_null, *check.unique, *words)}
        shown = sorted(self._columns, key=lambda name: name.lower() not in named)[:EXAMPLE_COLUMNS]
        cells = ", ".join(f"left({identifier(name)}::VARCHAR, {_MASKED_WIDTH})" for name in shown)
        rows = self._mask(self._fetch(f"SELECT {cells} FROM ({offending} LIMIT {EXAMPLE_ROWS})"))
        return tuple(dict(zip(shown, map(_shown, row), strict=True)) for row in rows)

    def _fetch(self, statement: str) -> list[Any]:
        with _as_cannot_run():
            return self._connection.execute(statement).fetchall()


@contextmanager
def _as_cannot_run() -> Iterator[None]:
    import duckdb

    try:
        yield
    except (duckdb.InterruptException, duckdb.OutOfMemoryException):
        raise
    except duckdb.Error as error:
        raise _CannotRun(_cause(error)) from None


def _cause(error: Exception) -> str:
    # DuckDB goes on to quote our whole statement, of which the user wrote only a part.
    return str(error).partition("\n\nLINE ")[0].strip()


def _bracketed(condition: str) -> str:
    # The line break ends a comment.
    return f"({condition}\n)"


def _masked(message: str, mask: Mask) -> str:
    """Returns an error's message, which may quote a value, as one short line with no secret."""
    [[text]] = mask([[message]])
    return shortened(" ".join(text.split()), _MESSAGE_WIDTH)


def _shown(cell: str | None) -> str | None:
    if cell is None:
        return None
    # Quotes show an empty text or a stray space, and keep control characters from a terminal.
    is_plain = cell and cell.isprintable() and cell == cell.strip()
    return shortened(cell if is_plain else repr(cell), CELL_WIDTH)


def _counted(
    check: Check, rows: int, failed: int, examples: tuple[Example, ...] = (), note: str = ""
) -> CheckResult:
    total = f"{rows:,} row{'s' * (rows != 1)}"
    if check.min_rows is not None:
        passed = rows >= check.min_rows
        message = f"It has {total}{'' if passed else ', which is too few'}."
        return _result(check, passed, message, rows=rows)
    message = f"{failed:,} of {total} failed.{note}" if failed else f"{total} passed."
    return _result(check, not failed, message, rows=rows, failed_rows=failed, examples=examples)


def _result(check: Check, passed: bool, message: str, **found: Any) -> CheckResult:
    return CheckResult(
        name=check.key,
        passed=passed,
        rule=check.rule,
        severity=check.severity,
        message=message,
        **found,
    )
