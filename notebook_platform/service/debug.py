"""Writes the notebook that stands where an attempt stood."""

from pathlib import Path

from notebook_platform.base.errors import NbpError
from notebook_platform.service.base import Service, ServiceModel, Undumped, require_positive


class DebugNotebook(ServiceModel):
    notebook: Path
    attempt: Undumped[str]
    """Names the attempt, as in `daily/load, attempt 2`."""
    differences: Undumped[list[str]]
    """Says what could not be made as it was for the attempt."""
    other_failures: Undumped[str | None]
    """Names the loop's other iterations that failed."""
    edited: Undumped[list[Path]]
    """Earlier notebooks for this attempt, which were left alone since they have been edited."""


def write_debug_notebook(
    service: Service, run: str, task: str | None, iteration: int | None, attempt: int | None
) -> DebugNotebook:
    require_positive(iteration=iteration, attempt=attempt)
    from notebook_platform.interactive.debugging.choice import choose
    from notebook_platform.interactive.debugging.past_records import read_attempt
    from notebook_platform.interactive.debugging.sessions import write_notebook
    from notebook_platform.orchestration.runs.lookup import find_result

    project = service._project
    with service._instance() as instance:
        result = find_result(project, instance, run)
        place = choose(project, instance, result, task, iteration, attempt)
        past = read_attempt(project, instance, place)
        try:
            written = write_notebook(past)
        except NbpError as error:
            raise NbpError(f"Cannot debug {place}. {error}") from None
        except OSError as error:
            raise NbpError(f"Cannot debug {place}: {error}.") from None
    return DebugNotebook(
        notebook=written.notebook,
        attempt=str(place),
        differences=written.differences,
        other_failures=None if iteration else past.other_failures,
        edited=written.edited,
    )
