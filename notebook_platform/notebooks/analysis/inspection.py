"""Sums up a notebook's language, parameters and requirements without running it."""

from dataclasses import dataclass
from typing import Any

from notebook_platform.notebooks.analysis.api_usage import api_usage
from notebook_platform.notebooks.analysis.requirements import notebook_requirements
from notebook_platform.notebooks.formats.cells import Notebook, language_of, nested
from notebook_platform.notebooks.parameters.defaults import declared_defaults


@dataclass(frozen=True)
class NotebookFacts:
    language: str
    """The language in lower case, which is `python` also for a SQL notebook."""
    kernel_name: str | None
    defaults: dict[str, Any]
    """The values that the `parameters` cells assign, with `None` for one that is computed."""
    widgets: dict[str, str | None]
    """The widgets declared in code or metadata, with their defaults."""
    run_targets: list[str]
    """The paths after `%run`, as written."""
    requirements: tuple[str, ...]
    requires_python: str | None


def inspect(notebook: Notebook, label: str = "The notebook") -> NotebookFacts:
    """Returns the notebook's facts. Raises `TaskError` if its requirements cannot be read."""
    usage = api_usage(notebook)
    requirements = notebook_requirements(notebook, label)
    return NotebookFacts(
        language=language_of(notebook),
        kernel_name=nested(notebook["metadata"], "kernelspec", "name"),
        defaults={default.name: default.value for default in declared_defaults(notebook)},
        widgets=usage.widgets,
        run_targets=[inclusion.target for inclusion in usage.inclusions],
        requirements=requirements.packages,
        requires_python=requirements.python,
    )
