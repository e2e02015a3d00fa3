"""The classes of dagstermill and papermill that the runner builds on, without their extras."""

import sys
import warnings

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
finally:
    for _name in _hidden:
        del sys.modules[_name]

with warnings.catch_warnings():
    # dagstermill warns about a class that it creates for itself as it loads.
    warnings.filterwarnings("ignore", "Class `Manager` is currently in beta")
    from dagstermill.engine import DagstermillNotebookClient

__all__ = ["DagstermillNotebookClient", "NotebookExecutionManager"]
