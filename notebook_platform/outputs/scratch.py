"""Keeps the folders of scratch layers: `.nbp/scratch/<id of the first run>` for a run's."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.outputs.environments import ActiveEnvironment, find_environment
from notebook_platform.registry.project import Project

PREFIX = "scratch:"
"""Followed by a run's id, this names its layer wherever a command only looks at an environment."""
_ENVIRONMENT_FILE = "environment"


def new_folder(project: Project) -> Path:
    """Returns a folder for an interactive session's layer, which `nbp clean` counts as cache."""
    parent = project.cache / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    return Path(mkdtemp(prefix="layer-", dir=parent))


def folder_of(project: Project, layer: str) -> Path:
    return project.state / "scratch" / layer


def of_run(environment: ActiveEnvironment, layer: str) -> ActiveEnvironment:
    """Returns an environment under a run's layer, which is made if it is new."""
    folder = folder_of(environment.project, layer)
    known = environment_name(folder)
    if known is None:
        write_file(folder / _ENVIRONMENT_FILE, environment.name)
    elif known != environment.name:
        raise NbpError(
            f'This scratch run began in the environment "{known}", and cannot go on in '
            f'"{environment.name}". Start a new one.'
        )
    return environment.as_scratch(folder)


def layers(project: Project) -> Iterator[Path]:
    yield from sorted((project.state / "scratch").glob("*"))


def environment_name(folder: Path) -> str | None:
    """Returns the name of the environment that a run's layer lies on."""
    try:
        return (folder / _ENVIRONMENT_FILE).read_text("utf-8")
    except (FileNotFoundError, NotADirectoryError):
        return None


def find_to_look_at(project: Project, name: str | None) -> ActiveEnvironment:
    """Returns an environment, or for `scratch:RUN` the data as that run left it."""
    if not (name and name.startswith(PREFIX)) or name in project.platform.environments:
        return find_environment(project, name)
    start = name.removeprefix(PREFIX)
    found = [one for one in layers(project) if one.name.startswith(start) and environment_name(one)]
    if len(found) > 1:
        raise NbpError(f'"{name}" could be several scratch runs. Give more of the id.')
    if not found:
        raise NbpError(
            f'"{name}" has no scratch data, or `nbp clean` has removed it. `nbp runs show RUN` '
            "gives the name of a scratch run's data."
        )
    return find_environment(project, environment_name(found[0])).as_scratch(found[0])
