"""Builds the settings of the notebook API, which runs inside the kernel."""

from typing import Any

from notebook_platform.notebooks.analysis.api_usage import stored_widgets
from notebook_platform.notebooks.formats.cells import Notebook
from notebook_platform.notebooks.parameters.system_names import COMMON_NAMES, asked_for
from notebook_platform.registry.project import Project


def api_settings(
    notebook: Notebook | None, project: Project, has_window: bool = False
) -> dict[str, Any]:
    """Returns the settings of the extension `runtime.api`. A script has no notebook."""
    yielding = COMMON_NAMES - asked_for(project, has_window)
    return {
        "stored_widgets": stored_widgets(notebook) if notebook else {},
        "yielding": sorted(yielding),
    }
