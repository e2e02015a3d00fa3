"""The runner of each task type. Its spec is listed in `registry/task_types/__init__.py`."""

from pkgutil import resolve_name

from notebook_platform.execution.attempt import Outcome
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features.recorder import recording
from notebook_platform.orchestration.tasks.outcomes import outcome_of, without_secrets
from notebook_platform.orchestration.tasks.runner import TaskRunner
from notebook_platform.registry.models.workflow import Task

RUNNERS = {
    "notebook": "notebook:NotebookRunner",
    "script": "script:ScriptRunner",
    "sql": "sql:SqlRunner",
    "ingest": "ingest:IngestRunner",
    "ray": "ray:RayRunner",
    "wheel": "wheel:WheelRunner",
    "condition": "condition:ConditionRunner",
    "workflow": "workflow:WorkflowRunner",
}
"""Each is a module of this package and a class in it, imported when its type is first used."""


def runner_of(task: Task) -> TaskRunner:
    """Returns the runner of a task's type."""
    runner: TaskRunner = resolve_name(f"{__package__}.{RUNNERS[task.spec.key]}")()
    return runner


def run_task(context: TaskContext) -> Outcome:
    """Runs the task once, whatever its `for_each`."""
    try:
        context.folder.mkdir(parents=True, exist_ok=True)
        with recording(context) as recorder:
            return without_secrets(context, recorder.finish(runner_of(context.task).run(context)))
    except Exception as error:
        return outcome_of(error)
