"""Finds a user's project, and the folders of its files and its state."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from notebook_platform.base.errors import NbpError
from notebook_platform.base.privacy import private_folder
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.parser import Parsed, parse_platform

PROJECT_VARIABLE = "NBP_PROJECT"
URL_VARIABLE = "NBP_URL"
TOKEN_VARIABLE = "NBP_TOKEN"
_STATE = ".nbp"


@dataclass(frozen=True)
class Project:
    root: Path
    """The project's folder, absolute and with links resolved."""
    pinned_workflows: Path | None = None
    """The workflow files that a run began with, which are read in place of `workflows/`."""

    @property
    def workflows_folder(self) -> Path:
        return self.pinned_workflows or self.root / "workflows"

    @cached_property
    def platform_file(self) -> Parsed[Platform]:
        return parse_platform(self.root)

    @property
    def platform(self) -> Platform:
        """The settings in platform.yaml. Raises `RegistryError` if it has mistakes."""
        return self.platform_file.require()

    @property
    def state(self) -> Path:
        """The folder `.nbp`. Asking for it makes it, so no writer can make it with a wider mode."""
        is_new = not os.path.lexists(self.root / _STATE)
        folder = private_folder(self.root / _STATE)
        if is_new:
            # It holds logs and data, which `git add .` must not take in any clone.
            with suppress(OSError):
                (folder / ".gitignore").write_text("*\n")
        return folder

    @property
    def cache(self) -> Path:
        """The folder of what can be made again, and of the last valid copies of workflow files."""
        return self.state / "cache"

    @property
    def runs(self) -> Path:
        return self.state / "runs"

    def run_folder(self, run_id: str) -> Path:
        return self.runs / run_id

    def task_folder(self, run_id: str, workflow: str, task: str) -> Path:
        return self.run_folder(run_id) / "tasks" / safe_name(workflow) / safe_name(task)

    def attempt_folder(self, run_id: str, workflow: str, task: str, attempt: int) -> Path:
        """Returns the folder of an attempt's notebook and log. Each run counts attempts from 1."""
        return self.task_folder(run_id, workflow, task) / f"attempt-{attempt}"

    def relocated(self, recorded: str) -> Path:
        """Returns a run's file from its recorded path, even if the project has moved since."""
        _, found, inside = recorded.rpartition("/.nbp/runs/")
        return self.runs / inside if found and (self.runs / inside).exists() else Path(recorded)

    def resolve(self, path: str) -> Path:
        """Returns the file that a path in the registry names. It need not exist."""
        path = path.replace("\\", "/").removeprefix("/Workspace/")
        if path.startswith("/GitFolder/"):
            path = path.removeprefix("/")
        return Path(os.path.normpath(self.root / path))


def nearest_project(start: Path) -> Project | None:
    start = start.resolve()
    roots = (folder for folder in (start, *start.parents) if (folder / "workflows").is_dir())
    return next(map(Project, roots), None)


def find_project(given: Path | None = None) -> Project:
    """Returns the project in `given`, else in `NBP_PROJECT`, else the nearest with workflows/."""
    named = given or os.environ.get(PROJECT_VARIABLE)
    if named:
        if not Path(named).is_dir():
            raise NbpError(f"The project folder {named} does not exist. Check -C or NBP_PROJECT.")
        return Project(Path(named).resolve())
    if project := nearest_project(Path.cwd()):
        return project
    # A notebook that is run alone leaves its history in a folder with no registry.
    if Path(_STATE).is_dir():
        return Project(Path.cwd().resolve())
    raise NbpError(
        f"There is no workflows/ folder in {Path.cwd()} or above it. "
        "Name a project with -C, or start one with `nbp init`."
    )
