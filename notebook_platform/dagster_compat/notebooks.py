"""Lets the web UI's links to executed notebooks outlive a move of their folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from notebook_platform.runtime.integrations.patches import Patch, apply


def relocate_notebooks(relocated: Callable[[str], Path]) -> None:
    """Has this code server look for each notebook where `relocated` says that it is now."""

    def get_notebook_data(stock: Any, notebook_path: str) -> Any:
        return stock(str(relocated(notebook_path)))

    apply(Patch("dagster._grpc.server", ["get_notebook_data"], get_notebook_data))
