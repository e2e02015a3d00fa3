"""Runs a `notebook` task."""

from notebook_platform.execution.attempt import Outcome
from notebook_platform.notebooks.analysis.api_usage import api_usage
from notebook_platform.notebooks.formats.reader import read_plain
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import pinned_code
from notebook_platform.orchestration.tasks.process import run_process
from notebook_platform.orchestration.tasks.runner import TaskRunner
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.project import Project
from notebook_platform.registry.task_types.code import NotebookSpec


class NotebookRunner(TaskRunner):
    asset_kind = "ipynb"

    def run(self, context: TaskContext) -> Outcome:
        return run_process(context)

    def op_tags(self, project: Project, task: Task) -> dict[str, str]:
        # These are dagstermill's tags, by which the web UI shows an op's notebook.
        code = NotebookSpec.of(task)
        if code.git or not code.path.endswith(".ipynb"):
            return {}
        kinds = dict.fromkeys(("kind", "dagster/compute_kind"), self.asset_kind)
        return {"notebook_path": str(project.resolve(code.path)), **kinds}

    def outputs_notebook(self, task: Task) -> bool:
        # A loop has a notebook for each iteration.
        return not task.for_each

    def expected_values(self, context: TaskContext) -> set[str]:
        source = pinned_code.source_of(context)
        return api_usage(read_plain(source.as_pinned(source.path), source.label)).values_set
