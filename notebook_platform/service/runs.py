"""Starts, repairs, backfills, cancels and reads runs."""

import datetime
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial, wraps
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, cast

from notebook_platform.access.roles import ANY, Action, Subject
from notebook_platform.base.errors import Conflict, NbpError
from notebook_platform.execution.processes.warm_kernels import warm_kernels, warm_up
from notebook_platform.orchestration.runs.worker_process import WorkerProcess
from notebook_platform.orchestration.state.provenance import AttemptRecord as AttemptRecord
from notebook_platform.orchestration.state.results import RunResult as RunResult
from notebook_platform.orchestration.state.results import TaskResult as TaskResult
from notebook_platform.registry.loader import workflow_file
from notebook_platform.service.backfills import BackfillResult, run_backfill
from notebook_platform.service.base import (
    EMPTY,
    Service,
    T,
    require_positive,
)
from notebook_platform.service.debug import DebugNotebook, write_debug_notebook
from notebook_platform.service.foreground import Foreground as Foreground
from notebook_platform.service.launches import (
    acting_on_run,
    planned_repair,
    planned_run,
    run_acted_on,
    stored_run,
)
from notebook_platform.service.logs import AttemptLog, PrintedText, followed, logs_of
from notebook_platform.service.records import with_records
from notebook_platform.service.report_files import ReportFile, write_report
from notebook_platform.service.requests import BackfillRequest, RepairRequest, RunRequest
from notebook_platform.service.run_models import SHORT_ID as SHORT_ID
from notebook_platform.service.run_models import Run as Run
from notebook_platform.service.run_models import RunSummary
from notebook_platform.service.run_models import RunTask as RunTask

if TYPE_CHECKING:
    import dagster as dg

    from notebook_platform.access.audit import Act
    from notebook_platform.orchestration.runs.start import RunPlan
    from notebook_platform.service.diff.models import RunDiff

P = ParamSpec("P")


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
        request = RunRequest.model_construct(
            parameters=parameters,
            tasks=[tasks] if isinstance(tasks, str) else list(tasks),
            date=date,
            environment=environment,
            compute=compute,
            version=version,
            scratch=scratch,
            afresh=afresh,
        )
        with (
            self._acting(Action.START, str(target)) as act,
            planned_run(self, act, str(target), request) as plan,
            self._instance() as instance,
        ):
            return self._execute(instance, act, plan, foreground)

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
        request = RepairRequest.model_construct(
            parameters=parameters, current_packages=current_packages
        )
        with acting_on_run(self, Action.REPAIR, run) as act, self._instance() as instance:
            plan = planned_repair(self, act, instance, run, request)
            return self._execute(instance, act, plan, foreground)

    def _execute(
        self, instance: "dg.DagsterInstance", act: "Act", plan: "RunPlan", foreground: Foreground
    ) -> Run:
        from notebook_platform.orchestration.runs.start import execute

        act.entry.target = plan.run_id
        act.record()
        return with_records(
            self._project, instance, foreground.execute(partial(execute, instance, plan))
        )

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
        request = BackfillRequest.model_construct(
            first=first,
            last=last,
            parameters=parameters,
            environment=environment,
            missing=missing,
            dry_run=dry_run,
        )
        with self._acting(Action.BACKFILL) as act:
            start = partial(self.start, foreground=Foreground())
            return run_backfill(self, act, name, request, foreground, start, replay=replay)

    def list(
        self, workflow: str | None = None, *, limit: int = 20, before: str | None = None
    ) -> Sequence[RunSummary]:
        """Returns the latest runs, or those before the one with that whole id, newest first."""
        from notebook_platform.orchestration.runs.lookup import recent_runs
        from notebook_platform.orchestration.state.history import History
        from notebook_platform.orchestration.state.subjects import may_see

        require_positive(limit=limit)
        project = self._project
        self.actor.require(Action.VIEW, Subject(workflow or ANY, ANY))
        with self._instance() as instance:
            runs = recent_runs(project, instance, workflow or None, limit, before)
            seen = islice(filter(partial(may_see, self.actor, project, instance), runs), limit)
            results = [History(instance, run).result(run.status) for run in seen]
        if workflow and not results and not before:
            # A mistyped name is an error, but a deleted workflow's history is not.
            workflow_file(project, workflow)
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
        from notebook_platform.orchestration.state.history import relocated
        from notebook_platform.orchestration.state.identity import former_roots

        result = self._result(instance, run)
        former, root = former_roots(self._project), str(self.root)
        for name, task in result.tasks.items():
            result.tasks[name] = relocated(task, former, root)
        return with_records(self._project, instance, result)

    def _result(self, instance: "dg.DagsterInstance", run: str) -> RunResult:
        from notebook_platform.orchestration.state.history import run_result
        from notebook_platform.orchestration.state.subjects import run_subjects

        project = self._project
        found = stored_run(project, instance, run)
        if not self.actor.may(Action.VIEW):
            self.actor.require(Action.VIEW, *run_subjects(project, instance, found))
        return run_result(instance, found.run_id)

    def cancel(self, run: str) -> Run:
        """Stops a run, and waits until its tasks' processes are gone."""
        from notebook_platform.orchestration.runs.lookup import cancel_run

        project = self._project
        with acting_on_run(self, Action.CANCEL, run) as act, self._instance() as instance:
            run_id = run_acted_on(project, act, instance, run).run_id
            return with_records(project, instance, cancel_run(project, instance, run_id))

    def delete(self, run: str) -> None:
        """Removes a run that has ended from the history. What it published stays."""
        with acting_on_run(self, Action.DELETE_RUN, run) as act, self._instance() as instance:
            found = run_acted_on(self._project, act, instance, run)
            if not found.is_finished:
                raise Conflict(f"The run {found.run_id} has not ended. Cancel it first.")
            instance.delete_run(found.run_id)

    def logs(self, run: str | Run, task: str | None = None) -> Sequence[AttemptLog]:
        """Returns what a run's tasks, or one of them, printed in each attempt."""
        return logs_of(self._project, self.show(run) if isinstance(run, str) else run, task)

    def follow(self, run: str, task: str | None = None) -> Iterator[PrintedText]:
        """Yields what a run's tasks, or one of them, have printed and print, until they end."""
        from notebook_platform.orchestration.runs.lookup import results_until_ended

        project = self._project
        with self._instance() as instance:
            results = results_until_ended(project, instance, self._result(instance, run).run_id)
            yield from followed(results, partial(logs_of, project), task)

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

    def report_page(self, run: str, *, hide_code: bool = False) -> str:
        """Returns a run as one HTML page."""
        return self._reported(run, hide_code)[1]

    def _reported(self, run: str, hide_code: bool) -> tuple[RunResult, str]:
        from notebook_platform.reports.page import report_of

        with self._instance() as instance:
            result = self._result(instance, run)
            recorded = instance.get_run_by_id(result.run_id)
        report = report_of(self._project, result, recorded.tags if recorded else {}, hide_code)
        return result, report.html()

    def report(
        self, run: str, output: str | Path | None = None, *, hide_code: bool = False
    ) -> ReportFile:
        """Writes a run as one HTML page, to a file or into a folder."""
        result, html = self._reported(run, hide_code)
        return write_report(result, html, self.working_folder / (output or ""))
