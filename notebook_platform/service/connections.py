"""Lists a project's database connections, tests one, and describes its tables."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from notebook_platform.base.errors import TaskError
from notebook_platform.execution.secrets import redactor_of
from notebook_platform.ingest.connections import find_connection, url_of
from notebook_platform.outputs.environments import find_environment
from notebook_platform.registry.environment_secrets import connections_in
from notebook_platform.service.base import Service, ServiceModel

if TYPE_CHECKING:
    from notebook_platform.ingest.database import Database


class ConnectionSummary(ServiceModel):
    name: str
    environment: str | None
    """The environment that it belongs to, unless all share it."""
    url: str | None
    """It has no password and no options."""
    problem: str | None = None


class ConnectionTest(ServiceModel):
    name: str
    ok: bool
    message: str
    seconds: float


class SourceColumn(ServiceModel):
    name: str
    type: str
    nullable: bool
    primary_key: bool


class Connections(Service):
    """Each call takes an environment of platform.yaml, and otherwise uses the default one."""

    def list(self, *, environment: str | None = None) -> Sequence[ConnectionSummary]:
        """Returns the connections that a run would have. It contacts no server."""
        from sqlalchemy import URL, make_url

        active, found = find_environment(self._project, environment), []
        for name, settings in connections_in(active.project.platform, active.name).items():
            owner = active.name if name in active.settings.connections else None
            try:
                url = make_url(url_of(settings, name, self.root))
            except TaskError as error:
                found.append(
                    ConnectionSummary(name=name, environment=owner, url=None, problem=str(error))
                )
            else:
                # An option may be a credential, as in odbc_connect.
                bare = URL.create(
                    url.drivername, url.username, None, url.host, url.port, url.database
                )
                found.append(ConnectionSummary(name=name, environment=owner, url=str(bare)))
        return found

    def test(self, name: str, *, environment: str | None = None) -> ConnectionTest:
        """Signs in to a database, and says what came of it."""
        find_connection(self._project, find_environment(self._project, environment).name, name)
        began = time.monotonic()
        try:
            with self._opened(name, environment) as database:
                database.has_any_table()
                ok, message = True, f"Connected to {database.product}."
        except TaskError as error:
            ok, message = False, error.message
        seconds = round(time.monotonic() - began, 3)
        return ConnectionTest(name=name, ok=ok, message=message, seconds=seconds)

    def tables(self, name: str, *, environment: str | None = None) -> Sequence[str]:
        """Returns a database's tables and views, by the names that `table:` takes."""
        with self._opened(name, environment) as database:
            return database.tables()

    def columns(
        self, name: str, table: str, *, environment: str | None = None
    ) -> Sequence[SourceColumn]:
        """Returns a table's columns, with the database's own names for their types."""
        with self._opened(name, environment) as database:
            found = database.table(table)
            key = database.primary_key(found)
            return [
                SourceColumn(
                    name=one["name"],
                    type=database.type_name(one),
                    nullable=one["nullable"],
                    primary_key=one["name"] in key,
                )
                for one in database.columns(found)
            ]

    @contextmanager
    def _opened(self, name: str, environment: str | None) -> Iterator["Database"]:
        from notebook_platform.ingest.database import opened

        project = self._project
        settings = find_connection(project, find_environment(project, environment).name, name)
        try:
            with opened(name, url_of(settings, name, self.root)) as database:
                yield database
        except TaskError as error:
            raise TaskError(error.code, redactor_of(project).text(error.message)) from None
