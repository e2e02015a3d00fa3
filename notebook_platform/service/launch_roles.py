"""Checks the choices of a launch that take more than the role to launch."""

from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from notebook_platform.access.roles import Action, Subject
from notebook_platform.base.errors import NbpError
from notebook_platform.outputs.environments import environment_names, find_environment
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.project import Project
from notebook_platform.sources.snapshots import list_snapshots

if TYPE_CHECKING:
    from notebook_platform.access.audit import Act


def check_launch(
    project: Project, act: "Act", subject: Subject, parameters: Collection[str], version: str | None
) -> None:
    """Refuses a launch, unless the actor's roles cover its subject and all that it chooses."""
    act.on(subject)
    everywhere = Subject(subject.workflow)
    if parameters and not act.actor.may(act.action, everywhere):
        # Code finds its environment's data by these, so another value leads to another's.
        pointers = find_environment(project, environment_names(project.platform)[0]).variables
        if pointers.keys() & parameters:
            act.on(everywhere)
    may_choose = act.actor.may(Action.RUN_OTHER_CODE, subject)
    if version and not may_choose and version not in _offered_versions(project, subject.workflow):
        act.on(subject, needs=Action.RUN_OTHER_CODE)


def _offered_versions(project: Project, name: str | None) -> set[str | None]:
    """Returns the versions that an editor has published or pinned. Any other may be any code."""
    if name is None:
        return set()
    found: set[str | None] = {str(one.number) for one in list_snapshots(project, name)}
    with suppress(NbpError):
        workflow = load_workflow(project, name)
        found.update(one.version for one in (*workflow.schedules, *workflow.triggers))
    return found
