"""The error that a fault of a managed output raises."""

from notebook_platform.base.errors import ErrorCode, TaskError


def output_error(message: str) -> TaskError:
    return TaskError(ErrorCode.OUTPUT_ERROR, message)


class NewerFormat(TaskError):
    """A newer release wrote one of an output's records."""
