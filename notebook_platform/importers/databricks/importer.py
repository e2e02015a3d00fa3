"""Imports Databricks jobs into a project, without starting a run or using the network."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from notebook_platform.importers.connections import Connections
from notebook_platform.importers.databricks.catalog_settings import with_catalog_settings
from notebook_platform.importers.databricks.code_paths import Locator
from notebook_platform.importers.databricks.export import Export, ExportReader, Job
from notebook_platform.importers.databricks.fields import Fields
from notebook_platform.importers.databricks.jobs import JOB_ID_TAG, summary, translate_job
from notebook_platform.importers.databricks.needs import note_files, survey_job
from notebook_platform.importers.databricks.packages import entry_file
from notebook_platform.importers.databricks.portability import incompatibilities
from notebook_platform.importers.databricks.survey.findings import Findings
from notebook_platform.importers.databricks.translation import ImportContext, Translation
from notebook_platform.importers.databricks.volumes import make_volumes
from notebook_platform.importers.drafts import WorkflowDraft, load_draft, new_file
from notebook_platform.importers.report import Imported, Kind, Refusal, Report
from notebook_platform.registry.checks import control, schedules
from notebook_platform.registry.editor import save
from notebook_platform.registry.findings import Severity
from notebook_platform.registry.loader import load_registry, name_of
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.task_types.wheel import WheelSpec


def import_jobs(
    project: Project,
    path: Path,
    *,
    target: str | None = None,
    variables: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Report:
    """Imports the jobs at a path. Raises `NbpError`, and writes nothing, if it is unusable."""
    report = Report()
    export = ExportReader(project.root, target, variables or {}, report).read(path.resolve())
    return _Import(project, export, report, overwrite).run()


class _Import:
    def __init__(self, project: Project, export: Export, report: Report, overwrite: bool) -> None:
        self.project, self.export, self.report, self.overwrite = project, export, report, overwrite
        project.platform_file.require()
        files = [file for file in load_registry(project).files if file.file not in export.files]
        self.file_of = {name_of(file): file.file for file in files}
        self.existing = {name_of(file): file.partial for file in files if file.partial}
        self.jobs = _with_distinct_names(export.jobs)
        self.connections = Connections(project)
        self.context = ImportContext(
            project,
            Locator(project.root, self.jobs),
            self.connections,
            _workflow_names(self.existing.values(), self.jobs),
            export.packages,
        )
        self.drafts: dict[str, WorkflowDraft] = {}
        self.workflows: dict[str, Workflow] = {}
        self.findings: dict[str, list[Findings]] = {}
        self.initial_catalogs: dict[str, set[str]] = {}

    def run(self) -> Report:
        for job in self.jobs:
            try:
                self._draft(job)
            except Refusal as refusal:
                self.report.refused.append((job.name, str(refusal)))
        self._refuse_broken_calls()
        self._drop_broken_triggers()
        findings = self._findings()
        for draft in list(self.drafts.values()):
            draft.notes.add(Kind.CARRIED, summary(draft.data))
            note_files(self.context.locator, self.findings[draft.name], findings, draft.notes)
            _note_paused_and_disabled(draft)
            try:
                self._choose_file(draft)
            except Refusal as refusal:
                self.report.refused.append((draft.name, str(refusal)))
                del self.drafts[draft.name], self.workflows[draft.name]
        self._refuse_broken_calls()
        self._write()
        return self.report

    def _draft(self, job: Job) -> None:
        translation = Translation(job, Fields(job.settings), self.context)
        title = f'Imported from the Databricks job "{job.name}".'
        draft = WorkflowDraft(title, translate_job(translation), translation.notes)
        loaded = load_draft(draft, self.connections)
        workflow = loaded.require()
        for warning in loaded.diagnostics:
            if warning.severity is Severity.WARNING:
                draft.notes.add(Kind.TO_DO, f"{warning.message} {warning.hint}")
        self._note_incompatibilities(draft, workflow, translation.context.locator)
        self.findings[job.name] = survey_job(translation, workflow, draft.data["tasks"])
        self.initial_catalogs[job.name] = translation.initial_catalogs
        self.drafts[job.name], self.workflows[job.name] = draft, workflow

    def _findings(self) -> list[Findings]:
        return [findings for name in self.drafts for findings in self.findings[name]]

    def _drop_broken_triggers(self) -> None:
        found = schedules.check_across_workflows(self.existing | self.workflows, self.project)
        for name, finding in list(found):
            if name in self.drafts and finding.severity is Severity.ERROR:
                self.drafts[name].data.pop("triggers", None)
                self.drafts[name].notes.add(Kind.LEFT_OUT, f"The triggers: {finding.message}")

    def _note_incompatibilities(
        self, draft: WorkflowDraft, workflow: Workflow, locator: Locator
    ) -> None:
        for task in workflow.tasks:
            code = task.spec.code
            if code and code.git:
                text = "The code is in Git, so it was not checked for what needs Databricks."
                draft.notes.add(Kind.TO_DO, text)
                continue
            file = code and self.project.resolve(code.path)
            if wheel := WheelSpec.of(task):
                file = entry_file(locator, wheel)
            if file and file.is_file():
                is_notebook = task.spec.code_format == "notebook"
                for text in incompatibilities(self.project.root, file, is_notebook=is_notebook):
                    draft.notes.add(Kind.WILL_NOT_RUN, text, task.name)

    def _choose_file(self, draft: WorkflowDraft) -> None:
        taken = [*self.file_of.values()]
        taken += (
            file for file in self.export.files if file.parent == self.project.workflows_folder
        )
        file = self.file_of.get(draft.name) or new_file(self.project, draft.name, taken)
        occupied = file.exists() or file.is_symlink()
        if occupied and not self.overwrite and not _has_text(file, draft.text):
            label = file.relative_to(self.project.root)
            raise Refusal(f"{label} already exists, and differs. To replace it, give --force.")
        self.file_of[draft.name] = file

    def _refuse_broken_calls(self) -> None:
        """Refuses the jobs whose calls are invalid, and then those that call a refused job."""
        reasons = {"": ""}
        while reasons:
            together = self.existing | self.workflows
            reasons = {
                name: str(finding)
                for name, finding in control.check_across_workflows(together, self.project)
                if name in self.drafts and finding.severity is Severity.ERROR
            }
            for name, reason in reasons.items():
                lost = sorted(self.workflows.pop(name).called_workflows - together.keys())
                if lost:
                    reason = f"It runs the job {', '.join(lost)}, which could not be imported."
                self.report.refused.append((name, reason))
                del self.drafts[name]

    def _platform_text(self, text: str) -> str:
        codes = (task.spec.code for workflow in self.workflows.values() for task in workflow.tasks)
        used = {code.git for code in codes if code}
        if urls := {name: url for name, url in self.connections.new.items() if name in used}:
            text = self.connections.platform_text(urls)
            note = f"Added the Git connection {', '.join(urls)} to platform.yaml."
            self.report.notes.add(Kind.CHANGED, note)
        return with_catalog_settings(
            text,
            self.project.platform,
            self._findings(),
            self.export.schemas,
            self.report.notes,
            stated_catalogs={one for name in self.drafts for one in self.initial_catalogs[name]},
            is_new_project=not self.existing and not any(self.project.root.glob(".nbp/runs/*")),
        )

    def _write(self) -> None:
        document = self.project.platform_file.document
        before = document.text if document else ""
        if self.drafts and (after := self._platform_text(before)) != before:
            save(self.project.platform_file.file, after)
        if self.drafts:
            make_volumes(self.project, self.export.volumes, self._findings(), self.report.notes)
        for name, draft in self.drafts.items():
            save(self.file_of[name], draft.text)
            label = self.file_of[name].relative_to(self.project.root).as_posix()
            self.report.imported.append(Imported(name, label, draft.notes))


def _has_text(file: Path, text: str) -> bool:
    try:
        return file.read_text("utf-8") == text
    except (OSError, UnicodeError):
        return False


def _with_distinct_names(jobs: list[Job]) -> list[Job]:
    """Returns the jobs with a suffix on each shared name, which a workspace allows."""
    counts = Counter(job.name for job in jobs)
    return [
        replace(job, name=f"{job.name}_{job.job_id or position}") if counts[job.name] > 1 else job
        for position, job in enumerate(jobs, 1)
    ]


def _workflow_names(existing: Iterable[Workflow], jobs: list[Job]) -> dict[str, str]:
    names = {}
    for workflow in existing:
        names[workflow.name] = names[workflow.tags.get(JOB_ID_TAG, workflow.name)] = workflow.name
    for job in jobs:
        title = job.settings.get("name") if isinstance(job.settings, dict) else None
        names |= {known: job.name for known in (title, job.job_id) if isinstance(known, str)}
    return names | {job.name: job.name for job in jobs}


def _note_paused_and_disabled(draft: WorkflowDraft) -> None:
    for kind in ("schedule", "trigger"):
        for item in draft.data.get(f"{kind}s", ()):
            command = shlex.join(["nbp", "schedule", "resume", draft.name, item["name"]])
            text = (
                f"The {kind} is paused. To turn it on, run `{command}` and keep `nbp dev` running."
            )
            draft.notes.add(Kind.TO_DO, text)
    holders = (draft.data, *draft.data["tasks"])
    recipients = [to for one in holders for alert in one.get("alerts", ()) for to in alert["to"]]
    if needed := dict.fromkeys("email" if "@" in to else to for to in recipients):
        draft.notes.add(
            Kind.TO_DO,
            f"The alerts are off. To turn them on, add {', '.join(needed)} under destinations: in "
            "platform.yaml, and remove their `disabled: true`.",
        )
