"""Opens a database for reading, describes its tables, and explains its errors."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.ingest.errors import connection_error, ingest_error, missing_extra

MYSQL = ("mysql", "mariadb")
_CONNECT_SECONDS = 15
_MYSQL_SESSION = (
    "SET SESSION TRANSACTION READ ONLY",
    # The server gives up on a reader that pauses for a minute.
    "SET time_zone = '+00:00', net_write_timeout = 3600",
)
_SESSIONS = {
    **dict.fromkeys(MYSQL, _MYSQL_SESSION),
    "postgresql": ("SET TRANSACTION READ ONLY",),
    "sqlite": ("PRAGMA query_only = ON",),
}
_REFUSALS = (
    (
        r"unknown database|database .* does not exist",
        "has no such database",
        "Correct the database's name in its url.",
    ),
    (
        r"password|access denied|authentication|login failed|pg_hba|role .* does not exist",
        "refused the user or the password",
        "Check them, and that the user may connect from this machine.",
    ),
    (
        r"refused|timeout|timed out|can't connect|translate host|unreachable|no route|no such file",
        "cannot be reached",
        "Check its host and port, and that the server is running.",
    ),
)


class Database:
    """A connection on which nothing is ever committed."""

    def __init__(self, name: str, connection: sa.Connection) -> None:
        self.name, self.connection = name, connection
        self.backend = connection.engine.url.get_backend_name()
        self._inspector = sa.inspect(connection)

    @property
    def product(self) -> str:
        dialect = self.connection.dialect
        name = "mariadb" if getattr(dialect, "is_mariadb", False) else dialect.name
        return f"{name} {'.'.join(map(str, dialect.server_version_info or ()))}".strip()

    def has_any_table(self) -> bool:
        """Reads the catalog, without which SQLite does not look at its file."""
        return bool(self._inspector.default_schema_name and self._inspector.get_table_names())

    def type_name(self, column: ReflectedColumn) -> str:
        is_known = not isinstance(column["type"], sa.types.NullType)
        return column["type"].compile(self.connection.dialect) if is_known else ""

    def tables(self) -> list[str]:
        """Returns the tables and views, with the schema of those outside the default one."""
        default = self._inspector.default_schema_name
        # In MySQL, the other schemas are other databases.
        is_bound = self.backend in MYSQL and default
        others = set() if is_bound else set(self._inspector.get_schema_names())
        others -= {default, "information_schema"}
        return [
            f"{schema}.{name}" if schema else name
            for schema in (None, *sorted(others))
            for name in sorted(self._names_in(schema))
        ]

    def _names_in(self, schema: str | None) -> list[str]:
        names = self._inspector.get_table_names(schema) + self._inspector.get_view_names(schema)
        if self.backend == "postgresql":
            names += self._inspector.get_materialized_view_names(schema)
        return names

    def table(self, name: str) -> sa.TableClause:
        """Returns the table of this name, or else the one that it names as `schema.table`."""
        schema, _, rest = name.partition(".")
        if self._inspector.has_table(name):
            return sa.table(name)
        if rest and schema in self._inspector.get_schema_names():  # noqa: SIM102
            if self._inspector.has_table(rest, schema):
                return sa.table(rest, schema=schema)
        raise ingest_error(
            f'The connection "{self.name}" has no table "{name}", or its user may not see it. '
            + suggest(name, self.tables())
        )

    def columns(self, table: sa.TableClause) -> list[ReflectedColumn]:
        # SQLAlchemy warns of each type that it does not know.
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
            return self._inspector.get_columns(table.name, table.schema)

    def primary_key(self, table: sa.TableClause) -> list[str]:
        return self._inspector.get_pk_constraint(table.name, table.schema)["constrained_columns"]

    def failure(self, error: BaseException) -> TaskError:
        return ingest_error(f'The database "{self.name}" said: {_words_of(error)}')


@contextmanager
def opened(name: str, address: str) -> Iterator[Database]:
    """Yields a connection. Whatever the database refuses in the block is a `TaskError`."""
    url = sa.make_url(address)
    backend = url.get_backend_name()
    if backend == "sqlite" and "uri" not in url.query and not Path(url.database or "").is_file():
        # SQLite would make an empty one.
        raise connection_error(
            f'The connection "{name}" names the file {url.database}, which does not exist. '
            "Write sqlite:///data/shop.db for a path in the project."
        )
    try:
        connection = _engine(name, url).connect()
    except sa.exc.DBAPIError as error:
        raise _refusal(name, url, _words_of(error)) from None
    except TaskError:
        raise
    # Drivers raise whatever they meet for an option that they cannot use.
    except Exception as error:
        raise connection_error(
            f'The connection "{name}" cannot be opened: {type(error).__name__}: {error}. '
            "Check the options in its url."
        ) from None
    if url.get_driver_name() == "pymysql" and "read_timeout" not in url.query:
        driver: Any = connection.connection.dbapi_connection
        driver._read_timeout = None
    database = Database(name, connection)
    try:
        for statement in _SESSIONS.get(backend, ()):
            connection.exec_driver_sql(statement)
        yield database
    except sa.exc.SQLAlchemyError as error:
        raise database.failure(error) from None
    finally:
        connection.invalidate()


def _engine(name: str, url: sa.URL) -> sa.Engine:
    options: dict[str, Any] = {}
    if re.fullmatch(r"postgresql(\+psycopg2?)?|\w+\+(pymysql|mysqldb)", url.drivername):
        options = {} if "connect_timeout" in url.query else {"connect_timeout": _CONNECT_SECONDS}
    if url.drivername.endswith("+pymysql"):
        # Its connect_timeout does not cover the server's greeting, and it sends text as Latin-1.
        options |= {} if "read_timeout" in url.query else {"read_timeout": _CONNECT_SECONDS}
        options |= {"password": url.password.encode()} if url.password else {}
    try:
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
    except sa.exc.NoSuchModuleError:
        needed = f"a SQLAlchemy dialect for {url.drivername}"
    except ImportError as error:
        if error.name == "pymysql":
            raise missing_extra(f'The connection "{name}"', "pymysql") from None
        needed = f"the driver {error.name or error}"
    raise TaskError(
        ErrorCode.ENVIRONMENT_ERROR,
        f'The connection "{name}" needs {needed}, which is not installed. '
        "Install it beside Notebook Platform, or add it to the task's requirements:.",
    )


def _refusal(name: str, url: sa.URL, said: str) -> TaskError:
    place = url.host and f"{url.host}{f':{url.port}' if url.port else ''}"
    subject = f'The server of the connection "{name}"' + (f", {place}," if place else "")
    for pattern, cause, remedy in _REFUSALS:
        if re.search(pattern, said, re.IGNORECASE):
            return connection_error(f"{subject} {cause}. {remedy} The driver said: {said}")
    return connection_error(f'The connection "{name}" cannot be opened: {said}')


def _words_of(error: BaseException) -> str:
    """Returns a driver's message without the statement, whose values may be long."""
    cause = getattr(error, "orig", None) or error
    is_numbered = len(cause.args) == 2 and isinstance(cause.args[0], int)
    text = str(cause.args[1] if is_numbered else cause)
    text = re.sub(
        r"(?s)^.*?ERROR: +|\nLINE \d+:[^\n]*\n *\^|\s*Query was:.*|\. SQLSTATE.*", "", text
    )
    return " ".join(text.split())
