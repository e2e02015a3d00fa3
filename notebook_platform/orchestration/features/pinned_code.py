"""Pins a run's code when it starts, and gives each task its file."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from notebook_platform.base.errors import NbpError, TaskError
from notebook_platform.execution.attempt import Attempt
from notebook_platform.notebooks.formats.cells import language_of
from notebook_platform.notebooks.formats.reader import read_plain
from notebook_platform.orchestration.context.run_as import account_of
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.context.run_version import own_version
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import compute, published_workflow
from notebook_platform.orchestration.features.observer import RunObserver
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.results import RunResult
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.names import safe_name, step_key
from notebook_platform.registry.project import Project
from notebook_platform.runtime import pinned_imports
from notebook_platform.sources.git_cache import current_commit
from notebook_platform.sources.git_fetch import Fetch
from notebook_platform.sources.large_files import refuse_named_pointers, unfetched_files
from notebook_platform.sources.python_project import code_tree
from notebook_platform.sources.repositories import local_key
from notebook_platform.sources.run_code import RunCode, journals_folder
from notebook_platform.sources.source import Source, mirrored
from notebook_platform.validation.launch import check_launch_names
from notebook_platform.validation.whole_code import whole_code

_WRITES_FILES = re.compile(r"(?is)\bcopy\b.*\bto\b|\bexport\s+database\b")


class CodePinner(RunObserver):
    def __init__(self, run_context: RunContext) -> None:
        super().__init__(run_context)
        self._fetches: list[Fetch] = []
        self._pointers: list[Path] = []
        self._looked_at: set[str] = set()
        self._has_known_parameters = False

    @cached_property
    def _code(self) -> RunCode:
        return run_code_of(self.run_context)

    def run_started(self) -> None:
        code = self._code
        # A repair inherits the tags of the earlier run, which may no longer be true.
        facts = {
            name: ""
            for name in self.run_context.tags
            if name.startswith((tags.COMMIT, tags.RUN_AS))
        }
        facts |= {tags.RUN_AS: code.run_as.name} if code.run_as else {}
        facts |= {tags.VERSION: code.version} if code.version else _git_folder_commits(code)
        if facts and not code.is_pinned:
            self.run_context.instance.add_run_tags(self.run_context.run_id, facts)
        if version := own_version(self.run_context):
            commits = published_workflow.check(self.run_context, version)
            found = {tags.COMMIT + key: commit for key, commit in commits.items()}
            if found and not code.is_pinned:
                self.run_context.instance.add_run_tags(self.run_context.run_id, found)
        self._fetches = code.pin()
        root = code.project.root
        clones = {Source(root, path).git_folder for path, _ in code.own_files}
        self._pointers = [one for at in {root, *clones} if at for one in unfetched_files(at)]

    def hold_task(self, task: Task) -> str | None:
        run_as = self._code.run_as
        if run_as and (resource := compute.resource_name(self.run_context, task)):
            run_as.check_compute(resource)
        # Every task waits, so that not even a commit that a task pushes can reach this run.
        self.tick()
        if self._fetches:
            return f"Fetching {self._fetches[0].label}"
        self._check_parameter_names()
        if (self._pointers or task.spec.query) and task.name not in self._looked_at:
            text = self._text_of(task)
            if not (task.spec.code and task.spec.code.git):
                refuse_named_pointers(self._pointers, text)
            if task.spec.query and _WRITES_FILES.search(text):
                self._code.writes.new_journal(_task_id(self.run_context, task)).programs_began()
            self._looked_at.add(task.name)
        return None

    def _check_parameter_names(self) -> None:
        """Refuses a parameter that neither a version's workflow nor its notebooks take."""
        run, code = self.run_context, self._code
        if code.version and not self._has_known_parameters and tags.CALLER not in run.tags:
            given = {name for name, one in run.parameters.items() if not one.is_offered}
            given -= {*tags.gathered(run.tags, tags.FORMULAS)}
            try:
                check_launch_names(Project(code.own_root), run.workflow, given)
            except TaskError as error:
                raise TaskError(error.code, f"In version {code.version}, {error.message}") from None
            self._has_known_parameters = True

    def _text_of(self, task: Task) -> str:
        """Returns a task's code and settings. The task itself reports code that cannot be read."""
        code, source = task.spec.code, None
        with suppress(NbpError):
            source = self._code.source(code, task.spec.code_format) if code else None
        texts = [text for _, text in task.texts()]
        texts += [argument.text for argument in self.run_context.parameters.values()]
        return "\n".join([*texts, *(block.source for block in whole_code(task, source).blocks)])

    def attempt_ended(self, task: Task) -> None:
        self._looked_at.discard(task.name)
        if changed := self._code.settle_writes(_task_id(self.run_context, task)):
            self.run_context.instance.report_engine_event(
                f"{', '.join(changed)} changed while {task.name} ran another program, and so "
                "counts as generated. Later tasks run the new text.",
                run_id=self.run_context.run_id,
                job_name=self.run_context.workflow.name,
            )

    def tick(self) -> None:
        if self._fetches:
            self._fetches = [fetch for fetch in self._fetches if not fetch.is_over()]
            if not self._fetches:
                _record_commits(self.run_context, self._code)

    def run_ended(self, result: RunResult) -> None:
        for fetch in self._fetches:
            fetch.stop("The run ended first.")
        self._fetches = []
        RunCode(
            self.run_context.project, self.run_context.workflow, _folder(self.run_context)
        ).discard()


def source_of(context: TaskContext) -> Source:
    """Returns the task's file as the run pinned it. It raises `TaskError` if it is missing."""
    run_code, code = run_code_of(context.run), context.task.spec.code
    assert code is not None
    # A retry is worth nothing if it only reads the first fetch's failure again.
    if run_code.needs_fetch(code, after_failure=context.attempt > 1):
        run_code.fetch_again(code, context.cancel)
        _record_commits(context.run, run_code)
    return run_code.source(code, context.task.spec.code_format)


def sources_of(run: RunContext) -> Callable[[Task], Source | None]:
    """Returns what finds the file of any task as the run pinned it, and fetches nothing."""
    code = run_code_of(run)
    return lambda task: (
        code.source(task.spec.code, task.spec.code_format) if task.spec.code else None
    )


def prepare(context: TaskContext, attempt: Attempt) -> None:
    """Applies the account's limits, and has the kernel import the pinned modules."""
    run_code, source, code = run_code_of(context.run), attempt.source, context.task.spec.code
    connection = code.git if code else None
    task = _task_id(context.run, context.task)

    def note_other_language(path: Path) -> None:
        # Only Python tells what it writes.
        with suppress(NbpError):
            is_python = path.suffix == ".py"
            if not is_python and language_of(read_plain(source.as_pinned(path), "")) != "python":
                run_code.writes.new_journal(task).programs_began()

    def may_run(path: Path) -> None:
        run_code.check_allowed(Source(source.root, path), connection)
        note_other_language(path)

    attempt.may_run = may_run
    if context.task.spec.code_format == "notebook":
        note_other_language(source.path)
    if run_code.run_as and (scopes := run_code.run_as.account.secret_scopes) is not None:
        attempt.secret_scopes = frozenset(scopes)
    if run_code.run_as and (connections := run_code.run_as.account.connections) is not None:
        attempt.connections = frozenset(connections)
    if run_code.version is None and code and not attempt.sql and source.has_changed:
        attempt.on_notice(
            f"{source.label} has changed since the run began, which keeps the old one."
        )
    tree = code_tree(source.root) if source.pinned else source.root
    attempt.extensions[pinned_imports.__name__] = {
        "root": str(source.root),
        "mirror": str(source.pinned or ""),
        "tree": str(tree),
        "tree_mirror": str(mirrored(source.root, source.pinned, tree) if source.pinned else ""),
        "version": run_code.version or "",
        "writes": str(run_code.writes.folder),
        "task": task,
    }


def _task_id(run: RunContext, task: Task) -> str:
    return f"{run.run_id}-{step_key(run.workflow.name, task.name)}"


def _folder(run: RunContext) -> Path:
    return run.folder / "code" / safe_name(run.workflow.name)


def run_code_of(run_context: RunContext) -> RunCode:
    pinned = own_version(run_context)
    version, commits = (pinned.name, pinned.commits) if pinned else (None, {})
    caller_id = run_context.tags.get(tags.CALLER)
    caller = run_context.instance.get_run_by_id(caller_id) if caller_id else None
    run_as = account_of(run_context)
    project, folder, journals = run_context.project, _folder(run_context), None
    while caller:
        # Code that a called workflow generates is for its callers' later tasks too.
        journals = journals_folder(project.run_folder(caller.run_id) / "code" / caller.job_name)
        caller_id = caller.tags.get(tags.CALLER)
        caller = run_context.instance.get_run_by_id(caller_id) if caller_id else None
    return RunCode(project, run_context.workflow, folder, run_as, version, commits, journals)


def _record_commits(run: RunContext, code: RunCode) -> None:
    ready = [origin for origin in code.origins.values() if origin.checkout.is_ready]
    if commits := {tags.COMMIT + one.key: one.checkout.commit() or "" for one in ready}:
        run.instance.add_run_tags(run.run_id, commits)


def _git_folder_commits(code: RunCode) -> dict[str, str]:
    project = code.project
    folders = {Source(project.root, path).git_folder for path, _ in code.own_files}
    return {
        tags.COMMIT + local_key(project, folder): current_commit(folder) or ""
        for folder in folders
        if folder
    }
