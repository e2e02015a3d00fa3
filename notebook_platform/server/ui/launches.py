"""Checks each run and backfill that a mutation makes, just before Dagster stores it.

By then presets, parents and selections are resolved, so no way of asking gets round the roles.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import dagster as dg

from notebook_platform.access.audit import Act, acting
from notebook_platform.access.roles import EVERYTHING, Action, Subject
from notebook_platform.base.errors import Forbidden
from notebook_platform.dagster_compat import graphql_schema
from notebook_platform.dagster_compat.backfills import PartitionBackfill
from notebook_platform.orchestration.state import subjects, tags
from notebook_platform.registry.names import SETTINGS_SUFFIX
from notebook_platform.server.ui.subjects import Caller
from notebook_platform.server.ui.tags import Kind, kind_of, tag_lists
from notebook_platform.service.launch_roles import check_launch

_PARENT_BACKFILL = "dagster/parent_backfill_id"
_under_way: ContextVar[tuple[Caller, Act] | None] = ContextVar("launch", default=None)


def guard_storage(instance: dg.DagsterInstance) -> None:
    graphql_schema.check_before_storing(instance, _checked_run, _checked_backfill)


@contextmanager
def launching(caller: Caller, act: Act, arguments: Mapping[str, Any]) -> Iterator[None]:
    """Removes the tags that no launch may give, and checks what the block stores."""
    for given in tag_lists(arguments):
        for key in (tag["key"] for tag in given):
            if kind_of(key) is Kind.HIDDEN:
                raise Forbidden(f'The tag "{key}" is the platform\'s own. Leave it out.')
            if kind_of(key) is Kind.LAUNCHER:
                act.on(needs=Action.ADMINISTER)
        given[:] = (tag for tag in given if kind_of(tag["key"]) is not Kind.FACT)
    token = _under_way.set((caller, act))
    try:
        yield
    finally:
        _under_way.reset(token)


@contextmanager
def _own_entry(caller: Caller, mutation: Act) -> Iterator[Act]:
    """One mutation may launch several runs, so each gets an entry in place of the mutation's."""
    mutation.changes_nothing()
    try:
        with acting(caller.project, caller.actor, mutation.action) as act:
            yield act
    except Forbidden as error:
        message = str(error)
        if any(one.environments for one in caller.actor.grants):
            message += " To choose the environment, use the Launchpad: shift-click Materialize."
        caller.note_refusal(message)
        raise graphql_schema.refusal(message) from None


def _checked_run(run: dg.DagsterRun) -> dg.DagsterRun:
    if (under_way := _under_way.get()) is None:
        # The API's runs were checked by the service that makes them.
        return run
    caller, mutation = under_way
    project, instance = caller.project, caller.instance
    parent = instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None
    facts = {tags.USER: caller.actor.name}
    with _own_entry(caller, mutation) as act:
        if run.parent_run_id:
            act.entry.detail = f"repairs {run.parent_run_id}"
            act.on(*caller.of_runs([run.parent_run_id]))
        if parent:
            run = run._replace(root_run_id=parent.root_run_id or parent.run_id)
            facts["dagster/parent_run_id"] = parent.run_id
            facts["dagster/root_run_id"] = str(run.root_run_id)
        is_own = run.remote_job_origin and caller.is_own(run.remote_job_origin.location_name)
        names = subjects.workflows_of_run(project, instance, run) if is_own else [None]
        act.on(*(subjects.launch_subject(project, name, run.run_config) for name in names))
        for name in names:
            _check(caller, act, name, run.run_config, run.tags, parent)
        act.entry.target = run.run_id
    return run.with_tags({**run.tags, **facts})


def _checked_backfill(backfill: PartitionBackfill) -> PartitionBackfill:
    if (under_way := _under_way.get()) is None:
        return backfill
    caller, mutation = under_way
    parent_id = backfill.tags.get(_PARENT_BACKFILL)
    parent = caller.instance.get_backfill(parent_id) if parent_id else None
    if parent and not backfill.run_config:
        # Dagster forgets it, and would repeat a backfill of dev in the default environment.
        backfill = backfill._replace(run_config=parent.run_config)
    with _own_entry(caller, mutation) as act:
        found = [
            _check(caller, act, name, backfill.run_config or {}, backfill.tags, parent)
            for name in _backfilled_workflows(caller, backfill)
        ]
        if backfill.from_failure or backfill.reexecution_steps:
            # Dagster goes on from each window's last run, whichever environment that was in.
            act.on(*(Subject(one.workflow) for one in found))
        act.entry.target = backfill.backfill_id
    facts = subjects.backfill_tags(found) | {tags.USER: caller.actor.name}
    return backfill._replace(tags={**backfill.tags, **facts})


def _backfilled_workflows(caller: Caller, backfill: PartitionBackfill) -> list[str | None]:
    if job := graphql_schema.backfilled_job(backfill):
        workflow = subjects.workflow_of_job(caller.project, job[1])
        return [workflow.name if workflow and caller.is_own(job[0]) else None]
    steps = graphql_schema.backfilled_steps(caller.context, backfill)
    keys = (key if caller.is_own(location) else "" for location, key in steps)
    return subjects.workflows_of_steps(caller.project, keys)


def _check(
    caller: Caller,
    act: Act,
    workflow: str | None,
    config: Mapping[str, Any],
    run_tags: Mapping[str, str],
    parent: dg.DagsterRun | PartitionBackfill | None,
) -> Subject:
    if workflow is None:
        act.on(EVERYTHING)
        return EVERYTHING
    if _configures_dagster(config):
        act.on(needs=Action.ADMINISTER)
    subject = subjects.launch_subject(caller.project, workflow, config)
    version = run_tags.get(tags.VERSION)
    is_inherited = parent is not None and parent.tags.get(tags.VERSION) == version
    settings = subjects.settings_in(config, workflow)
    given = (settings.get(key) for key in ("parameters", "notebook_parameters"))
    names = {name for values in given if isinstance(values, Mapping) for name in values}
    check_launch(caller.project, act, subject, names, None if is_inherited else version)
    return subject


def _configures_dagster(config: Mapping[str, Any]) -> bool:
    """Returns whether a run config sets more than workflows' settings, such as where files go."""

    def has_value(part: Any) -> bool:
        return any(map(has_value, part.values())) if isinstance(part, Mapping) else part is not None

    rest = {key: part for key, part in config.items() if key != "loggers"}
    if isinstance(resources := rest.get("resources"), Mapping):
        rest["resources"] = {
            k: one for k, one in resources.items() if not str(k).endswith(SETTINGS_SUFFIX)
        }
    return has_value(rest)
