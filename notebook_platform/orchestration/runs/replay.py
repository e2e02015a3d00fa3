"""Finds the outputs that build on their earlier windows, and takes them back for a replay."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from notebook_platform.base.errors import NbpError
from notebook_platform.orchestration.context.run_config import run_config
from notebook_platform.orchestration.runs.start import require_parameters
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.commit_rules import OutputState
from notebook_platform.outputs.manifest import Version
from notebook_platform.outputs.own_output import is_before, last_window, state_before
from notebook_platform.registry import windows
from notebook_platform.registry.environment_parameters import values_in
from notebook_platform.registry.loader import load_workflow, workflow_file
from notebook_platform.registry.models.outputs import Mode
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.windows import Span
from notebook_platform.validation.project import check_deeply
from notebook_platform.validation.table_names import Use, use_of
from notebook_platform.validation.whole_code import local_code


class WindowOrder:
    """What makes a workflow's windows depend on those before, in it and in its children."""

    def __init__(self, catalog: Catalog, workflow: Workflow) -> None:
        self._catalog, self._workflow = catalog, workflow
        project = catalog.environment.project
        family = [one for one in _with_children(project, workflow) if one.window]
        tasks = [(one, task) for one in family for task in one.tasks if not task.disabled]
        self._self_read: dict[str, OutputState | None] = {}
        for owner, task in tasks:
            listed = set(map(owner.output_key, task.input_names))
            for output in task.outputs:
                state = catalog.current(output.name)
                if (
                    output.key in listed
                    or (state and any(write.reads_itself for write in state.writes))
                    or use_of(output, local_code(project, task), project) is Use.TABLE
                ):
                    self._self_read[output.name] = state
        written = {output.key for _, task in tasks for output in task.outputs}
        self.is_needed = bool(self._self_read) or any(
            one.windows == "through" and owner.output_key(one.name) in written
            for owner, task in tasks
            for one in task.inputs
        )
        """Whether each window must succeed before the next one starts."""

    def is_taken_back(self, window: Span) -> bool:
        """Returns whether an output that builds on itself now ends before the window."""
        states = filter(None, self._self_read.values())
        return any(all(is_before(write, window) for write in state.writes) for state in states)

    def plan_replay(self, first: Span, last: Span) -> dict[str, tuple[int, int]]:
        """Returns the current version of each output to take back, and the one to start from.

        It raises `NbpError` if running the windows would not bring back all that goes.
        """
        if not self._self_read:
            raise NbpError(
                f'No task of "{self._workflow.name}" is known to read its own output, so leave out '
                "--replay. If one does, list that output under its inputs:."
            )
        states = {name: state for name, state in self._self_read.items() if state}
        held = last_window(write for state in states.values() for write in state.writes)
        if held and last.is_before(end := windows.covering(self._workflow, held, held)[1]):
            raise NbpError(
                f"A replay that ends at {last.key} would lose later windows. Use --to {end.key}."
            )
        return {
            name: (state.version.number, self._start_of(name, state, first))
            for name, state in states.items()
            if not all(is_before(write, first) for write in state.writes)
        }

    def take_back(self, plan: dict[str, tuple[int, int]], first: Span) -> Iterator[Version]:
        for name, (_, number) in plan.items():
            yield self._catalog.roll_back(name, number, partial(is_before, window=first))

    def _start_of(self, name: str, state: OutputState, first: Span) -> int:
        """Returns the version whose writes before the first window are the replay's start."""
        going = [write for write in state.writes if not is_before(write, first)]
        if state.version.workflow == self._workflow.name and any(one.call_key for one in going):
            raise NbpError(
                f'"{name}" holds the rows of several calls from another workflow, which this '
                "replay would not make again. Replay that workflow."
            )
        for span in filter(None, (write.window for write in going)):
            if (start := windows.covering(self._workflow, span, span)[0]).is_before(first):
                raise NbpError(
                    f"A replay from {first.key} would lose a part of the {span.every} "
                    f'{span.key} of "{name}". Use --from {start.key}.'
                )
        if going[-1].mode is not Mode.REPLACE:
            return state.version.number
        try:
            return state_before(self._catalog, state, first).version.number
        except NbpError:
            if first != windows.first_window(self._workflow):
                raise
            # The first window needs no earlier version.
            return state.version.number


def check_start(
    project: Project,
    workflow: Workflow,
    parameters: Mapping[str, str],
    environment: str | None = None,
) -> None:
    """Raises for what would fail a replay's first run, so that nothing is taken back in vain."""
    require_parameters(workflow, {**values_in(project.platform, environment), **parameters})
    run_config(workflow, parameters)
    for member in _with_children(project, workflow):
        check_deeply(project, workflow_file(project, member.name)).require()


def _with_children(project: Project, workflow: Workflow) -> list[Workflow]:
    family = [workflow]
    for member in family:
        for name in sorted(member.called_workflows - {one.name for one in family}):
            # A workflow that cannot be loaded fails the task that runs it.
            with suppress(NbpError):
                family.append(load_workflow(project, name))
    return family
