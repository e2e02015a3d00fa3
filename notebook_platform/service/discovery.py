"""Chooses the project for the commands that also work in a folder that is not one yet.

`given` is the folder that the user named, if any, and `here` is the user's working folder.
"""

import os
from pathlib import Path

from notebook_platform.base.errors import NbpError
from notebook_platform.registry.project import PROJECT_VARIABLE, Project, nearest_project
from notebook_platform.service.platform import Platform


def for_run(given: Path | None, here: Path, target: str) -> tuple[Platform, str]:
    """Returns the platform and the target for `runs.start`. A notebook needs no project."""
    if _is_named(given) or not (Path(target).suffix or os.sep in target):
        return Platform(given, here), target
    from notebook_platform.service.targets import locate_notebook, names_a_notebook

    project = nearest_project(here)
    if not names_a_notebook(project, here, target):
        return Platform(given, here), target
    path = locate_notebook(project, here, target)
    if not (project and path.is_relative_to(project.root)):
        folder = here if path.is_relative_to(here.resolve()) else path.parent
        project = nearest_project(path.parent) or Project(folder)
    return Platform(project.root, here), str(path)


def for_schedule(given: Path | None, here: Path, target: str) -> Platform:
    """Returns the usual project, or else the working folder if it holds the target notebook."""
    from notebook_platform.service.schedules.selection import notebook_at

    try:
        return Platform(given, here)
    except NbpError:
        if given or not notebook_at(Project(here.resolve()), here, target):
            raise
        return Platform(here, here)


def for_import(given: Path | None, here: Path, path: Path) -> Platform:
    """Returns the usual project, or else the bundle's folder, or else the working folder."""
    from notebook_platform.importers.databricks.export import bundle_folder

    if _is_named(given):
        return Platform(given, here)
    nearest = nearest_project(here)
    return Platform(nearest.root if nearest else bundle_folder(path.resolve()) or here, here)


def _is_named(given: Path | None) -> bool:
    return bool(given or os.environ.get(PROJECT_VARIABLE))
