"""Starts, repairs, backfills, cancels and reads runs."""

import datetime
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec, cast

from pydantic import PlainSerializer

from notebook_platform.base.errors import NbpError
from notebook_platform.execution.processes.warm_kernels import warm_kernels, warm_up
from notebook_platform.orchestration.runs.worker_process import WorkerProcess
from notebook_platform.orchestration.state.provenance import AttemptRecord as AttemptRecord
from notebook_platform.orchestration.state.provenance import PythonEnvironment
from notebook_platform.orchestration.state.results import RunResult as RunResult
from notebook_platform.orchestration.state.results import TaskResult as TaskResult
from notebook_platform.registry.loader import load_workflow, workflow_file
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.states import RunState
from notebook_platform.registry.values import to_text
from notebook_platform.registry.windows import window_key, windows_from_to
from notebook_platform.service.base import (
    EMPTY,
    Service,
    ServiceModel,
    T,
    Undumped,
    as_parameters,
    as_texts,
    require_positive,
)
from notebook_platform.service.debug import DebugNotebook, write_debug_notebook
from notebook_platform.service.logs import AttemptLog, PrintedText, followed, logs_of
from notebook_platform.service.run_models import SHORT_ID as SHORT_ID
from notebook_platform.service.run_models import Run as Run
from notebook_platform.service.run_models import RunTask as RunTask

if TYPE_CHECKING:
    import dagster as dg

    from notebook_platform.service.diff.models import RunDiff

P = ParamSpec("P")


class RunSummary(Run):
    tasks: Undumped[dict[str, RunTask]] = {}
    pythons: Undumped[dict[str, PythonEnvironment]] = {}


class BackfillResult(ServiceModel):
    workflow: str
    state: RunState | None
    """A dry run has no state."""
    windows: list[str]
    runs: list[Run]
    taken_back: dict[str, int] = {}
    """For each output that a replay takes back, the version that it had before."""
    errors: Undumped[dict[str, str]]
    """Says, by window, why a worker process gave no run."""


class ReportFile(ServiceModel):
    run_id: str
    file: Annotated[Path, PlainSerializer(lambda file: file.absolute())]


class Foreground:
    """Makes the calling process the run's worker, for a program that does nothing else.

    The worker forks, takes over SIGINT and SIGTERM, and may write to standard error.
    """

    def execute(self, start: Callable[[], RunResult]) -> RunResult:
        """Executes one run. Override it to show progress."""
        return start()

    def window_ended(self, window: str, outcome: Run | str) -> None:
        """Receives a backfill's run that had a process of its own, or the reason for none."""


_NEW_PROCESS = Foreground()


def _in_worker(method: Callable[P, T]) -> Callable[P, T]:
    """Runs a method with warm kernels: here if it is given `foreground`, else in a new process."""

    @wraps(method)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if options.get("foreground") is None:
            options["foreground"] = Foreground()
            return WorkerProcess[T](partial(call, *arguments, **options)).result()
        if threading.current_thread() is not threading.main_thread():
            raise NbpError("A foreground run needs the main thread. Leave out `foreground`.")
        # The fork server warms up while the method imports Dagster.
        with warm_kernels():
            warm_up(cast(Service, arguments[0])._project.cache)
            return method(*arguments, **options)

    return call


def _require_ingestion(workflow: Workflow, names: Collection[str]) -> None:
    chosen = (task for task in workflow.tasks if not names or task.name in names)
    if not any(task.spec.is_incremental(output) for task in chosen for output in task.outputs):
        raise NbpError(
            f'No task of this run of "{workflow.name}" ingests only what is new, so there is '
            "nothing to start afresh. Name the workflow that has the task."
        )


class Runs(Service):
    """A run is named by its id, or by a unique prefix of it.

    `start`, `repair` and `backfill` return when their runs have ended. Without `foreground` they
    work in a new process, so any thread may call them; an exception in the caller cancels the run.
    """

    @_in_worker
    def start(
        self,
        target: str | Path,
        parameters: Mapping[str, Any] = EMPTY,
        *,
        tasks: Collection[str] = (),
        date: str | datetime.date | None = None,
        environment: str | None = None,
        compute: Mapping[str, Any] = EMPTY,
        version: str | int | None = None,
        scratch: bool = False,
        afresh: bool = False,
        foreground: Foreground = _NEW_PROCESS,
    ) -> Run:
        """Runs a workflow, or the notebook or script at a path.

        A `scratch` run reads the real data, and publishes, triggers and alerts nothing. With
        `afresh`, ingestions forget their cursors and the files that they took.
        """
        from notebook_platform.service.compute import compute_config
        from notebook_platform.service.targets import open_target

        target, parameters = str(target), as_parameters(parameters)
        tasks = [tasks] if isinstance(tasks, str) else tasks
        texts = as_texts(parameters)
        pinned = None if version is None else str(version)
        with open_target(
            self._project, self.working_folder, target, texts, tasks, pinned
        ) as chosen:
            project, workflow = chosen.project, chosen.workflow
            window = window_key(workflow, to_text(date)) if date else None
            if afresh:
                _require_ingestion(workflow, tasks)
            if compute:
                compute = compute_config(project, workflow, compute, self.working_folder)
            from notebook_platform.orchestration.runs.start import start_run
            from notebook_platform.orchestration.state import tags

            run_tags = {tags.PARTITION: window, tags.ALONE: chosen.notebook, tags.VERSION: pinned}
            run_tags[tags.AFRESH] = "true" if afresh else None
            with self._instance() as instance:
                start = partial(
                    start_run,
                    *(project, instance, workflow),
                    parameters=parameters,
                    environment=environment,
                    compute=compute,
                    tags={key: value for key, value in run_tags.items() if value},
                    tasks=tasks,
                    scratch=scratch,
                )
                return self._with_records(instance, foreground.execute(start))

    @_in_worker
    def repair(
        self,
        run: str,
        parameters: Mapping[str, Any] = EMPTY,
        *,
        current_packages: bool = False,
        foreground: Foreground = _NEW_PROCESS,
    ) -> Run:
        """Reruns what failed or never ran, and decides all downstream of it afresh.

        Requirements get the versions that the run had, or with `current_packages` a new run's.
        """
        from notebook_platform.orchestration.runs.lookup import find_run
        from notebook_platform.orchestration.runs.start import repaired_workflow, start_repair
        from notebook_platform.orchestration.state.tags import CURRENT_PACKAGES
        from notebook_platform.service.targets import check_parameters

        project, parameters = self._project, as_parameters(parameters)
        with self._instance() as instance:
            run_id = find_run(project, instance, run)
            check_parameters(*repaired_workflow(project, instance, run_id), as_texts(parameters))
            tags = {CURRENT_PACKAGES: "true"} if current_packages else {}
            start = partial(
                start_repair, project, instance, run_id, parameters=parameters, tags=tags
            )
            return self._with_records(instance, foreground.execute(start))

    @_in_worker
    def backfill(
        self,
        name: str,
        first: str | datetime.date,
        last: str | datetime.date,
        parameters: Mapping[str, Any] = EMPTY,
        *,
        environment: str | None = None,
        missing: bool = False,
        replay: bool = False,
        dry_run: bool = False,
        foreground: Foreground = _NEW_PROCESS,
    ) -> BackfillResult:
        """Runs a workflow for each window in a range. `missing` skips those that succeeded.

        `replay` first takes the outputs that build on themselves back to before the range.
        """
        from notebook_platform.outputs.catalog import Catalog
        from notebook_platform.outputs.environments import find_environment
        from notebook_platform.service.targets import check_parameters

        project, parameters = self._project, as_parameters(parameters)
        workflow = load_workflow(project, name)
        if replay and missing:
            raise NbpError("A replay runs every window of its range, so leave out --missing.")
        spans = windows_from_to(workflow, to_text(first), to_text(last))
        active = find_environment(project, environment)
        check_parameters(project, workflow, as_texts(parameters))
        from notebook_platform.orchestration.io_manager import report_rollback
        from notebook_platform.orchestration.runs.backfills import Backfill
        from notebook_platform.orchestration.runs.replay import WindowOrder, check_start

        catalog = Catalog(active)
        order = WindowOrder(catalog, workflow)
        plan = order.plan_replay(spans[0], spans[-1]) if replay else {}
        if plan:
            check_start(project, workflow, parameters, active.name)
        results: dict[str, RunResult] = {}
        errors = {}
        with self._instance() as instance:
            backfill = Backfill(instance, active, workflow, parameters)
            keys = [
                span.key
                for span in spans
                if not missing or order.is_taken_back(span) or not backfill.has_succeeded(span.key)
            ]
            for version in () if dry_run else order.take_back(plan, spans[0]):
                report_rollback(instance, catalog, version)
            at_once = 1 if order.is_needed else min(workflow.max_concurrent_runs, len(keys))
            if not dry_run and at_once > 1:
                start = partial(self.start, workflow.name, parameters, environment=active.name)
                start = partial(start, foreground=Foreground())
                for key, outcome in backfill.run_side_by_side(keys, start):
                    foreground.window_ended(key, outcome)
                    if isinstance(outcome, str):
                        errors[key] = outcome
                    else:
                        results[key] = outcome
            elif not dry_run:
                results.update(
                    backfill.run_in_turn(keys, foreground.execute, stops_at_failure=order.is_needed)
                )
            runs = [self._with_records(instance, results[key]) for key in keys if key in results]
        is_done = sum(run.state is RunState.SUCCESS for run in runs) == len(keys)
        state = None if dry_run else RunState.SUCCESS if is_done else RunState.FAILED
        return BackfillResult(
            workflow=workflow.name,
            state=state,
            windows=keys,
            runs=runs,
            errors=errors,
            taken_back={name: had for name, (had, _) in plan.items()},
        )

    def list(self, workflow: str | None = None, *, limit: int = 20) -> Sequence[RunSummary]:
        """Returns the latest runs, newest first."""
        from notebook_platform.orchestration.runs.lookup import recent_runs

        require_positive(limit=limit)
        with self._instance() as instance:
            results = recent_runs(self._project, instance, workflow, limit)
        if workflow and not results:
            # A mistyped name is an error, but a deleted workflow's history is not.
            workflow_file(self._project, workflow)
        return [RunSummary.model_validate(result) for result in results]

    def show(self, run: str) -> Run:
        with self._instance() as instance:
            return self._shown(instance, run)

    def diff(self, before: str, after: str | None = None) -> "RunDiff":
        """Compares two runs. One run alone is compared with the last success before it."""
        from notebook_platform.orchestration.runs.lookup import last_success_before
        from notebook_platform.service.diff.comparison import Comparison

        project = self._project
        with self._instance() as instance:
            show = partial(self._shown, instance)
            runs = [show(run) for run in (before, after) if run is not None]
            if after is None:
                runs.insert(0, show(last_success_before(project, instance, runs[0].run_id)))
            return Comparison(project, instance, show).of_runs(*runs)

    def _shown(self, instance: "dg.DagsterInstance", run: str) -> Run:
        from notebook_platform.orchestration.runs.lookup import find_result
        from notebook_platform.orchestration.state.history import relocated
        from notebook_platform.orchestration.state.identity import former_roots

        result = find_result(self._project, instance, run)
        former, root = former_roots(self._project), str(self.root)
        for name, task in result.tasks.items():
            result.tasks[name] = relocated(task, former, root)
        return self._with_records(instance, result)

    def _with_records(self, instance: "dg.DagsterInstance", result: RunResult) -> Run:
        from notebook_platform.service.records import records_of

        run, records = Run.model_validate(result), records_of(self._project, instance, result)
        run.pythons = records.pythons
        for name, attempts in records.attempts.items():
            run.tasks[name].records = attempts
        return run

    def cancel(self, run: str) -> Run:
        """Stops a run, and waits until its tasks' processes are gone."""
        from notebook_platform.orchestration.runs.lookup import cancel_run

        with self._instance() as instance:
            return self._with_records(instance, cancel_run(self._project, instance, run))

    def logs(self, run: str | Run, task: str | None = None) -> Sequence[AttemptLog]:
        """Returns what a run's tasks, or one of them, printed in each attempt."""
        return logs_of(self._project, self.show(run) if isinstance(run, str) else run, task)

    def follow(self, run: str, task: str | None = None) -> Iterator[PrintedText]:
        """Yields what a run's tasks, or one of them, have printed and print, until they end."""
        from notebook_platform.orchestration.runs.lookup import results_until_ended

        project = self._project
        with self._instance() as instance:
            yield from followed(project, results_until_ended(project, instance, run), task)

    def debug(
        self,
        run: str,
        task: str | None = None,
        *,
        iteration: int | None = None,
        attempt: int | None = None,
    ) -> DebugNotebook:
        """Writes a notebook that stands where an attempt stood, by default the one that failed."""
        return write_debug_notebook(self, run, task, iteration, attempt)

    def report(
        self, run: str, output: str | Path | None = None, *, hide_code: bool = False
    ) -> ReportFile:
        """Writes a run as one HTML page, to a file or into a folder."""
        from notebook_platform.orchestration.runs.lookup import find_result
        from notebook_platform.reports.page import report_of

        with self._instance() as instance:
            result = find_result(self._project, instance, run)
            recorded = instance.get_run_by_id(result.run_id)
        html = report_of(self._project, result, recorded.tags if recorded else {}, hide_code).html()
        page = self.working_folder / (output or "")
        if page.is_dir():
            page /= f"report-{safe_name(result.workflow)}-{result.run_id[:SHORT_ID]}.html"
        try:
            page.parent.mkdir(parents=True, exist_ok=True)
            page.write_text(html, "utf-8", errors="replace")
        except OSError as error:
            cause = f"Cannot write {page}: {error.strerror}."
            raise NbpError(f"{cause} Name another with -o.") from None
        return ReportFile(run_id=result.run_id, file=page)
