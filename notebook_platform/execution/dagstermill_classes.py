"""Imports the classes of dagstermill that tasks run on, without the import's side effects."""

import sys
import warnings

from notebook_platform.runtime.integrations.patches import require

# papermill loads a client for every storage service that is installed, and does without those that
# are not. Notebooks here are local files, and pyarrow would start threads in a process that forks.
_STORAGE_CLIENTS = (
    *("papermill.s3", "papermill.adl", "papermill.abs", "github"),
    *("gcsfs", "gcsfs.retry", "gcsfs.utils", "pyarrow.fs"),
)
_hidden = [name for name in _STORAGE_CLIENTS if name not in sys.modules]
sys.modules.update(dict.fromkeys(_hidden))  # type: ignore[arg-type]
try:
    from papermill.engines import NotebookExecutionManager
    from papermill.translators import papermill_translators
finally:
    for _name in _hidden:
        del sys.modules[_name]

_translator = papermill_translators.find_translator("python", "python")
with warnings.catch_warnings():
    # dagstermill warns about a class that it creates for itself as it loads.
    warnings.filterwarnings("ignore", "Class `Manager` is currently in beta")
    from dagstermill.engine import DagstermillEngine, DagstermillNotebookClient
    from dagstermill.io_managers import LocalOutputNotebookIOManager
# The import registers a translator that makes papermill's `parameters=` raise in a team's assets.
papermill_translators.register("python", _translator)

require(DagstermillEngine, "execute_managed_notebook")
require(DagstermillNotebookClient, "papermill_execute_cells", "execute_cell")
require(LocalOutputNotebookIOManager, "_get_path", "load_input")
require(NotebookExecutionManager, "get_cell_description")

__all__ = ["DagstermillEngine", "DagstermillNotebookClient", "LocalOutputNotebookIOManager"]
