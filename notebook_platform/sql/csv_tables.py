"""Makes `FROM 'rates.csv'` read a file by the rules of an output, and not by DuckDB's guesses."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.outputs import csv_files
from notebook_platform.outputs.csv_cells import Cells, read_cells
from notebook_platform.outputs.csv_source import CsvError, Source
from notebook_platform.outputs.partitions import partition_values
from notebook_platform.outputs.sql_text import identifier, literal, text_literal
from notebook_platform.registry.models.csv import CsvOptions
from notebook_platform.sql.table_names import parses, table_names

_CSV_ENDING = r"\.[ct]sv(\.gz|\.zst)?"
_Stamps = dict[str, tuple[int, int] | None]


@dataclass(frozen=True)
class _View:
    """A temporary view of the files that a path matches."""

    stamps: _Stamps
    """The size and the time of each local file as it was read."""
    query: str
    error: str = ""


def _alias(path: str) -> str:
    """Returns what DuckDB calls a file's table: a glob itself, or a name up to its first dot."""
    return path if re.search(r"[*?\[]", path) else Path(path).name.lstrip(".").partition(".")[0]


class CsvTables:
    """The CSV files that a connection's statements use as tables."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, root: Path) -> None:
        self._connection = connection
        # A failure on the connection itself would end a transaction that the statements began.
        self._cursor = connection.cursor()
        self._root = root
        self._views: dict[str, _View] = {}
        self._behind_views: set[str] = set()

    def rewritten(self, statement: str, *, is_kept: bool) -> str:
        """Returns the statement with views in place of its files, as those are now.

        `is_kept` says that later statements may run it, as they do a view's query.
        """
        for path in self._behind_views:
            self._refresh(path, self._stamps(path))
        names = list(table_names(self._connection, statement, _CSV_ENDING))
        for path, start, end in reversed(names):
            if not (stamps := self._stamps(path)):
                continue
            view = self._refresh(path, stamps)
            if error := self._views[path].error:
                raise TaskError(ErrorCode.SQL_ERROR, error)
            if is_kept:
                self._behind_views.add(path)
            before, after = f"{statement[:start]} {view} ", statement[end:]
            named = f"{before}AS {identifier(_alias(path))} {after}"
            # It does not parse where the statement gives an alias itself.
            statement = named if parses(self._connection, named) else before + after
        return statement

    def interrupt(self) -> None:
        self._cursor.interrupt()

    def _stamps(self, path: str) -> _Stamps:
        found = self._connection.execute(f"FROM glob({text_literal(path)})").fetchall()
        states = {name: None if "://" in name else Path(name).stat() for (name,) in found}
        return {name: one and (one.st_size, one.st_mtime_ns) for name, one in states.items()}

    def _refresh(self, path: str, stamps: _Stamps) -> str:
        """Points a path's view at its files, and returns the view's name."""
        if path not in self._views or self._views[path].stamps != stamps:
            try:
                self._views[path] = _View(stamps, self._query(path, list(stamps)))
            except CsvError as error:
                message = (
                    f"{error.cause} To say how the file is written, call read_csv("
                    f"{text_literal(path)}, ...) with options such as header, skip, delim, "
                    "dateformat, decimal_separator, encoding or types."
                )
                failure = f"SELECT 1 WHERE error({text_literal(message)})"
                self._views[path] = _View(stamps, failure, message)
        name = f"temp.main._nbp_csv_{list(self._views).index(path)}"
        self._connection.execute(f"CREATE OR REPLACE TEMP VIEW {name} AS {self._views[path].query}")
        return name

    def _query(self, path: str, names: list[str]) -> str:
        if not names:
            raise CsvError(path, "there is no such file.")
        files = [cells for name in names if (cells := self._cells(name))]
        return csv_files.typed(self._cursor, files, path, CsvOptions(), {})

    def _cells(self, name: str) -> Cells | None:
        label = name.removeprefix(f"{self._root}/")
        source = Source(self._cursor, Path(name).absolute(), label)
        if "://" in name:
            source = source.downloaded(name)
        cells = read_cells(source, CsvOptions(), ())
        if cells is None or not (folders := partition_values(label)):
            return cells
        own = {column.casefold() for column in cells.examples}
        added = {key: value for key, value in folders.items() if key.casefold() not in own}
        listed = (f"{literal(value)}::VARCHAR AS {identifier(key)}" for key, value in added.items())
        return replace(
            cells,
            query=f"SELECT {', '.join(['*', *listed])} FROM ({cells.query})",
            examples={**cells.examples, **{key: [] for key in added}},
        )
