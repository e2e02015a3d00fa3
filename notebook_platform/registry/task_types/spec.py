"""The base class that describes a task type to the registry."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

from notebook_platform.registry.findings import Finding, KeyPath
from notebook_platform.registry.models.base import Model
from notebook_platform.registry.models.outputs import Mode, Output
from notebook_platform.registry.models.sources import CodePath
from notebook_platform.registry.models.sql import Query

Value = TypeVar("Value")

CodeFormat = Literal["notebook", "script", "sql", "package", "other"]
"""How a file of code is read. The files that a notebook or a script uses are pinned with it."""

PROCESS_KEYS = frozenset(
    {"parameters", "outputs", "compute", "spark", "keep_writes"}
    | {"env", "python", "requirements", "base_requirements"}
)
"""The general keys that apply to every task that has a process."""


@dataclass(frozen=True)
class TaskSpec(Generic[Value]):
    """A subclass is a task type, and an instance holds the value of its key in one task.

    The subclass's docstring documents the key. Paths are relative to the key.
    """

    key: ClassVar[str]
    model: ClassVar[Any]
    """The pydantic type of the key's value."""
    accepts: ClassVar[frozenset[str]] = frozenset()
    """The general keys of a task that apply to this type, among those that not every type has."""
    secret_keys: ClassVar[tuple[str, ...]] = ()
    """The general keys whose values may be references to secrets."""
    code_format: ClassVar[CodeFormat] = "other"
    code_path: ClassVar[KeyPath] = ()
    """Where `code` stands in the value."""
    has_process: ClassVar[bool] = False
    """Whether it runs in a supervised process of its own."""
    uses_ray: ClassVar[bool] = False
    """Whether its code joins a Ray: a private one, or that of its compute resource."""
    has_outcome: ClassVar[bool] = False
    """Whether it ends as true or false. Such a task is neither retried nor looped."""

    value: Value

    @classmethod
    def of(cls, task: Model) -> Value:
        """Returns the value of this type's key in a task of this type."""
        value: Value = getattr(task, cls.key)
        return value

    @classmethod
    def for_value(cls, value: Value) -> "TaskSpec[Value]":
        """Returns a task's spec. It is of a subclass where the value decides what a task can do."""
        return cls(value)

    @property
    def code(self) -> CodePath | None:
        """The file that the task runs, which a run pins."""
        return None

    @property
    def query(self) -> Query | None:
        """The SQL that the task runs on the managed outputs."""
        return None

    @property
    def called_workflow(self) -> str | None:
        """The workflow that the task runs and waits for."""
        return None

    @property
    def source_sql(self) -> str | None:
        """The SQL that the task sends to a database, if that is all the code that it has."""
        return None

    @property
    def default_mode(self) -> Mode | None:
        """The mode of its outputs that name none, if that is not the usual one."""
        return None

    def is_incremental(self, output: Output) -> bool:
        """Returns whether it adds just what is new to an output, whatever the run or the window."""
        return False

    def texts(self) -> Iterable[tuple[KeyPath, str]]:
        """Returns the texts in the value that may hold references."""
        return ()

    def check(self) -> Iterable[Finding]:
        """Returns the mistakes in the value that its model cannot see."""
        return ()

    def __str__(self) -> str:
        return str(self.value)
