"""The errors that a fault of a managed output raises."""

from typing import Self

from notebook_platform.base.errors import ErrorCode, TaskError


def output_error(message: str) -> TaskError:
    return TaskError(ErrorCode.OUTPUT_ERROR, message)


class NewerFormat(TaskError):
    """A newer release wrote one of an output's records."""


class IncompatibleWrite(TaskError):
    """A write conflicts with the earlier data that the output keeps."""

    @classmethod
    def of(cls, name: str, cause: str) -> Self:
        return cls(
            ErrorCode.OUTPUT_ERROR,
            f'The new data of "{name}" does not fit the data that stays: {cause}. Convert it, or '
            "set allow_schema_change: true on the output and rerun the earlier data too.",
        )
