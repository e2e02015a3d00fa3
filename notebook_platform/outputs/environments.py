"""Finds an environment, such as dev or prod, and the places where it keeps its data."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.base.lazy_copies import promise_copy
from notebook_platform.registry.models.outputs import (
    IMPLICIT_ENVIRONMENT,
    Environment,
    roots_overlap,
)
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project


@dataclass(frozen=True)
class ActiveEnvironment:
    """An environment of a project, with its defaults filled in."""

    project: Project
    name: str
    settings: Environment
    scratch: Path | None = None
    """The folder of a throwaway layer, which takes every write."""
    below: "ActiveEnvironment | None" = None
    """What that layer lies on, and shows wherever it has nothing of its own."""

    def as_scratch(self, folder: Path) -> "ActiveEnvironment":
        """Returns this environment under a throwaway layer, which is made if it is new."""
        layered = replace(self, scratch=folder, below=self)
        promise_copy(self.files_root, layered.files_root)
        promise_copy(self.spark_folder, layered.spark_folder)
        return layered

    @property
    def reads_from(self) -> "ActiveEnvironment | None":
        """The environment whose outputs are read where this one has published none."""
        name = self.settings.reads_from
        return find_environment(self.project, name) if name else None

    @property
    def database(self) -> str:
        return self.settings.database_for(self.name)

    @property
    def folder(self) -> Path:
        """The folder of this environment's state in the project. It need not exist."""
        if self.scratch:
            return self.scratch
        if self.name == IMPLICIT_ENVIRONMENT:
            return self.project.state
        return self.project.state / "environments" / safe_name(self.name)

    @property
    def storage(self) -> str:
        """The root of its managed outputs: an absolute path or an address."""
        given = self.settings.storage
        if given is None or self.scratch:
            return str(self.folder / "outputs")
        if "://" in given:
            return given.rstrip("/")
        return os.path.normpath(self.project.root / Path(given).expanduser())

    @property
    def files_root(self) -> Path:
        return self.folder / "files"

    @property
    def spark_folder(self) -> Path:
        return self.folder / "spark"

    @property
    def mlflow_url(self) -> str:
        named = None if self.scratch else self.settings.mlflow_url
        return named or f"sqlite:///{self.folder / 'mlflow' / 'mlflow.db'}"

    @property
    def variables(self) -> dict[str, str]:
        return {"database": self.database, "environment": self.name, "mlflowUrl": self.mlflow_url}


def environment_names(platform: Platform) -> list[str]:
    return list(platform.environments) or [IMPLICIT_ENVIRONMENT]


def default_environment(platform: Platform) -> str | None:
    """Returns the environment of a run that names none, or `None` if it must name one."""
    names = environment_names(platform)
    if len(names) == 1:
        return names[0]
    return next((name for name in names if platform.environments[name].default), None)


def environment_or_default(project: Project, name: str | None) -> str | None:
    """Returns the name, else the default one, else `None`, as when platform.yaml has a mistake."""
    if name or project.platform_file.errors:
        return name or None
    return default_environment(project.platform)


def find_environment(project: Project, name: str | None = None) -> ActiveEnvironment:
    platform = project.platform
    names = environment_names(platform)
    name = name or default_environment(platform)
    if name is None:
        raise NbpError(
            "platform.yaml has several environments and none is the default. "
            f"Choose one with --env ({', '.join(names)}), or mark one with default: true."
        )
    if name not in names:
        hint = suggest(name, names) if platform.environments else "Add it under environments:."
        raise NbpError(f'The environment "{name}" is not in platform.yaml. {hint}')
    found = ActiveEnvironment(project, name, platform.environments.get(name) or Environment())
    for other, settings in platform.environments.items():
        # platform.yaml alone cannot tell that a relative and an absolute path are one folder.
        roots = (found.storage, ActiveEnvironment(project, other, settings).storage)
        real = (root if "://" in root else os.path.realpath(root) for root in roots)
        if other != name and roots_overlap(*real):
            raise NbpError(
                f'The environments "{name}" and "{other}" share storage, in {found.storage}. '
                "Give each a root outside the other's in platform.yaml."
            )
    return found
