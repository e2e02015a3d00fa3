"""Which system parameters a notebook must heed.

Every task gets a database and dates, whether or not its author knows of them. They yield to a
notebook's own use of the name, unless the project has asked for them.
"""

from collections.abc import Iterable

from notebook_platform.registry.project import Project
from notebook_platform.registry.system_parameters import DATE_NAMES, ENVIRONMENT_NAMES, TIME_NAMES


def asked_for(project: Project, has_window: bool) -> frozenset[str]:
    """Besides the paths, which exist only where a task has outputs or inputs."""
    dates = (*DATE_NAMES, *TIME_NAMES) if has_window else ()
    return frozenset((*dates, *(ENVIRONMENT_NAMES if project.platform.environments else ())))


def paths_among(names: Iterable[str]) -> set[str]:
    return set(names) - {*DATE_NAMES, *TIME_NAMES, *ENVIRONMENT_NAMES}
