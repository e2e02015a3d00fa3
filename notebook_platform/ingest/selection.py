"""Builds the one statement that reads a source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from notebook_platform.ingest.binding import Clause
from notebook_platform.ingest.database import MYSQL


@dataclass(frozen=True)
class Selection:
    """A table or a query, with the conditions on its rows."""

    backend: str
    table: sa.TableClause | None
    query: Clause | None
    where: Clause | None
    start: tuple[str, Any] | None = None
    """The cursor's column, and the least value of it to read."""

    def statement(self, columns: Sequence[Any] = ()) -> Any:
        """Returns the SELECT of some expressions, or of every column."""
        source: Any = self.table
        if self.query:
            source = self._text(self.query.text, self.query)
            # Some databases allow no ORDER BY or WITH in a subquery.
            if not (columns or self.where or self.start):
                return source
            source = source.columns().subquery("source")
        found = sa.select(*(columns or [sa.text("*")])).select_from(source)
        if self.where:
            found = found.where(self._text(f"({self.where.text})", self.where))
        return found.where(self._from_start(*self.start)) if self.start else found

    def without_rows(self) -> Any:
        return self.statement([sa.text("*")]).where(sa.text("1 = 0"))

    def _from_start(self, name: str, value: Any) -> Any:
        column: Any = sa.column(name)
        least: Any = sa.bindparam("cursor", self._adapted(value))
        if self.backend == "sqlite" and re.match(r"\d{4}-\d\d-\d\d($|[ T]\d\d:)", str(value)):
            # SQLite keeps times as text, whose spellings and offsets do not sort as times do.
            column, least = sa.func.julianday(column), sa.func.coalesce(sa.func.julianday(least), 0)
        return sa.or_(column >= least, column.is_(None))

    def _text(self, text: str, clause: Clause) -> sa.TextClause:
        parameters: Iterator[sa.BindParameter[Any]] = (
            sa.bindparam(name, self._adapted(value), expanding=isinstance(value, list))
            for name, value in clause.values.items()
        )
        return sa.text(text).bindparams(*parameters)

    def _adapted(self, value: Any) -> Any:
        if isinstance(value, datetime) and value.tzinfo and self.backend in (*MYSQL, "sqlite"):
            # Their drivers would drop the offset.
            value = value.astimezone(UTC).replace(tzinfo=None)
        if self.backend == "sqlite" and isinstance(value, date):
            return str(value)
        return float(value) if self.backend == "sqlite" and isinstance(value, Decimal) else value
