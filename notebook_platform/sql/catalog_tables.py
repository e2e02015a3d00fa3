"""Lets DuckDB's statements read the tables of Spark's catalog, and refuses to change them."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import duckdb

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.base.sql_lexer import DUCKDB
from notebook_platform.outputs.reader import Tables
from notebook_platform.outputs.sql_text import identifier
from notebook_platform.runtime.integrations.spark.store import Key
from notebook_platform.sql.table_names import dotted_names, is_read_at, unquoted
from notebook_platform.tables.catalog import IN_METASTORE, TableCatalog
from notebook_platform.tables.opening import open_table

_BEFORE_A_TARGET = re.compile(
    r"(\b(insert\s+(or\s+\w+\s+)?into|merge\s+into|delete\s+from)|(^|\))\s*update"
    r"|^\s*(truncate(\s+table)?|(create(\s+or\s+replace)?|drop|alter)\s+(table|view)"
    r"(\s+if\s+(not\s+)?exists)?))\s*$",
    re.IGNORECASE,
)
_COPIES_INTO = re.compile(r"\s*copy\s*\0\s*(\([^()]*\)\s*)?from\b", re.IGNORECASE)
_ON_SPARK = "To write the catalog's tables, give the task dialect: databricks, which runs on Spark."


class _Name(NamedTuple):
    """A dotted name in a statement."""

    parts: tuple[str, ...]
    start: int
    last: int
    """Where the last part starts."""
    end: int


class CatalogTables:
    """The catalog's tables in one connection. Each stays in the state in which it was opened.

    A name with a schema is pointed at a view in one of this module's schemas, since DuckDB
    reserves common names of catalogs, such as `main`. A bare name gets its view only once DuckDB
    misses it, so whatever else has that name comes first.
    """

    def __init__(self, connection: duckdb.DuckDBPyConnection, outputs: Tables, scratch: Path):
        self._connection, self._outputs, self._scratch = connection, outputs, scratch
        self._catalog = TableCatalog(outputs.catalog.environment)
        self._database = outputs.catalog.environment.database.lower()
        self._opened: dict[Key, str | NbpError] = {}
        """Each table's view, or else why it cannot be read."""
        self._versions: dict[Key, int | None] = {}
        self.read: dict[str, int | None] = {}
        """The version of each table that was used, by its whole name."""

    @cached_property
    def _keys(self) -> set[Key]:
        return self._catalog.keys()

    def open(self, statements: Sequence[str], *, has_transaction: bool) -> None:
        """Opens tables before the first statement runs, since a transaction could undo a view.

        A miss would end a transaction, so there a bare name cannot wait for one.
        """
        for statement in map(quote_default, statements):
            for name, key in self._mentions(statement):
                if len(name.parts) == 1 and not has_transaction:
                    continue
                if self._is_read(statement, name):
                    is_readable = isinstance(self._open(key), str)
                    if is_readable and len(name.parts) == 1:
                        self.attach(key.name)

    def attach(self, name: str) -> bool:
        """Makes a bare name mean the catalog's table, and returns whether there is one."""
        if (key := self._key((name,))) is None:
            return False
        bare = f"memory.{identifier(self._database)}.{identifier(name)}"
        self._connection.execute(f"CREATE VIEW IF NOT EXISTS {bare} AS FROM {self._use(key)}")
        return True

    def rewritten(self, statement: str) -> str:
        """Returns the statement with its tables' views in place, or refuses it if it writes one."""
        views, changes = {}, []
        for name, key in self._mentions(statement):
            is_target = _is_target(statement, name)
            is_read = not is_target and self._is_read(statement, name)
            if not (is_target or is_read) or self._is_in_duckdb(name.parts):
                continue
            if is_target:
                raise _error(
                    f"{self._catalog.name_of(key)} is in Spark's catalog, which a plain SQL task "
                    f"only reads. {_ON_SPARK} For a table of the task's own, use another name, or "
                    "CREATE TEMP TABLE."
                )
            if len(name.parts) > 1:
                views[name.parts] = self._use(key)
                changes.append((name.start, name.end, views[name.parts]))
        for name in _names(statement) if views else ():
            # This is a column, as in dev.sales.orders.id.
            if name.parts[:-1] in views and name.parts not in views:
                changes.append((name.start, name.last, f"{identifier(name.parts[-2])}."))
        for start, end, text in sorted(changes, reverse=True):
            statement = f"{statement[:start]} {text}{statement[end:]}"
        return statement

    def explain(self, message: str, statement: str) -> str | None:
        """Returns a better message if DuckDB missed a table with a schema that it does not have."""
        missed = re.search(r"(?:table|schema|catalog) (.*) does not exist", message.lower())
        words = set(re.findall(r"[\w-]+", missed[1])) if missed else set()
        for name in _names(statement) if words else ():
            if len(name.parts) > 3 or self._is_local(name.parts) or not words & {*name.parts}:
                continue
            key, written = self._catalog.key_of(name.parts), ".".join(name.parts)
            if key in self._opened or name.parts[0] in ("memory", "temp", "system"):
                continue
            if _is_target(statement, name):
                return f"A plain SQL task cannot write {written}. {_ON_SPARK}"
            if self._is_read(statement, name):
                if not self._catalog.is_built_in:
                    return f"There is no table {written} in DuckDB. {IN_METASTORE}"
                return str(self._catalog.missing(key))
        return None

    def hint(self, name: str) -> str:
        """Returns a sentence on the catalog, to follow the error for a bare name, or nothing."""
        if not self._catalog.is_built_in:
            return f" {IN_METASTORE}"
        alike = self._catalog.alike(name)
        return f" Spark's catalog has {', '.join(alike)}." if alike else ""

    def _is_local(self, parts: tuple[str, ...]) -> bool:
        return parts[:-1] in ((), (self._database,))

    def _is_read(self, statement: str, name: _Name) -> bool:
        return is_read_at(self._connection, statement, name.start, name.end)

    def _mentions(self, statement: str) -> Iterator[tuple[_Name, Key]]:
        known = {key.name for key in self._keys}
        for name in _names(statement) if known else ():
            if name.parts[-1] in known and (key := self._key(name.parts)):
                yield name, key

    def _key(self, parts: tuple[str, ...]) -> Key | None:
        if len(parts) > 3 or (key := self._catalog.key_of(parts)) not in self._keys:
            return None
        # An output outranks a table, as it does in Spark.
        is_output = self._is_local(parts) and key.name in self._outputs.names()
        return None if is_output else key

    def _is_in_duckdb(self, parts: tuple[str, ...]) -> bool:
        """Returns whether a name means a temporary table, or is in a database of DuckDB's."""
        if len(parts) > 1:
            query = "SELECT $1 IN (SELECT lower(database_name) FROM duckdb_databases())"
        else:
            query = (
                "SELECT current_database() != 'memory' OR $1 IN (SELECT lower(table_name) "
                "FROM information_schema.tables WHERE table_catalog = 'temp')"
            )
        return bool(self._connection.execute(query, parts[:1]).fetchall()[0][0])

    def _open(self, key: Key) -> str | NbpError:
        if key not in self._opened:
            try:
                self._opened[key] = self._new_view(key)
            except NbpError as error:
                self._opened[key] = error
        return self._opened[key]

    def _new_view(self, key: Key) -> str:
        snapshot = open_table(self._catalog, key, scratch=self._scratch)
        self._versions[key] = snapshot.version
        query = snapshot.query(self._connection, f"_nbp {snapshot.table.name}")
        schema = f"memory.{identifier(f'_nbp_{key.database}')}"
        view = f"{schema}.{identifier(key.name)}"
        self._connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        self._connection.execute(f"CREATE VIEW {view} AS {query}")
        return view

    def _use(self, key: Key) -> str:
        if isinstance(view := self._open(key), NbpError):
            raise _error(str(view))
        self.read[self._catalog.name_of(key)] = self._versions[key]
        return view


def quote_default(statement: str) -> str:
    """Quotes the schema in `default.orders`, since DuckDB reserves the word and Spark does not."""
    if not re.search(r"default\s*\.", statement, re.IGNORECASE):
        return statement
    for first, *rest in reversed(list(dotted_names(statement))):
        # DEFAULT .5 is no name.
        if first.text.lower() == "default" and rest and not rest[0].text[0].isdigit():
            statement = f'{statement[: first.start]}"default"{statement[first.end :]}'
    return statement


def _names(statement: str) -> Iterator[_Name]:
    for tokens in dotted_names(statement):
        if all(token.kind in ("word", "quoted") for token in tokens):
            parts = tuple(unquoted(token).lower() for token in tokens)
            yield _Name(parts, tokens[0].start, tokens[-1].start, tokens[-1].end)


def _is_target(statement: str, name: _Name) -> bool:
    before, after = map(DUCKDB.without_comments, (statement[: name.start], statement[name.end :]))
    return bool(_BEFORE_A_TARGET.search(before) or _COPIES_INTO.match(f"{before}\0{after}"))


def _error(message: str) -> TaskError:
    return TaskError(ErrorCode.SQL_ERROR, message)
