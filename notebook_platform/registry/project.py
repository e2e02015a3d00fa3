"""A user's project: where its files and its state are."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from notebook_platform.base.errors import NbpError
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.parser import Parsed, parse_platform

PROJECT_VARIABLE = "NBP_PROJECT"


@dataclass(frozen=True)
class Project:
    root: Path
    """Absolute, with links resolved."""
    pinned_workflows: Path | None = None
    """A folder of workflow files to read in place of `workflows/`: those that a run began with."""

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
        return self.root / ".nbp"

    @property
    def cache(self) -> Path:
        """Holds only what can be made again."""
        return self.state / "cache"

    @property
    def runs(self) -> Path:
        return self.state / "runs"

    def run_folder(self, run_id: str) -> Path:
        return self.runs / run_id

    def task_folder(self, run_id: str, workflow: str, task: str) -> Path:
        return self.run_folder(run_id) / "tasks" / safe_name(workflow) / safe_name(task)

    def attempt_folder(self, run_id: str, workflow: str, task: str, attempt: int) -> Path:
        """Where one attempt keeps its notebook and log. Attempts count from 1 in each run."""
        return self.task_folder(run_id, workflow, task) / f"attempt-{attempt}"

    def relocated(self, recorded: str) -> Path:
        """A run's file by its recorded path, from when the project may have been elsewhere."""
        _, found, inside = recorded.rpartition("/.nbp/runs/")
        return self.runs / inside if found and (self.runs / inside).exists() else Path(recorded)

    def resolve(self, path: str) -> Path:
        """The file that a registry path means. It need not exist."""
        path = path.replace("\\", "/").removeprefix("/Workspace/")
        if path.startswith("/GitFolder/"):
            path = path.removeprefix("/")
        return Path(os.path.normpath(self.root / path))


def nearest_project(start: Path) -> Project | None:
    start = start.resolve()
    roots = (folder for folder in (start, *start.parents) if (folder / "workflows").is_dir())
    return next(map(Project, roots), None)


def find_project(given: Path | None = None) -> Project:
    """The given folder, else `NBP_PROJECT`, else the nearest one upward that holds workflows/."""
    named = given or os.environ.get(PROJECT_VARIABLE)
    if named:
        if not Path(named).is_dir():
            raise NbpError(f"The project folder {named} does not exist. Check -C or NBP_PROJECT.")
        return Project(Path(named).resolve())
    if project := nearest_project(Path.cwd()):
        return project
    # A notebook that is run alone leaves its history in a folder with no registry.
    if Project(Path.cwd().resolve()).state.is_dir():
        return Project(Path.cwd().resolve())
    raise NbpError(
        f"There is no workflows/ folder in {Path.cwd()} or above it. "
        "Name a project with -C, or start one with `nbp init`."
    )
