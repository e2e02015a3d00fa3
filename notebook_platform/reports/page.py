"""Builds a run's report page from its result, its workflows and its executed notebooks."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from rich.cells import cell_len, set_cell_size

from notebook_platform.alerts.thresholds import duration_in_words
from notebook_platform.base.errors import NbpError
from notebook_platform.execution.attempt import LOG_FILE
from notebook_platform.orchestration.context.pinned_workflow import pinned_folder
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.results import RunResult, TaskResult
from notebook_platform.outputs.check_results import CheckResult, checks_in
from notebook_platform.registry.loader import workflow_file
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.states import TaskState
from notebook_platform.reports import graph
from notebook_platform.reports.blocks import Block, log_blocks, notebook_blocks, plain_text

MAX_DRAWN_TASKS = 300
MAX_ITERATIONS = 50
_LABEL_WIDTH = 20


@dataclass(frozen=True)
class Iteration:
    number: int
    input: Any
    state: str
    message: str | None
    blocks: list[Block]


@dataclass(frozen=True)
class Section:
    name: str
    anchor: str
    task: Task | None
    result: TaskResult
    is_kept: bool
    """This is true if a repair took the task's result from an earlier run."""
    checks: list[tuple[str, CheckResult]]
    """Each check's result comes after the name of its output."""
    blocks: list[Block]
    iterations: list[Iteration]
    iterations_left_out: int


@dataclass(frozen=True)
class Report:
    project: Project
    run: RunResult
    workflows: Mapping[str, Workflow]
    """These are the workflows as the run had them, as far as they are still on record."""
    facts: Mapping[str, str]
    """The page's head also shows these lines, such as the commit."""
    hide_code: bool = False

    def html(self) -> str:
        loader = PackageLoader(__package__ or "", ".")
        templates = Environment(
            loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
        )
        templates.filters.update(clock=_clock, took=_took, label=_label, value=_value)
        sections = {name: self._section(at, name) for at, name in enumerate(self.run.tasks, 1)}
        return templates.get_template("page.html").render(
            run=self.run,
            facts=self.facts,
            description=next((one.description for one in self.workflows.values()), None),
            sections=sections,
            drawing=self._drawing(sections),
            graph=graph,
            timeline=timeline(self.run, datetime.now(UTC)),
            hide_code=self.hide_code,
            code_styles=Markup(HtmlFormatter(style="friendly").get_style_defs(".code")),
        )

    def _section(self, position: int, name: str) -> Section:
        result, (workflow_name, task_name) = self.run.tasks[name], self.run.split(name)
        workflow = self.workflows.get(workflow_name)
        listed = list(enumerate(result.output.get("iterations", ()), 1))
        failed_first = sorted(listed, key=lambda pair: pair[1]["state"] == TaskState.SUCCESS)
        iterations = []
        for number, one in sorted(failed_first[:MAX_ITERATIONS], key=lambda pair: pair[0]):
            iteration = TaskResult.model_validate(one)
            blocks = self._blocks(name, iteration, f"attempt-*/iterations/{number}/")
            iterations.append(
                Iteration(number, one["input"], iteration.state, iteration.message, blocks)
            )
        return Section(
            name=name,
            anchor=f"task-{position}",
            task=workflow.task_by_name.get(task_name) if workflow else None,
            result=result,
            is_kept=result.run_id not in (None, self.run.run_id),
            checks=checks_in(result.output),
            blocks=[] if listed else self._blocks(name, result, ""),
            iterations=iterations,
            iterations_left_out=len(listed) - len(iterations),
        )

    def _blocks(self, name: str, result: TaskResult, place: str) -> list[Block]:
        if result.notebook:
            return notebook_blocks(
                self.project.relocated(result.notebook), hide_code=self.hide_code
            )
        if result.run_id is None:
            return []
        folder = self.project.task_folder(result.run_id, *self.run.split(name))
        logs = folder.glob(f"{place}attempt-{result.attempts}/{LOG_FILE}")
        latest = max(logs, key=lambda log: log.stat().st_mtime, default=None)
        return log_blocks(latest, hide_code=self.hide_code) if latest else []

    def _drawing(self, sections: Mapping[str, Section]) -> graph.Graph | None:
        tasks = {name: section.task for name, section in sections.items() if section.task}
        if not 1 < len(sections) <= MAX_DRAWN_TASKS or len(tasks) < len(sections):
            return None
        upstreams: dict[str, Sequence[str]] = {
            name: [name.removesuffix(task.name) + upstream for upstream in task.upstreams]
            for name, task in tasks.items()
        }
        return graph.lay_out(upstreams)


def timeline(run: RunResult, now: datetime) -> dict[str, tuple[float, float]]:
    """Returns each task's start and length in per cent of the run, earliest task first."""
    spans = {
        name: (task.started, task.ended or run.ended or now)
        for name, task in run.tasks.items()
        if task.started and task.run_id == run.run_id
    }
    if not spans:
        return {}
    start = run.started or run.created
    whole = max(((run.ended or now) - start).total_seconds(), 0.001)
    return {
        name: (
            100 * (began - start).total_seconds() / whole,
            100 * (ended - began).total_seconds() / whole,
        )
        for name, (began, ended) in sorted(spans.items(), key=lambda pair: pair[1])
    }


def _clock(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _took(work: RunResult | TaskResult) -> str:
    if not (work.started and work.ended):
        return ""
    return duration_in_words((work.ended - work.started).total_seconds())


def _label(name: str) -> str:
    fits = cell_len(name) <= _LABEL_WIDTH
    return name if fits else f"{set_cell_size(name, _LABEL_WIDTH - 1).rstrip()}…"


def _value(value: Any) -> str:
    return plain_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def report_of(
    project: Project, run: RunResult, run_tags: Mapping[str, str], hide_code: bool
) -> Report:
    """Returns a run's report, with the workflows that the run began with."""
    # Today's file may have another graph than the run had.
    as_it_ran, workflows = Project(project.root, pinned_folder(project, run.run_id)), {}
    for name in run.workflows:
        with suppress(NbpError):
            if workflow := workflow_file(as_it_ran, name).partial:
                workflows[name] = workflow
    labels = {"Window": tags.PARTITION, "Version": tags.VERSION, "Account": tags.RUN_AS}
    facts = {label: run_tags[tag] for label, tag in labels.items() if run_tags.get(tag)}
    if run.scratch:
        facts["Scratch run"] = "It published nothing."
    for origin, commit in tags.recorded_commits(run_tags).items():
        facts[f"Commit of {origin.lstrip('_')}"] = commit
    return Report(project, run, workflows, facts, hide_code)
