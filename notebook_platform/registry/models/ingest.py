"""The models of a database connection and of a task's `ingest` key."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from notebook_platform.registry.models.base import Duration, Lower, Many, Model, Name
from notebook_platform.registry.models.secrets import Secret, secret_for

_Text = Annotated[str, Field(pattern=r"\S")]
_DATABASE_KEYS = ("connection", "where", "columns", "cursor", "lookback", "key")
_FILE_KEYS = ("format", "sheet", "changed_files")


class Connection(Model):
    """A database. Bare text, `{env: NAME}` and `{file: PATH}` are short for its `url`."""

    url: Secret
    """A SQLAlchemy URL, such as `postgresql://etl@db/shop` or `sqlite:///data/shop.db`."""
    password: Secret | None = None
    """The password, in place of the URL's. It needs no escaping."""


Connections = dict[Name, Annotated[Connection, secret_for("url", Connection)]]


class Ingest(Model):
    """What to copy: a `table`, a `query` or `files`."""

    connection: Name | None = None
    """The database, under `connections` in platform.yaml. It may hold references."""
    table: Name | None = None
    """A table or a view, as `orders` or `sales.orders`. It may hold references."""
    query: _Text | None = None
    """One SELECT in the database's own SQL. `:name` is a parameter."""
    files: Many[_Text] = ()
    """Folders, files or patterns like `landing/*.csv`: in the project, absolute, or URLs."""
    where: _Text | None = None
    """A condition that the rows must meet. `:name` is a parameter."""
    columns: Many[Name] = ()
    """The columns to take. By default all."""
    cursor: Name | None = None
    """A column that never decreases, such as `updated_at`. A run then takes only what is new."""
    lookback: Annotated[Duration, Field(ge=0, le=10**18)] = 0
    """How far before the cursor to look again: a time like `10m`, or a number for a number."""
    key_columns: Many[Name] = Field(default=(), alias="key")
    """With `cursor` and `append`: the columns that identify a row. By default the primary key."""
    format: Annotated[Literal["csv", "json", "parquet", "excel"], Lower] | None = None
    """How the files are written. By default each one's extension says."""
    sheet: str | None = None
    """The sheet of Excel files. By default the only one that has cells."""
    changed_files: Annotated[Literal["fail", "take", "ignore"], Lower] | None = None
    """What to do with a file that changed after it was taken. By default only `merge` takes it."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        sources = [key for key in ("table", "query", "files") if getattr(self, key)]
        if len(sources) != 1:
            found = f"both {sources[0]}: and {sources[1]}:" if sources else "nothing to copy"
            raise ValueError(f"The task has {found}. Give one of table:, query: or files:.")
        given = {name.removesuffix("_columns") for name in self.model_fields_set}
        for key in sorted(given.intersection(_DATABASE_KEYS if self.files else _FILE_KEYS)):
            raise ValueError(f"{key}: does not apply to {sources[0]}:. Remove it.")
        if not (self.files or self.connection):
            raise ValueError(f"A {sources[0]} needs its database. Add connection: with its name.")
        for key in () if self.cursor else sorted(given & {"lookback", "key"}):
            raise ValueError(f"{key}: has a meaning only with cursor:. Add that, or remove it.")
        if self.query and not re.search(r"(?i)\b(select|values|table)\b", self.query):
            raise ValueError("query: is a SELECT. For a whole table, write table: in its place.")
        return self

    def __str__(self) -> str:
        return ", ".join(self.files) or f"{self.connection}: {self.table or self.query}"
