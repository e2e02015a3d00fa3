"""Defines the request for one attempt of a task, and its outcome."""

import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.packages.inventory import UsedPython
from notebook_platform.execution.packages.resolution import Resolution
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.project import Project
from notebook_platform.registry.values import Argument
from notebook_platform.sources.source import Source
from notebook_platform.sql.work import SqlWork

NOTEBOOK_FILE = "executed.ipynb"
LOG_FILE = "output.log"


@dataclass
class Attempt:
    """A request to run a notebook or a script once. Features add to it before it runs."""

    project: Project
    task: Task
    source: Source
    folder: Path
    """This attempt's own folder, for `NOTEBOOK_FILE` and `LOG_FILE`."""
    parameters: Mapping[str, Argument] = field(default_factory=dict)
    system_parameters: dict[str, str] = field(default_factory=dict)
    """Variables such as `location`, which outrank a `parameters` cell's defaults."""
    arguments: tuple[str, ...] = ()
    """A script's command line, with its references resolved."""
    python: str | None = None
    """The `python:` of the task, or else of its workflow or of platform.yaml."""
    base_python: Path | None = None
    """The interpreter of a lock that was synced earlier, to use in place of today's lock."""
    pinned: tuple[Resolution, ...] = ()
    """What an earlier attempt or a publication resolved, which this one installs again."""
    resolved: list[Resolution] = field(default_factory=list)
    """The installer adds to this, for the notebooks that this one calls too."""
    program: Path | None = None
    """A script of the platform's that runs in place of `source`, without the project's modules."""
    package: str | None = None
    """The requirement for a wheel task's package, once the installer has worked it out."""
    sql: SqlWork | None = None
    """The statements of a SQL task that runs on Spark."""
    upstream_values: Mapping[str, Mapping[str, Any]] | None = None
    """The task values of each ancestor; `None` for a notebook run alone, where debugValue holds."""
    redacted_values: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The keys of each ancestor's task values from which a secret was redacted."""
    has_window: bool = False
    """The workflow has a window, so `fromDate` and the like are the platform's to set."""
    is_used: Callable[[str], bool] = lambda name: True
    """Returns whether any task uses a workflow parameter. Called for those this one overwrites."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """The `workflow`, `task`, `run_id` and `url` that the notebook's context reports."""
    env: dict[str, str] = field(default_factory=dict)
    """Environment variables that are added to those that the task inherits."""
    redacted: list[str] = field(default_factory=list)
    """Secrets that reach the task through `env` or `arguments`."""
    layer: Path | None = None
    """The folder of a scratch run's or a debug session's layer."""
    files_root: Path | None = None
    """The folder that `dbfs:/` stands for, by default `.nbp/files`."""
    bare_paths: Callable[[], str] = lambda: "dbfs"
    """Returns what a bare path means, `dbfs` or `local`. It is called only if the task asks."""
    input_folders: tuple[Path, ...] = ()
    """Folders whose hard links become copies when the task writes to them or takes them away."""
    memory_limit: int | None = None
    """The bytes that the process tree may use, past which the attempt ends with `OutOfMemory`."""
    environment: str | None = None
    """The environment whose own secrets the task may read, beside the shared ones."""
    secret_scopes: frozenset[str] | None = None
    """The scopes that the task may read; `None` for all."""
    connections: frozenset[str] | None = None
    """The connections that the task may use; `None` for all."""
    may_run: Callable[[Path], None] = lambda path: None
    """Raises `TaskError` for a file that `%run` or `notebook.run` may not use."""
    extensions: dict[str, Any] = field(default_factory=dict)
    """Kernel-side modules by name, each with its JSON settings, which are written to no file.

    `module.install(session, settings)` runs before the first cell. It may return a function, which
    is called after the last one with whether the notebook succeeded; an error there fails the task.
    """
    cancel: threading.Event = field(default_factory=threading.Event)
    """Once set, the attempt ends its processes and comes back as `Canceled`."""
    on_cell: Callable[[int, int], None] = lambda number, total: None
    """Called as each cell starts, with its number in the author's file and the total."""
    on_output: Callable[[str, str], None] = lambda stream, text: None
    """Called with printed text as it comes, redacted. The stream is `stdout` or `stderr`."""
    on_notice: Callable[[str], None] = lambda message: None
    """Called with each message for the run's event log, such as that of a substituted kernel."""
    on_python: Callable[[UsedPython], list[str]] = lambda used: []
    """Called before and after the code runs in a Python. It returns lines for the task's log."""
    handlers: dict[str, Callable[..., Any]] = field(default_factory=dict)
    """Functions that an extension may call from the kernel, by name, with JSON in and out."""
    tables_read: set[str] = field(default_factory=set)
    """The handlers add to these, for the notebooks that this one calls too."""
    tables_written: set[str] = field(default_factory=set)

    @property
    def dbfs_folder(self) -> Path:
        return self.files_root or self.project.state / "files"


@dataclass
class Outcome:
    """The result of an attempt. Its secrets are redacted before it is stored."""

    error_code: ErrorCode | None = None
    """The reason for a failure, or `None` for a success."""
    message: str | None = None
    """A one-line summary, such as `cell 4: KeyError: 'region'`."""
    traceback: str | None = None
    cell: int | None = None
    values: dict[str, Any] = field(default_factory=dict)
    redacted_values: list[str] = field(default_factory=list)
    """The keys of the task values that held a secret, which no other task may therefore read."""
    exit_value: str | None = None
    notebook: Path | None = None
    output: dict[str, Any] = field(default_factory=dict)
    """The JSON that `{{tasks.<name>.output...}}` reads. It also holds a condition's `outcome`."""
    links: dict[str, str] = field(default_factory=dict)
    """Addresses to show on the task in the web UI, by label."""
    retries_asked: int = 0
    """The number of retries in a `RetryRequested` that the notebook yielded."""
    retry_delay_asked: float = 0
    published: dict[str, str] = field(default_factory=dict)
    """The folder of each managed output that the task published."""
    tables_read: list[str] = field(default_factory=list)
    tables_written: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    """How its Python differs from that of the attempt that it repairs, or of its version."""
