"""Lists, reads, rolls back and cleans up managed outputs."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError

from notebook_platform.access.roles import ANY, Action, Subject
from notebook_platform.base.errors import Conflict, NbpError, NotFound, suggest
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.check_results import CheckResult
from notebook_platform.outputs.environments import environment_names, find_environment
from notebook_platform.outputs.input_folders import lasting_folder
from notebook_platform.outputs.manifest import Version
from notebook_platform.outputs.reader import Tables, table_of
from notebook_platform.outputs.scratch import find_to_look_at
from notebook_platform.outputs.sql_text import identifier
from notebook_platform.registry.loader import load_registry
from notebook_platform.registry.models.outputs import Retention
from notebook_platform.registry.values import Argument
from notebook_platform.service.base import (
    EMPTY,
    Named,
    Service,
    ServiceModel,
    Undumped,
    as_texts,
    require_positive,
)
from notebook_platform.sql.parameters import bind


class OutputVersion(ServiceModel):
    version: int
    action: str
    restores: int | None
    is_set_aside: bool
    """This is true for a `replace` of an older window, which left the data as it was."""
    published: datetime
    workflow: str | None
    task: str | None
    run_id: str | None
    window: str | None
    rows: int | None
    files: int
    bytes: int


class _Listed(ServiceModel):
    version: int | None
    name: str


class PublishedOutput(OutputVersion, _Listed):
    environment: str


class UnpublishedOutput(_Listed):
    workflow: str
    task: str
    environment: str


class _Placed(Named):
    environment: str


class OutputDetails(OutputVersion, _Placed):
    columns: dict[str, str]
    windows: list[str]
    checks: list[CheckResult]
    """These are the results from when the version's data was published. A rollback has none."""
    versions: list[OutputVersion]
    address: Undumped[str]


class Rollback(OutputVersion, Named):
    restored: Undumped[int]


class OutputPath(Named):
    version: int
    path: Path


class Rows(ServiceModel):
    columns: list[str]
    row_count: int
    rows: list[dict[str, Any]]
    values: Undumped[list[list[Any]]]
    """These are the rows as lists, which keep columns of the same name apart."""


class Deletion(ServiceModel):
    kind: str
    path: str
    bytes: int


class Cleanup(ServiceModel):
    dry_run: bool
    retention: Retention
    deleted: list[Deletion]


class Outputs(Service):
    """Each call takes an environment of platform.yaml, and otherwise uses the default one."""

    def list(
        self, *, environment: str | None = None
    ) -> Sequence[PublishedOutput | UnpublishedOutput]:
        """Returns every declared or stored output, with its current version."""
        catalog = self._catalog(environment)
        place = catalog.environment.name
        found: dict[str, PublishedOutput | UnpublishedOutput] = {
            output.key: UnpublishedOutput(
                version=None, name=output.name, workflow=one.name, task=task.name, environment=place
            )
            for one in load_registry(catalog.environment.project).workflows.values()
            for task in one.tasks
            for output in task.outputs
        }
        for key in {*found, *catalog.names()}:
            if latest := catalog.latest(key):
                found[key] = PublishedOutput(**_facts(latest), environment=place)
        listed = (found[key] for key in sorted(found))
        return [one for one in listed if self.actor.may(Action.VIEW, Subject(one.workflow, place))]

    def show(
        self, name: str, version: int | None = None, *, environment: str | None = None
    ) -> OutputDetails:
        """Returns a version's columns, windows and checks, and all the versions that are kept."""
        catalog = self._catalog(environment, name)
        state = catalog.with_schema(catalog.state_at(_version(catalog, name, version)))
        found, holder = state.version, _holder(catalog, state.version)
        return OutputDetails(
            **_facts(found),
            environment=catalog.environment.name,
            columns=found.columns,
            windows=sorted(one.window.key for one in state.writes if one.window),
            checks=() if holder.set_aside else holder.checks,
            versions=map(_facts, catalog.history(name)),
            address=catalog.storage.address(name.lower()),
        )

    def path(
        self, name: str, version: int | None = None, *, environment: str | None = None
    ) -> OutputPath:
        """Returns a local folder that holds one whole version."""
        catalog = self._catalog(environment, name)
        found = _version(catalog, name, version)
        folder = lasting_folder(table_of(catalog, found, catalog.state_at(found).writes).folder)
        return OutputPath(name=found.name, version=found.number, path=folder)

    def rollback(
        self, name: str, to: int | None = None, *, environment: str | None = None
    ) -> Rollback:
        """Publishes an earlier version's data again: by default, that before the current data."""

        def about() -> list[Subject]:
            return [_subject_of(Catalog(find_environment(self._project, environment)), name)]

        with self._acting(Action.ROLL_BACK, name, about) as act:
            catalog = Catalog(find_environment(self._project, environment))
            act.on(Subject(ANY, catalog.environment.name))
            act.on(_subject_of(catalog, name))
            current = _version(catalog, name)
            before = _version_before(catalog, current)
            if to is None and before < 1:
                raise Conflict(
                    f'"{current.name}" holds its first version, so there is no earlier one.'
                )
            to = before if to is None else to
            act.entry.detail = f"to version {to}"
            version = catalog.roll_back(name, to)
        from notebook_platform.orchestration.io_manager import report_rollback

        with self._instance() as instance:
            report_rollback(instance, catalog, version)
        return Rollback(**_facts(version), restored=to)

    def query(
        self,
        sql: str,
        parameters: Mapping[str, Any] = EMPTY,
        *,
        limit: int = 100,
        environment: str | None = None,
    ) -> Rows:
        """Runs SQL on the outputs, as a SQL task would, and returns its last statement's rows."""
        # SQL can read any file that this process can.
        self.actor.require(Action.ADMINISTER)
        return self._query(sql, parameters, limit, environment)

    def rows(self, name: str, *, limit: int = 100, environment: str | None = None) -> Rows:
        """Returns the first rows of an output's current version."""
        stored = _version(self._catalog(environment, name), name).name
        return self._query(f"SELECT * FROM {identifier(stored)}", EMPTY, limit, environment)

    def _query(
        self, sql: str, parameters: Mapping[str, Any], limit: int, environment: str | None
    ) -> Rows:
        from notebook_platform.sql.session import SqlSession

        require_positive(limit=limit)
        active = find_to_look_at(self._project, environment)
        texts = active.variables | as_texts(parameters)
        values = {name: Argument(text, text) for name, text in texts.items()}
        statements = [statement.text for statement in bind(sql, values, _no_reference)]
        with (
            TemporaryDirectory() as spill,
            closing(SqlSession(Tables(active), Path(spill))) as session,
        ):
            session.attach(statements)
            last = [session.execute(statement, limit) for statement in statements][-1]
        if last is None:
            raise NbpError("The last statement gave no rows to show. End with a SELECT.")
        rows = [dict(zip(last.columns, row, strict=True)) for row in last.rows]
        return Rows(columns=last.columns, row_count=last.row_count, rows=rows, values=last.rows)

    def clean(
        self,
        *,
        keep: int | None = None,
        older_than: str | None = None,
        environment: str | None = None,
        dry_run: bool = False,
    ) -> Cleanup:
        """Deletes old versions (by default in every environment), executed notebooks and caches."""
        project = self._project
        retention = _retention(project.platform.retention, keep, older_than)
        names = [environment] if environment else environment_names(project.platform)
        environments = [find_environment(project, name) for name in names]
        from notebook_platform.orchestration.runs.retention import find_garbage

        with self._acting(Action.CLEAN) as act, self._instance() as instance:
            act.on()
            if dry_run:
                act.changes_nothing()
            deleted = [
                Deletion(kind=one.kind, path=one.place, bytes=one.size)
                for one in find_garbage(project, instance, retention, environments, dry_run=dry_run)
                if dry_run or one.delete() is not False
            ]
        return Cleanup(dry_run=dry_run, retention=retention, deleted=deleted)

    def _catalog(self, environment: str | None, name: str | None = None) -> Catalog:
        """Returns an environment's catalog, if the actor may see it, and the named output."""
        catalog = Catalog(find_to_look_at(self._project, environment))
        self.actor.require(Action.VIEW, Subject(ANY, catalog.environment.name))
        if name is not None:
            self.actor.require(Action.VIEW, _subject_of(catalog, name))
        return catalog


def _subject_of(catalog: Catalog, name: str) -> Subject:
    return Subject(_version(catalog, name).workflow, catalog.environment.name)


def _version(catalog: Catalog, name: str, number: int | None = None) -> Version:
    if (latest := catalog.latest(name)) is None:
        raise NotFound(
            f'No output "{name}" has been published in the environment '
            f'"{catalog.environment.name}". {suggest(name, catalog.names())}'
        )
    return latest if number is None else catalog.kept_version(name, number)


def _version_before(catalog: Catalog, version: Version) -> int:
    """Returns the number of the version before the one that first held the same data."""
    version = _holder(catalog, version)
    if version.restores and version.restores >= catalog.oldest_kept(version.name):
        return _holder(catalog, catalog.kept_version(version.name, version.restores)).number - 1
    return (version.restores or version.number) - 1


def _holder(catalog: Catalog, version: Version) -> Version:
    """Returns the version whose data this one holds: an earlier one, if its own was set aside."""
    while version.set_aside and version.number > catalog.oldest_kept(version.name):
        version = catalog.kept_version(version.name, version.number - 1)
    return version


def _facts(version: Version) -> dict[str, Any]:
    renamed = {"version": version.number, "files": version.file_count, "bytes": version.size}
    renamed["is_set_aside"] = version.set_aside is not None
    return version.model_dump(include={"name", *OutputVersion.model_fields}) | renamed


def _no_reference(reference: str) -> Argument:
    raise NbpError(f"{reference} has a value only in a run. Write $name, and give it with -p.")


def _retention(settings: Retention, keep: int | None, older_than: str | None) -> Retention:
    require_positive(keep=keep)
    changes: dict[str, Any] = dict.fromkeys(("versions", "runs") if keep else (), keep)
    if older_than is not None:
        # Elsewhere a bare number is seconds, but whoever types 30 here means days.
        if older_than.strip("0. ").replace(".", "").isdigit():
            raise NbpError(f"--older-than {older_than} has no unit. Write it like {older_than}d.")
        changes |= dict.fromkeys(("version_age", "run_age", "cache_age"), older_than)
    try:
        return Retention.model_validate(settings.model_dump() | changes)
    except ValidationError as error:
        raise NbpError(f"--older-than: {error.errors()[0]['ctx']['error']}") from None
