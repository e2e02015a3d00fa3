"""The errors that users see."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import Enum


# A task's Python imports this module, and 3.10 has no StrEnum.
class ErrorCode(str, Enum):
    """Why a task did not succeed. docs/errors.md gives the remedy for each."""

    CONDITIONS_NOT_MET = "ExecutionConditionsNotMet"
    UPSTREAM_FAILED = "UpstreamFailed"
    DISABLED = "Disabled"
    NOT_SELECTED = "NotSelected"
    CANCELED = "Canceled"
    NOTEBOOK_ERROR = "NotebookError"
    TIMEOUT = "Timeout"
    KERNEL_DIED = "KernelDied"
    WORKER_DIED = "WorkerDied"
    OUT_OF_MEMORY = "OutOfMemory"
    FILE_DOES_NOT_EXIST = "FileDoesNotExist"
    INVALID_NOTEBOOK = "InvalidNotebook"
    INVALID_PARAMETER = "InvalidParameter"
    INVALID_REFERENCE = "InvalidReference"
    INVALID_WORKFLOW = "InvalidWorkflow"
    ENVIRONMENT_ERROR = "EnvironmentError"
    INVALID_GIT_PATH = "InvalidGitPath"
    GIT_ERROR = "GitError"
    QUOTA_EXCEEDED = "QuotaExceeded"
    UNSCHEDULABLE = "Unschedulable"
    PERMISSION_DENIED = "PermissionDenied"
    OUTPUT_NOT_WRITTEN = "OutputNotWritten"
    OUTPUT_ERROR = "OutputError"
    CHECK_FAILED = "CheckFailed"
    INPUT_NOT_FOUND = "InputNotFound"
    WRITES_NOT_UNDONE = "WritesNotUndone"
    SQL_ERROR = "SqlError"
    CONNECTION_FAILED = "ConnectionFailed"
    INGEST_ERROR = "IngestError"
    ITERATION_FAILED = "IterationFailed"
    CHILD_WORKFLOW_FAILED = "ChildWorkflowFailed"
    INTERNAL_ERROR = "InternalError"

    def __str__(self) -> str:
        return self.value


class NbpError(Exception):
    """A mistake that the user can fix. The message names the place, the cause and the remedy."""


class NotFound(NbpError):
    """What was named does not exist."""


class Conflict(NbpError):
    """What was asked for does not fit the present state, as when a run has already ended."""


class Forbidden(NbpError):
    """Whoever asked lacks the role for it."""


class TaskError(NbpError):
    """A mistake that fails the task in which it is raised."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists a few."""
    by_folded = {choice.casefold(): choice for choice in known}
    if near := get_close_matches(name.casefold(), by_folded, n=1):
        return f'Did you mean "{by_folded[near[0]]}"?'
    if not by_folded:
        return "None is defined."
    choices = sorted(by_folded.values())
    return f"Use one of: {', '.join(choices[:24])}{', ...' if len(choices) > 24 else '.'}"
