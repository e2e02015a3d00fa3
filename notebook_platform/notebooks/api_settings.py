"""What the notebook API inside the kernel is told."""

from typing import Any

from notebook_platform.notebooks.analysis.api_usage import stored_widgets
from notebook_platform.notebooks.formats.cells import Notebook
from notebook_platform.notebooks.parameters.system_names import asked_for
from notebook_platform.registry.project import Project
from notebook_platform.registry.system_parameters import DATE_NAMES, ENVIRONMENT_NAMES, TIME_NAMES


def api_settings(
    notebook: Notebook | None, project: Project, has_window: bool = False
) -> dict[str, Any]:
    """The settings of the extension `runtime.api`. A script has no notebook."""
    yielding = {*DATE_NAMES, *TIME_NAMES, *ENVIRONMENT_NAMES} - asked_for(project, has_window)
    return {
        "stored_widgets": stored_widgets(notebook) if notebook else {},
        "yielding": sorted(yielding),
    }
