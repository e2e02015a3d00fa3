"""Runs statements in a DuckDB database in memory, which shows an environment's data as tables."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.base.json_values import json_value
from notebook_platform.base.sql_lexer import DUCKDB
from notebook_platform.outputs import tabular
from notebook_platform.outputs.reader import Tables
from notebook_platform.outputs.sql_text import identifier, text_literal
from notebook_platform.sql.catalog_tables import CatalogTables, quote_default
from notebook_platform.sql.csv_tables import CsvTables
from notebook_platform.sql.results import QueryResult
from notebook_platform.sql.table_names import table_names

_RESULT = "memory._nbp.result"
_MISSING_TABLE = re.compile(r'Table with name "?(?:[\w"]+\.)*?"?(\w+)"? does not exist')
_LISTS_TABLES = re.compile(
    r"\b(show\s+(all\s+)?tables|information_schema|duckdb_(views|columns))\b", re.IGNORECASE
)
_IF_NOT_EXISTS = re.compile(
    r'\s*create\s+(?:table|view)\s+if\s+not\s+exists\s+(?:[\w"]+\.)*"?(\w+)', re.IGNORECASE
)
_BEGINS = re.compile(r"\s*(begin|start)\b", re.IGNORECASE)
_KEEPS_A_QUERY = re.compile(
    r"\s*(create\s+(or\s+replace\s+)?(\w+\s+){0,2}(view|macro|function)|prepare)\b", re.IGNORECASE
)


class SqlSession:
    """A connection to that database. What its statements create lasts until it is closed."""

    def __init__(self, tables: Tables, scratch: Path, zone: str = "UTC", **settings: Any) -> None:
        self._tables = tables
        self._environment = tables.catalog.environment
        self._schema = f"memory.{identifier(self._environment.database)}"
        self._unreadable: dict[str, str] = {}
        self._connection = tabular.connect(temp_directory=str(scratch), **settings)
        self._connection.execute(
            f"CREATE SCHEMA _nbp; CREATE SCHEMA IF NOT EXISTS {self._schema}; USE {self._schema}; "
            f"SET TimeZone = {text_literal(zone)}; "
            # Else a missing table could be taken for one of this module's variables.
            "SET python_enable_replacements = false; "
            f"SET file_search_path = {text_literal(str(self._environment.project.root))}"
        )
        self._csv_tables = CsvTables(self._connection, self._environment.project.root)
        self._catalog_tables = CatalogTables(self._connection, tables, scratch)

    @property
    def tables_read(self) -> list[str]:
        """The whole names of the catalog's tables that the statements have used."""
        return sorted(self._catalog_tables.read)

    @property
    def table_versions(self) -> dict[str, int | None]:
        """The version at which each of those tables was read."""
        return dict(self._catalog_tables.read)

    def attach(self, statements: Iterable[str]) -> None:
        """Makes tables of the outputs that the statements mention, and reads no other.

        To read its own output has consequences for a task, so that waits until DuckDB misses the
        table. It cannot wait if SQL lists the tables, or if the miss would end a transaction.
        """
        codes = [DUCKDB.without_comments(statement) for statement in statements]
        text = "\n".join(codes)
        words = set(re.findall(r"\w+", text.lower()))
        lists_tables = _LISTS_TABLES.search(text) is not None
        for name in {*self._tables.keys(), *self._tables.aliases}:
            if not self._is_own(name):
                if name in words or lists_tables:
                    self._attach(name)
            elif name in words and (lists_tables or self._transaction_uses(name, codes)):
                self._attach(name)
        self._catalog_tables.open(codes, has_transaction=any(map(_BEGINS.match, codes)))

    def _transaction_uses(self, name: str, codes: list[str]) -> bool:
        """Says whether statements that begin a transaction name a table."""
        return any(map(_BEGINS.match, codes)) and any(
            any(table_names(self._connection, code, rf"\b{name}")) for code in codes
        )

    def _is_own(self, name: str) -> bool:
        return self._tables.aliases.get(name, name) in self._tables.own

    def _attach(self, name: str) -> bool:
        """Makes a table of an output, and says whether it could."""
        # The word may be a column's, so a failure counts only once the table is used.
        try:
            if table := self._tables.get(name):
                view = f"{self._schema}.{identifier(name)}"
                self._connection.execute(f"CREATE VIEW IF NOT EXISTS {view} AS {table.query}")
                return True
        except (TaskError, duckdb.Error) as error:
            self._unreadable[name] = str(error)
        return False

    def _bound(self, statement: str) -> Any:
        """Hands a statement to DuckDB, with the files and the own outputs that it uses."""
        code = DUCKDB.without_comments(statement)
        created = _IF_NOT_EXISTS.match(code)
        name = created[1].lower() if created else ""
        if self._is_own(name) and not self._attach(name) and name in self._unreadable:
            raise TaskError(ErrorCode.SQL_ERROR, self._unreadable[name])
        is_kept = _KEEPS_A_QUERY.match(code) is not None
        statement = self._catalog_tables.rewritten(statement)
        statement = self._csv_tables.rewritten(statement, is_kept=is_kept)
        tried = set()
        while True:
            try:
                return self._connection.sql(statement)
            except duckdb.CatalogException as error:
                missing = _MISSING_TABLE.search(str(error))
                name = missing[1].lower() if missing else ""
                attach = self._attach if self._is_own(name) else self._catalog_tables.attach
                if name in tried or not attach(name):
                    raise
                tried.add(name)

    def execute(
        self, statement: str, row_limit: int, save_to: Path | None = None
    ) -> QueryResult | None:
        """Runs a statement to its end. A query's rows also go to `save_to`, if that is empty."""
        statement = quote_default(statement)
        try:
            return self._execute(statement, row_limit, save_to)
        except duckdb.OutOfMemoryException as error:
            raise TaskError(ErrorCode.OUT_OF_MEMORY, str(error)) from None
        except duckdb.Error as error:
            raise TaskError(ErrorCode.SQL_ERROR, self._explain(str(error), statement)) from None

    def _execute(self, statement: str, row_limit: int, save_to: Path | None) -> QueryResult | None:
        connection = self._connection
        is_select = connection.extract_statements(statement)[-1].type == duckdb.StatementType.SELECT
        relation = self._bound(statement)
        if relation is None or (not is_select and relation.columns in (["Count"], ["Success"])):
            return None
        if save_to and not any(save_to.iterdir()):
            file = save_to / "data.parquet"
            relation.project(_storable_columns(relation)).write_parquet(str(file))
            source = f"({tabular.select(save_to, [file.name])})"
        else:
            relation.create(_RESULT)
            source = _RESULT
        count = connection.execute(f"SELECT count(*) FROM {source}").fetchall()[0][0]
        rows = connection.execute(f"FROM {source} LIMIT {row_limit}").fetchall()
        columns = [column[0] for column in connection.description]
        connection.execute(f"DROP TABLE IF EXISTS {_RESULT}")
        return QueryResult(columns, [json_value(row) for row in rows], count)

    def _explain(self, message: str, statement: str) -> str:
        missing = _MISSING_TABLE.search(message)
        name = missing[1].lower() if missing else ""
        is_output = name in self._tables.names() if missing else False
        if not is_output and (about_catalog := self._catalog_tables.explain(message, statement)):
            return about_catalog
        if not missing:
            return message
        if name in self._unreadable:
            return self._unreadable[name]
        if is_output:
            return (
                f'"{missing[1]}" is not in that database. In the environment '
                f'"{self._environment.name}" it is {self._environment.database}.{name}: '
                "write $database in place of a fixed name."
            )
        return (
            f'There is no table "{missing[1]}": no output of that name has been published in the '
            f'environment "{self._environment.name}", whose database is '
            f"{self._environment.database}. {suggest(name, self._tables.names())}"
            f"{self._catalog_tables.hint(name)}"
        )

    def interrupt(self) -> None:
        """Stops the running statement. Call it from another thread."""
        self._connection.interrupt()
        self._csv_tables.interrupt()

    def close(self) -> None:
        self._connection.close()


def _storable_columns(relation: duckdb.DuckDBPyRelation) -> str:
    # A sum of integers is a HUGEINT, which DuckDB would write to Parquet as an inexact DOUBLE.
    columns = enumerate(zip(relation.columns, map(str, relation.types), strict=True), 1)
    return ", ".join(
        f"#{position}{'::BIGINT' * kind.endswith('HUGEINT')} AS {identifier(name)}"
        for position, (name, kind) in columns
    )
