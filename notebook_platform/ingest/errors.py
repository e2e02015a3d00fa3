"""The errors that a fault of a source raises."""

from collections.abc import Sequence

from notebook_platform.base.errors import ErrorCode, TaskError, suggest


def ingest_error(message: str) -> TaskError:
    return TaskError(ErrorCode.INGEST_ERROR, message)


def connection_error(message: str) -> TaskError:
    return TaskError(ErrorCode.CONNECTION_FAILED, message)


def missing_extra(subject: str, package: str) -> TaskError:
    return TaskError(
        ErrorCode.ENVIRONMENT_ERROR,
        f"{subject} needs the package {package}, which is not installed. "
        'Run: pip install "notebook-platform[ingest]"',
    )


def column_named(wanted: str, names: Sequence[str], key: str) -> str:
    """Returns a column as the source spells it, or raises with the key that names it."""
    alike = [name for name in names if name.casefold() == wanted.casefold()]
    if wanted in names or len(alike) == 1:
        return wanted if wanted in names else alike[0]
    raise ingest_error(
        f'{key}: names "{wanted}", which is not among the columns. {suggest(wanted, names)}'
    )
