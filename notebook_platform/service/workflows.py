"""Lists, shows, validates, explains, publishes and imports workflows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_platform.access.roles import ANY, Action, Subject
from notebook_platform.base.errors import ErrorCode
from notebook_platform.registry import diagram, simulation
from notebook_platform.registry.findings import Diagnostic, Severity
from notebook_platform.registry.formulas import Formula
from notebook_platform.registry.functions import FUNCTIONS
from notebook_platform.registry.loader import WorkflowFile, load_registry, name_of, workflow_file
from notebook_platform.registry.models.schedules import Schedule, Trigger
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.states import TaskState
from notebook_platform.registry.values import ValueType, to_text
from notebook_platform.service.base import EMPTY, Service, ServiceModel, Undumped

if TYPE_CHECKING:
    from notebook_platform.sources.snapshots import Snapshot


class WorkflowSummary(ServiceModel):
    name: str
    file: str
    valid: bool
    errors: list[str]
    description: str | None
    tasks: int | None
    starts: list[str]


class TaskDetails(ServiceModel):
    name: str
    kind: str
    runs: str
    depends_on: list[str]
    run_if: str
    disabled: bool
    retries: int
    timeout: float | None
    inputs: list[str]
    outputs: list[str]


class ParameterPreview(ServiceModel):
    type: ValueType
    description: str | None
    formula: Any
    value: Any
    text: str | None
    used_by: list[str]


class StartCondition(ServiceModel):
    name: str
    when: str


class WorkflowDetails(ServiceModel):
    name: str
    description: str | None
    tasks: list[TaskDetails]
    parameters: dict[str, ParameterPreview]
    schedules: list[StartCondition]
    triggers: list[StartCondition]
    definition: Undumped[Workflow]


class Diagram(ServiceModel):
    mermaid: str


class Validation(ServiceModel):
    valid: bool
    diagnostics: list[Diagnostic]
    workflow_count: Undumped[int]


class TaskDecision(ServiceModel):
    state: TaskState
    error_code: ErrorCode | None
    reason: str


class Explanation(ServiceModel):
    workflow: str
    tasks: dict[str, TaskDecision]


class PublishedVersion(ServiceModel):
    workflow: str
    version: int
    published: datetime
    message: str | None
    commits: dict[str, str]
    folder: Path
    warnings: list[str] = []
    """Names each task whose packages could not be resolved when it was published."""


class ImportedJob(ServiceModel):
    name: str
    file: str
    notes: list[str]


class RefusedJob(ServiceModel):
    job: str
    reason: str


class ImportReport(ServiceModel):
    imported: list[str]
    refused: list[RefusedJob]
    notes: list[str]
    jobs: Undumped[list[ImportedJob]]
    general_notes: Undumped[list[str]]


class FormulaFunction(ServiceModel):
    name: str
    signature: str
    summary: str
    example: str
    value: str


class Workflows(Service):
    def list(self) -> Sequence[WorkflowSummary]:
        """Returns every workflow, broken ones too."""
        files = load_registry(self._project).files
        return [self._summary(file) for file in files if self._may_see(name_of(file))]

    def definition(self, name: str) -> Workflow:
        """Returns a workflow as its file defines it. A mistake in the file is an error."""
        file = workflow_file(self._project, name)
        self.actor.require(Action.VIEW, Subject(name_of(file), ANY))
        return file.require()

    def show(self, name: str) -> WorkflowDetails:
        """Returns a workflow's tasks, parameters and schedules, with formulas computed for now."""
        from notebook_platform.validation.previews import preview_parameters

        workflow = self.definition(name)
        return WorkflowDetails(
            name=workflow.name,
            description=workflow.description,
            tasks=map(_task_details, workflow.tasks),
            parameters=preview_parameters(self._project, workflow, datetime.now(UTC)),
            schedules=map(_start_condition, workflow.schedules),
            triggers=map(_start_condition, workflow.triggers),
            definition=workflow,
        )

    def diagram(self, name: str) -> Diagram:
        return Diagram(mermaid=diagram.mermaid(self.definition(name)))

    def validate(self, *, strict: bool = False, fetch: bool = False) -> Validation:
        """Returns every mistake in the registry and its code. `strict` fails on warnings.

        `fetch` also checks the code in Git, and builds the environments that are not cached.
        """
        from notebook_platform.validation.project import validate

        project = self._project
        registry = load_registry(project)
        seen = tuple(file for file in registry.files if self._may_see(name_of(file)))
        registry = replace(registry, files=seen)
        found = validate(project, registry, fetch=fetch)
        failing = (Severity.ERROR, Severity.WARNING) if strict else (Severity.ERROR,)
        valid = not any(one.severity in failing for one in found)
        return Validation(valid=valid, diagnostics=found, workflow_count=len(registry.files))

    def explain(self, name: str, assume: Mapping[str, str] = EMPTY) -> Explanation:
        """Returns how each task would end and why, taking each that runs as a success."""
        workflow = self.definition(name)
        return Explanation(workflow=workflow.name, tasks=simulation.explain(workflow, assume))

    def publish(
        self,
        name: str,
        message: str | None = None,
        *,
        on_notice: Callable[[str], None] = lambda message: None,
    ) -> PublishedVersion:
        """Makes a numbered snapshot of a workflow's file, code and packages, for runs to pin."""
        from notebook_platform.service.version_packages import record_packages
        from notebook_platform.sources.publisher import publish

        with self._acting_on(Action.PUBLISH, name) as act:
            name = self.definition(name).name
            act.on(Subject(name))
            snapshot = publish(self._project, name, message)
            act.entry.target = f"version {snapshot.number}"
        warnings = list(record_packages(self._project, name, snapshot, on_notice))
        return _published(name, snapshot).model_copy(update={"warnings": warnings})

    def versions(self, name: str) -> Sequence[PublishedVersion]:
        """Returns a workflow's published snapshots, oldest first."""
        from notebook_platform.sources.snapshots import list_snapshots

        name = self.definition(name).name
        return [_published(name, one) for one in list_snapshots(self._project, name)]

    def import_databricks(
        self,
        path: str | Path,
        *,
        target: str | None = None,
        variables: Mapping[str, str] = EMPTY,
        force: bool = False,
    ) -> ImportReport:
        """Writes a workflow for each job in a bundle, a job's YAML or a Jobs API export."""
        from notebook_platform.importers.databricks.importer import import_jobs

        path = self.working_folder / path
        with self._acting(Action.IMPORT, str(path)) as act:
            act.on()
            done = import_jobs(
                self._project, path, target=target, variables=variables, overwrite=force
            )
            act.on(*(Subject(job.name) for job in done.imported))
        jobs = [
            ImportedJob(name=job.name, file=job.file, notes=map(str, job.notes))
            for job in done.imported
        ]
        notes = [str(note) for note in done.notes]
        return ImportReport(
            imported=[job.name for job in jobs],
            refused=[RefusedJob(job=job, reason=reason) for job, reason in done.refused],
            notes=notes + [f"{job.name}: {note}" for job in jobs for note in job.notes],
            jobs=jobs,
            general_notes=notes,
        )

    @staticmethod
    def functions() -> Sequence[FormulaFunction]:
        """Returns the functions that formulas can use, each with an example and its value now."""
        now = datetime.now(UTC).replace(microsecond=0)
        return [
            FormulaFunction(
                name=function.name,
                signature=function.signature,
                summary=function.summary,
                example=function.example,
                value=to_text(Formula("example", function.example).compute({}, now)),
            )
            for function in FUNCTIONS.values()
        ]

    def _may_see(self, name: str) -> bool:
        return self.actor.may(Action.VIEW, Subject(name, ANY))

    def _summary(self, file: WorkflowFile) -> WorkflowSummary:
        workflow = None if file.errors else file.require()
        starts: Sequence[Any] = [*workflow.schedules, *workflow.triggers] if workflow else []
        return WorkflowSummary(
            name=name_of(file),
            file=str(file.file.relative_to(self.root)),
            valid=workflow is not None,
            errors=map(str, file.errors),
            description=workflow and workflow.description,
            tasks=workflow and len(workflow.tasks),
            starts=[start.in_words() for start in starts],
        )


def _task_details(task: Task) -> TaskDetails:
    return TaskDetails(
        name=task.name,
        kind=task.spec.key,
        runs=str(task.spec),
        depends_on=task.upstreams,
        run_if=str(task.run_if),
        disabled=task.disabled,
        retries=task.retries,
        timeout=task.timeout,
        inputs=task.input_names,
        outputs=[output.name for output in task.outputs],
    )


def _start_condition(start: Schedule | Trigger) -> StartCondition:
    return StartCondition(name=start.name, when=start.in_words())


def _published(workflow: str, snapshot: "Snapshot") -> PublishedVersion:
    facts = snapshot.manifest().model_dump(exclude={"format"})
    return PublishedVersion(
        workflow=workflow, version=snapshot.number, folder=snapshot.files, **facts
    )
