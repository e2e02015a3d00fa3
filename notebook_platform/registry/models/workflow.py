"""The models of a workflow file and its tasks."""

from collections.abc import Iterator
from functools import cached_property
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from notebook_platform.registry.findings import KeyPath
from notebook_platform.registry.models.alerts import Alert
from notebook_platform.registry.models.base import Duration, Lower, Many, Model, Name
from notebook_platform.registry.models.compute import Compute
from notebook_platform.registry.models.conditions import ALL_SUCCESS, RunCondition, Upstream
from notebook_platform.registry.models.control import ForEach
from notebook_platform.registry.models.outputs import DeclaredInput, DeclaredOutput, Output, Window
from notebook_platform.registry.models.parameters import DeclaredParameter, ParameterName
from notebook_platform.registry.models.schedules import Schedule, Trigger
from notebook_platform.registry.references import texts_in
from notebook_platform.registry.task_types import TASK_TYPES
from notebook_platform.registry.task_types.spec import TaskSpec

MAX_TASKS = 5000

UNREADABLE = "<unreadable>"
"""The placeholder script of a task that has a mistake, which keeps its edges in the graph."""

_TYPE_KEYS = ", ".join(kind.key for kind in TASK_TYPES)


def _tag(text: str) -> str:
    # PostgreSQL can neither index a longer one nor store a NUL.
    if len(text) > 500 or "\0" in text:
        raise ValueError("A tag is text of up to 500 characters. Move the rest to description:.")
    return text


class _Named(Model):
    name: Name
    """Unique in the workflow. Spaces, hyphens and any script are fine."""
    description: str | None = None
    """Shown in the web UI."""


# Type checkers see no key of any type, which keeps other code from asking for one.
if TYPE_CHECKING:
    _Typed = _Named
else:
    _Typed = create_model(
        "_Typed",
        __base__=_Named,
        **{one.key: (one.model | None, Field(None, description=one.__doc__)) for one in TASK_TYPES},
    )


class Task(_Typed):
    """One step of a workflow. It has exactly one key that says what to run, such as `notebook`."""

    arguments: Many[str] = ()
    """The command-line arguments of a script, a Ray job or a wheel. They may hold references."""
    for_each: ForEach | None = None
    """Runs the task once for each item of a list."""
    parameters: dict[ParameterName, Any] = {}
    """Values for this task, which outrank the workflow's. They may hold references."""
    config: Any = None
    """What `dagstermill.get_context().op_config` gives in the notebook."""
    depends_on: Many[Upstream] = ()
    """The upstream tasks."""
    run_if: RunCondition = ALL_SUCCESS
    """When to run, given how the upstreams ended."""
    disabled: bool = False
    """Never runs, and ends as excluded."""
    retries: int = Field(default=0, ge=-1)
    """How many more attempts follow a failure; -1 for no limit."""
    retry_delay: Duration = 0
    """The wait between a failure and the next attempt."""
    keep_writes: bool = False
    """Keep what a failed attempt wrote to Spark's tables, which a retry or a repair would undo."""
    retry_on_timeout: bool = False
    """Also retry an attempt that timed out."""
    timeout: Duration | None = None
    """The limit on each attempt; 0 for none."""
    allow_shell_errors: bool = False
    """Go on when a `!command` exits with an error."""
    python: Annotated[str, Field(min_length=1)] | None = None
    """The virtualenv, conda environment or interpreter to run on, in place of the workflow's."""
    requirements: Many[str] = ()
    """Packages to install for this task, as pip takes them."""
    base_requirements: Name | None = None
    """A set under `requirements` in platform.yaml, which `requirements` adds to."""
    env: dict[str, str] = {}
    """Environment variables for the task. They may hold references."""
    spark: dict[str, str] = {}
    """Spark settings for this task's session."""
    inputs: Many[DeclaredInput] = ()
    """Managed outputs that the task reads. Each gives a variable `input_<name>`."""
    outputs: Many[DeclaredOutput] = ()
    """Managed outputs that the task writes. Each gives a variable `location_<name>`."""
    compute: Compute | None = None
    """The resource and size to run on, in place of the workflow's."""
    alerts: Many[Alert] = ()
    """The alerts on this task's events."""

    @field_validator("outputs")
    @classmethod
    def _with_default_mode(
        cls, outputs: tuple[Output, ...], info: ValidationInfo
    ) -> tuple[Output, ...]:
        specs = (
            kind.for_value(info.data[kind.key]) for kind in TASK_TYPES if info.data.get(kind.key)
        )
        if mode := next((spec.default_mode for spec in specs), None):
            return tuple(one.model_copy(update={"mode": one.mode or mode}) for one in outputs)
        return outputs

    @model_validator(mode="after")
    def _has_one_type(self) -> Self:
        given = [kind.key for kind in TASK_TYPES if kind.of(self) is not None]
        if not given:
            raise ValueError(f"The task has nothing to run. Add one of: {_TYPE_KEYS}.")
        if len(given) > 1:
            raise ValueError(f"The task has both {given[0]}: and {given[1]}:. Make it two tasks.")
        return self

    @property
    def spec(self) -> TaskSpec[Any]:
        """The task's type, with the value of its key."""
        kind = next(kind for kind in TASK_TYPES if kind.of(self) is not None)
        return kind.for_value(kind.of(self))

    @property
    def is_unreadable(self) -> bool:
        """Whether the task stands in for one that has a mistake."""
        return str(self.spec) == UNREADABLE

    @property
    def summary(self) -> str:
        """What the task runs, in one line."""
        subject = " ".join(str(self.spec).split())
        subject = subject if len(subject) <= 100 else f"{subject[:97]}..."
        return f"{self.spec.key} {subject}{', for each item' if self.for_each else ''}"

    def texts(self) -> Iterator[tuple[KeyPath, str]]:
        """Yields every text that may hold references, with its path in the task."""
        for key in ("parameters", "arguments", "env", "config", "spark"):
            yield from texts_in(getattr(self, key), (key,))
        yield from texts_in(self.for_each and self.for_each.inputs, ("for_each", "inputs"))
        yield from (((self.spec.key, *path), text) for path, text in self.spec.texts())

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(one.name for one in self.inputs)

    @property
    def upstreams(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(dependency.task for dependency in self.depends_on))


class Workflow(Model):
    """One file under `workflows/`."""

    name: Name
    """Unique in the project. By default, the file's name without its extension."""
    description: str | None = None
    """Shown in the web UI and by `nbp list`."""
    tags: dict[str, Annotated[str, AfterValidator(_tag)]] = {}
    """Labels for the workflow's job and runs in the web UI."""
    parameters: dict[ParameterName, DeclaredParameter] = {}
    """Values that a launch may override. They reach every task."""
    tasks: tuple[Task, ...] = Field(min_length=1, max_length=MAX_TASKS)
    """The steps."""
    conditions: Annotated[Literal["native", "databricks"], Lower] = "native"
    """Whose rules `run_if` follows. Imported jobs keep Databricks' six."""
    paths: Annotated[Literal["dbfs", "local"], Lower] | None = None
    """What a bare path such as `/data/x` means. By default, the tasks' code decides."""
    timeout: Duration | None = None
    """The limit on a whole run, not counting time in the queue; 0 for none."""
    max_concurrent_runs: int = Field(default=1, ge=1)
    """Further runs wait in a queue."""
    max_concurrent_tasks: int | None = Field(default=None, ge=1)
    """Tasks that a run executes at once, in place of the limit in platform.yaml."""
    window: Window | None = None
    """Splits the work into date windows, which are Dagster partitions."""
    compute: Compute | None = None
    """The resource and size for tasks that name none."""
    python: Annotated[str, Field(min_length=1)] | None = None
    """The Python for tasks that name none, in place of the one in platform.yaml."""
    run_as: Name | None = None
    """The account in platform.yaml that unattended and web UI runs use."""
    schedules: Many[Schedule] = ()
    """When to run by the clock."""
    triggers: Many[Trigger] = ()
    """Events that start a run."""
    alerts: Many[Alert] = ()
    """The alerts on this workflow's events."""

    @cached_property
    def task_by_name(self) -> dict[str, Task]:
        return {task.name: task for task in self.tasks}

    @cached_property
    def ordered_tasks(self) -> tuple[Task, ...]:
        """The tasks, each after its upstreams."""
        graph = {task.name: task.upstreams for task in self.tasks}
        return tuple(self.task_by_name[name] for name in TopologicalSorter(graph).static_order())

    @cached_property
    def output_aliases(self) -> dict[str, str]:
        """The output that each alias means, both in lower case."""
        outputs = (output for task in self.tasks for output in task.outputs)
        return {output.alias.lower(): output.key for output in outputs if output.alias}

    @property
    def called_workflows(self) -> set[str]:
        """The names of the workflows that its tasks run."""
        return {name for task in self.tasks if (name := task.spec.called_workflow)}

    def output_key(self, name: str) -> str:
        return self.output_aliases.get(name.lower(), name.lower())

    def ancestors(self, name: str) -> set[str]:
        """Returns a task's direct and indirect upstreams, including names that no task has."""
        found: set[str] = set()
        waiting = [name]
        while waiting:
            task = self.task_by_name.get(waiting.pop())
            fresh = set(task.upstreams if task else ()) - found
            found |= fresh
            waiting.extend(fresh)
        return found

    def with_descendants(self, names: set[str]) -> set[str]:
        found = set(names)
        for task in self.ordered_tasks:
            if not found.isdisjoint(task.upstreams):
                found.add(task.name)
        return found
