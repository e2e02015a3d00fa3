"""Databases to read, and an ingestion that runs in the test's own process."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import sqlalchemy as sa

from notebook_platform.ingest.binding import bound
from notebook_platform.ingest.file_copy import copy_files
from notebook_platform.ingest.file_listing import WatchedPath
from notebook_platform.ingest.job import Job
from notebook_platform.ingest.table_copy import copy_table
from notebook_platform.outputs import checkpoints
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.environments import find_environment
from notebook_platform.outputs.publisher import Draft, Producer
from notebook_platform.outputs.reader import Tables
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.values import untyped_argument


@dataclass
class Source:
    url: str

    def __post_init__(self):
        self.engine = sa.create_engine(self.url, poolclass=sa.NullPool)
        self.backend = self.engine.url.get_backend_name()

    def run(self, *statements):
        """Commits statements, and returns the last one's rows."""
        with self.engine.begin() as connection:
            for statement in statements:
                result = connection.execute(sa.text(statement.replace(":", r"\:")))
            return [tuple(row) for row in result] if result.returns_rows else None

    def clear(self):
        with self.engine.begin() as connection:
            quote = self.engine.dialect.identifier_preparer.quote_identifier
            for name in sa.inspect(connection).get_table_names():
                cascade = " CASCADE" * (self.backend == "postgresql")
                connection.exec_driver_sql(
                    f"DROP TABLE {quote(name)}{cascade}",
                    () if self.backend != "postgresql" else {"": 0},
                )


class Ingestion:
    """Copies and publishes as a task would, with no run around it."""

    def __init__(self, sandbox, source=None, output=None, **settings):
        self.sandbox, self.source, self.settings = sandbox, source, settings
        self.output = {"name": "Out", **(output or {})}

    @property
    def catalog(self):
        return Catalog(find_environment(self.sandbox.project))

    def read(self, parameters=None, **changes):
        """Returns the draft, which is yet to be published, and the task's values."""
        given = {**self.settings, **changes} | ({"connection": "db"} if self.source else {})
        task = Task.model_validate({"name": "t", "ingest": given, "outputs": [self.output]})
        settings, [output], catalog = task.spec.value, task.outputs, self.catalog
        draft = Draft(catalog, output, output.mode_with(None), Producer("w", "t", "r", uuid4().hex))
        draft.is_incremental = task.spec.is_incremental(output)
        state = catalog.current(output.name) if draft.is_incremental else None
        values = {name: untyped_argument(one) for name, one in (parameters or {}).items()}
        clauses = {
            key: bound(sql, key, self.source.backend, values, None)
            for key in ("query", "where")
            if (sql := getattr(settings, key))
        }
        with tempfile.TemporaryDirectory(dir=self.sandbox.root) as scratch:
            job = Job(
                *(settings, output, catalog.environment, draft.location, Path(scratch)),
                state,
                url=self.source.url if self.source else "",
                paths=tuple(WatchedPath.of(one, catalog.environment) for one in settings.files),
                **clauses,
            )
            copied = (copy_files if settings.files else copy_table)(job)
        checkpoints.leave_note(draft.location, state, copied.checkpoint)
        return draft, copied.values

    def run(self, parameters=None, **changes):
        """Returns the number of rows that were taken."""
        draft, values = self.read(parameters, **changes)
        publish(draft)
        return values["rows"]

    @property
    def version(self):
        return self.catalog.latest("Out")

    def records(self):
        return Tables(self.catalog.environment).get("Out").to_arrow().to_pylist()

    def rows(self, *columns):
        found = (tuple(row[name] for name in columns or row) for row in self.records())
        return sorted(found, key=repr)


def publish(draft):
    try:
        draft.seal()
        if not draft.unchanged:
            draft.store()
            draft.commit()
    finally:
        draft.close()
