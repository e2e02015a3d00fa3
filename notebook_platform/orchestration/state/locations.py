"""Gives each project in a Dagster instance a code location of its own.

Dagster keeps switches, cursors, ticks and run keys by the location's name.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import dagster as dg
from pydantic import BaseModel

from notebook_platform.base.errors import NbpError
from notebook_platform.base.locks import locked
from notebook_platform.base.records import dump_record, load_record
from notebook_platform.dagster_compat.instigators import Instigators
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.identity import identity_of, note_identity, state_folder
from notebook_platform.orchestration.state.instance import LOCATION_NAME, has_own_instance
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project, find_project

FIRST_PREFIX = "nbp/"
"""The key prefix of an instance's first project."""
_KEY = "nbp/projects"
_AUTOMATED = ["periodic", "after", "file_arrival", "table"]


class _Member(BaseModel):
    """One of the projects that have used the instance."""

    location: str | None
    """It has none once its folder has gone and another project has been given the name."""
    root: str
    id: str | None = None
    run: str | None = None
    """One of its runs, by which a project that has no id yet is known."""


@dataclass(frozen=True)
class Location:
    """A project's part of an instance."""

    name: str
    key_prefix: str
    """Starts the keys under which its triggers store their state."""
    others: Mapping[str, str]
    """The other projects' folders, by the names of their locations."""

    def is_own(self, name: str) -> bool:
        """Returns whether the states under a location's name are this project's."""
        # A workspace may have given the first project a name that it has not yet heard of.
        return name == self.name or (self.name == LOCATION_NAME and name not in self.others)

    def instigators(self, instance: dg.DagsterInstance, only: str | None = None) -> Instigators:
        return Instigators(instance, self.name, only, self.is_own)


def location_of(
    project: Project,
    instance: dg.DagsterInstance,
    served_as: str | None = None,
    *,
    records: bool = True,
) -> Location:
    """Returns the project's location, and records it unless told not to.

    `served_as` is the name that a workspace gives it. Another project's name is refused.
    """
    stored = _members(instance)
    members, own = _with_project(project, instance, stored, served_as, records)
    if records and members != stored:
        with locked(Path(instance.root_directory) / ".nbp.lock"):
            members, own = _with_project(project, instance, _members(instance), served_as, records)
            text = dump_record({"projects": [member.model_dump() for member in members]})
            instance.daemon_cursor_storage.set_cursor_values({_KEY: text})
    number = next(index for index, member in enumerate(members) if member is own)
    others = {one.location: one.root for one in members if one is not own and one.location}
    assert own.location
    return Location(own.location, f"nbp.{number}/" if number else FIRST_PREFIX, others)


def project_of(served: Project, instance: dg.DagsterInstance, run: dg.DagsterRun) -> Project:
    """Returns the project that a queued run is of, since an instance's projects share its queue."""
    name = run.remote_job_origin.location_name if run.remote_job_origin else ""
    other = location_of(served, instance, records=False).others.get(name)
    return find_project(Path(other)) if other else served


def hand_over(instance: dg.DagsterInstance, former_root: str, project: Project) -> None:
    """Gives a restored project its original's location, and leaves the other projects none."""
    if members := _members(instance):
        identity = note_identity(project, instance)
        related = [one for one in members if one.id == identity.id]
        found = [one for one in related or members if one.root == former_root] or related
        # The others keep their places in the list, since a key prefix is such a place.
        for member in members:
            if found and member is found[0]:
                member.root, member.id, member.run = str(project.root), identity.id, None
            else:
                member.location, member.id, member.run = None, "", None
        text = dump_record({"projects": [member.model_dump() for member in members]})
        instance.daemon_cursor_storage.set_cursor_values({_KEY: text})


def _members(instance: dg.DagsterInstance) -> list[_Member]:
    text = instance.daemon_cursor_storage.get_cursor_values({_KEY}).get(_KEY)
    stored = load_record(text, "The instance's list of projects", NbpError) if text else {}
    return [_Member.model_validate(member) for member in stored.get("projects", ())]


def _with_project(
    project: Project,
    instance: dg.DagsterInstance,
    stored: list[_Member],
    served_as: str | None,
    records: bool,
) -> tuple[list[_Member], _Member]:
    """Returns the members with the project among them as it is now, and which one it is."""
    identity = note_identity(project, instance) if records else identity_of(project.root)
    own_id = identity.id if identity else None
    members = [member.model_copy() for member in stored] or _scheduled_so_far(instance)
    holder = next((one for one in members if served_as and one.location == served_as), None)
    own = _find(project, own_id, members)
    if own is None and holder and not _is_there(holder):
        own = holder
    if own is None:
        members.append(own := _Member(location=None, root=""))
    own.root, own.id, own.run = str(project.root), own_id, None
    own.location = own.location or _free_name(project, members)
    if holder and holder is not own:
        if _is_there(holder):
            raise NbpError(
                f"The project in {holder.root} keeps its schedules and triggers under the code "
                f'location "{served_as}". Give this one a name of its own, with `location_name: '
                f"{own.location}` in workspace.yaml, or give it another DAGSTER_HOME."
            )
        holder.location = None
    own.location = served_as or own.location
    return members, own


def _scheduled_so_far(instance: dg.DagsterInstance) -> list[_Member]:
    """Returns the project that a scheduler has served, so that no newcomer takes its state."""
    return [
        _Member(location=run.remote_job_origin.location_name, root=root, run=run.run_id)
        for run in instance.get_runs(dg.RunsFilter(tags={tags.TRIGGER_TYPE: _AUTOMATED}), limit=1)
        if run.remote_job_origin and (root := run.tags.get(tags.PROJECT))
    ]


def _find(project: Project, own_id: str | None, members: list[_Member]) -> _Member | None:
    def is_here(member: _Member) -> bool:
        return state_folder(member.root).resolve() == project.state.resolve()

    def is_related(member: _Member) -> bool:
        if member.run:
            return has_own_instance(project) or project.run_folder(member.run).exists()
        return member.id == own_id

    related = list(filter(is_related, members))
    # A copy beside its original is another project, unless the instance was copied with it.
    moved = (one for one in related if has_own_instance(project) or not _is_there(one))
    # The last choice is a project that has lost its `.nbp`.
    found = (*filter(is_here, related), *moved, *filter(is_here, members))
    return found[0] if found else None


def _is_there(member: _Member) -> bool:
    """Returns whether a project is still in the folder where it was last seen."""
    try:
        if member.id is None:
            return state_folder(member.root).exists()
        identity = identity_of(member.root)
    except PermissionError:
        return True
    return identity is not None and identity.id == member.id


def _free_name(project: Project, members: list[_Member]) -> str:
    taken = {member.location for member in members}
    if len(members) == 1:
        return LOCATION_NAME
    name = safe_name(project.root.name)
    names = (name, *(f"{name}_{number}" for number in range(2, len(members) + 2)))
    return next(one for one in names if one not in taken)
