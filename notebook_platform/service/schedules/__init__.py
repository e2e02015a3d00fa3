"""Adds, changes and pauses schedules and triggers."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from notebook_platform.access.roles import Action, Subject
from notebook_platform.base.errors import NbpError
from notebook_platform.registry.editor import registry_lock
from notebook_platform.registry.loader import load_file, load_registry, name_of, workflow_file
from notebook_platform.registry.models.schedules import Schedule
from notebook_platform.service.schedules import files, selection
from notebook_platform.service.schedules.changes import KINDS, require_future, set_keys, unset_key
from notebook_platform.service.schedules.changes import ScheduleChanges as ScheduleChanges
from notebook_platform.service.schedules.models import Clone as Clone
from notebook_platform.service.schedules.models import DeletedSchedule as DeletedSchedule
from notebook_platform.service.schedules.models import FireTimes as FireTimes
from notebook_platform.service.schedules.models import HistoryEntry as HistoryEntry
from notebook_platform.service.schedules.models import ScheduleDetails as ScheduleDetails
from notebook_platform.service.schedules.reading import ScheduleReader, details_of
from notebook_platform.service.schedules.selection import Entry, entries_of, only

if TYPE_CHECKING:
    from notebook_platform.access.audit import Act


class Schedules(ScheduleReader):
    """A call's `workflow` may also be a notebook's path or a schedule's name."""

    def add(
        self, target: str, changes: ScheduleChanges, name: str | None = None, paused: bool = False
    ) -> ScheduleDetails:
        """Adds a schedule to a workflow, or schedules a notebook as a new workflow."""
        with (
            self._acting_on(Action.ADD_SCHEDULE, target, name) as act,
            registry_lock(project := self._project),
        ):
            keys, parameters = changes.schedule_keys(), changes.parameter_values()
            if not keys.keys() & KINDS:
                raise NbpError(
                    "Say when, with --every, --cron or --once. For example: --every day --at 06:00"
                )
            require_future(keys)
            keys |= {"paused": True} if paused else {}
            notebook = selection.notebook_at(project, self.working_folder, target)
            if file := files.workflow_for(project, target, notebook, name):
                self._check_changes(act, name_of(file), changes, changes.environment)
                taken = [entry.automation.name for entry in entries_of(project, file)]
                usual = notebook.stem if notebook else keys.get("every", "default")
                name = name or files.unused_name(usual, taken)
                keys |= {"parameters": parameters} if parameters else {}
                editor, path = files.editor_for(file), file.file
            else:
                assert notebook
                name = name or notebook.stem
                act.on(Subject(name))
                editor = files.notebook_workflow(project, notebook, name, parameters)
                path = files.free_file(project.workflows_folder, name)
            act.entry.target = name
            editor.append("schedules", {"name": name, **keys})
            changes.apply_to_workflow(editor)
            warnings = files.save_checked(project, path, editor.text, file)
            saved = self._saved(path, name)
        return self._begin(saved, warnings, is_new=True)

    def edit(
        self,
        workflow: str,
        changes: ScheduleChanges,
        name: str | None = None,
        unset: Sequence[str] = (),
    ) -> ScheduleDetails:
        """Changes a schedule, and removes the keys in `unset`. The rest of the file stays."""
        with (
            self._acting_on(Action.EDIT_SCHEDULE, workflow, name) as act,
            registry_lock(project := self._project),
        ):
            keys, parameters = changes.schedule_keys(), changes.parameter_values()
            if not (unset or keys or parameters or changes.compute or changes.alert):
                raise NbpError("There is nothing to change. Give an option, such as --at 07:00.")
            entries = self._entries(workflow, name)
            if not (schedules := [one for one in entries if one.kind == "schedule"]):
                first = entries[0]
                trigger = f'the trigger "{first.automation.name}" of "{first.workflow.name}"'
                raise NbpError(f"That is {trigger}. Edit a trigger in {first.file.file}.")
            entry = only(schedules)
            self._act_on(act, [entry])
            kept = None if "environment" in unset else entry.automation.environment
            self._check_changes(act, entry.workflow.name, changes, changes.environment or kept)
            entry.file.require()
            require_future({"timezone": entry.automation.timezone} | keys)
            editor = files.editor_for(entry.file)
            path = editor.item(entry.path)
            for key in unset:
                unset_key(editor, path, key)
            set_keys(editor, path, keys)
            for parameter, value in parameters.items():
                editor.set((*path, "parameters", parameter), value)
            changes.apply_to_workflow(editor)
            warnings = files.save_checked(project, entry.file.file, editor.text, entry.file)
            saved = self._saved(entry.file.file, entry.automation.name)
        return self._begin(saved, warnings, is_new=False)

    def clone(self, workflow: str, name: str | None = None) -> Clone:
        """Copies a workflow with its parameters, schedules and triggers, all paused."""
        with (
            self._acting_on(Action.CLONE, workflow, name) as act,
            registry_lock(project := self._project),
        ):
            try:
                file = workflow_file(project, workflow)
            except NbpError:
                file = self._entries(workflow, None)[0].file
            original, registry = file.require(), load_registry(project)
            taken = set(map(name_of, registry.files))
            if name in taken:
                raise NbpError(f'Another workflow is named "{name}". Choose another --name.')
            name = name or files.unused_name(f"Clone of {original.name}", taken)
            act.entry.target = name
            act.on(Subject(original.name), Subject(name))
            editor = files.editor_for(file)
            editor.put_first("name", name)
            entries = entries_of(project, file)
            for entry in entries:
                editor.set((*editor.item(entry.path), "paused"), True)
            renamed = files.rename_outputs(editor, original, registry)
            path = files.free_file(file.file.parent, name)
            warnings = files.save_checked(project, path, editor.text, file, lenient=True)
        with self._status_if_any() as status:
            if status:
                for entry in entries:
                    status.forget(name, entry.automation.name)
        return Clone(workflow=name, file=path, paused=True, outputs=renamed, warnings=warnings)

    def delete(self, workflow: str, name: str | None = None) -> DeletedSchedule:
        """Removes a schedule or a trigger. The workflow and its runs stay."""
        with (
            self._acting_on(Action.DELETE_SCHEDULE, workflow, name) as act,
            registry_lock(project := self._project),
        ):
            entry = only(self._entries(workflow, name))
            self._act_on(act, [entry])
            entry.file.require()
            editor = files.editor_for(entry.file)
            editor.remove(editor.item(entry.path))
            warnings = files.save_checked(project, entry.file.file, editor.text, entry.file)
        return DeletedSchedule.model_validate(details_of(None, entry, warnings))

    def pause(self, workflow: str, name: str | None = None) -> Sequence[ScheduleDetails]:
        """Turns off a workflow's schedules and triggers, or the one named."""
        return self._turn(workflow, name, on=False)

    def resume(self, workflow: str, name: str | None = None) -> Sequence[ScheduleDetails]:
        """Turns schedules and triggers on. What fell due during the pause is not made up."""
        return self._turn(workflow, name, on=True)

    def _act_on(self, act: "Act", entries: Sequence[Entry]) -> None:
        act.entry.target = ", ".join(entry.automation.name for entry in entries)
        act.on(*map(self._subject_of, entries))

    def _check_changes(
        self, act: "Act", workflow: str, changes: ScheduleChanges, environment: str | None
    ) -> None:
        from notebook_platform.service.launch_roles import check_launch

        names = {*changes.parameters, *changes.formulas}
        check_launch(
            self._project, act, self._subject(workflow, environment), names, changes.version
        )
        if changes.compute or changes.alert:
            act.on(Subject(workflow))

    def _saved(self, file: Path, name: str) -> Entry:
        entries = entries_of(self._project, load_file(self._project, file))
        return next(one for one in entries if one.automation.name == name)

    def _begin(self, entry: Entry, warnings: Sequence[str], *, is_new: bool) -> ScheduleDetails:
        assert isinstance(entry.automation, Schedule)
        with self._status() as status:
            if is_new:
                status.forget(entry.workflow.name, entry.automation.name)
            status.begin(entry.workflow.name, entry.automation, datetime.now(UTC))
            return details_of(status, entry, warnings)

    def _turn(self, workflow: str, name: str | None, *, on: bool) -> Sequence[ScheduleDetails]:
        with self._acting_on(Action.RESUME if on else Action.PAUSE, workflow, name) as act:
            self._act_on(act, entries := self._entries(workflow, name))
            with self._status() as status:
                for entry in entries:
                    status.turn(entry.workflow.name, entry.automation, on=on)
                return [details_of(status, entry) for entry in entries]
