"""Decides which system parameters outrank a notebook's own variables.

Every task gets a database and dates, whether or not its author knows of them. They yield to a
notebook's own use of the name, unless the project has asked for them.
"""

from notebook_platform.registry.project import Project
from notebook_platform.registry.system_parameters import DATE_NAMES, ENVIRONMENT_NAMES, TIME_NAMES

COMMON_NAMES = frozenset((*DATE_NAMES, *TIME_NAMES, *ENVIRONMENT_NAMES))
"""The system parameters of every task. The others are the paths of its outputs and inputs."""


def asked_for(project: Project, has_window: bool) -> frozenset[str]:
    """Returns the common names that a project asks for by declaring a window or environments."""
    dates = (*DATE_NAMES, *TIME_NAMES) if has_window else ()
    return frozenset((*dates, *(ENVIRONMENT_NAMES if project.platform.environments else ())))
