"""The errors that a fault of a managed output raises."""

from collections.abc import Callable
from typing import Any, Self

from notebook_platform.base.errors import ErrorCode, TaskError

Mask = Callable[[list[Any]], list[Any]]
"""Takes rows of texts, and returns them without secrets."""
_VALUE_WIDTH = 60


def shortened(text: str, width: int) -> str:
    return f"{text[:width]}..." if len(text) > width else text


def shown(value: object, mask: Mask) -> str:
    """Returns a value for a message. It is masked first, since a cut could disguise a secret."""
    text = shortened(mask([[str(value)]])[0][0], _VALUE_WIDTH)
    return f'"{text}"' if isinstance(value, str) else text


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
