"""Finds the jobs in what the user points at: a bundle, a job's file, or a folder of such files."""

import getpass
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.importers.databricks import bundle as bundles
from notebook_platform.importers.databricks.api_export import (
    PART_OF_LIST,
    exported_jobs,
    holds_all_of,
    is_part_of_list,
)
from notebook_platform.importers.databricks.bundle import Bundle, section
from notebook_platform.importers.databricks.files import read_file
from notebook_platform.importers.databricks.substitution import Substituter
from notebook_platform.importers.databricks.survey.findings import Schema
from notebook_platform.importers.report import Kind, Report
from notebook_platform.sources.git_command import try_git

PROJECT_ROOT = "{{workspace.file_path}}"

_IMPORTED_RESOURCES = ("jobs", "clusters", "schemas", "volumes")
# `sync` and `workspace` say how the files are deployed, and `python` has a note of its own.
_READ_KEYS = frozenset(
    ("bundle", "include", "variables", "targets", "environments", "resources", "artifacts")
) | {"presets", "sync", "workspace", "python"}
_GIT_COMMANDS = {
    "bundle.git.commit": ("rev-parse", "HEAD"),
    "bundle.git.branch": ("branch", "--show-current"),
}


@dataclass(frozen=True)
class Job:
    name: str
    """The job's resource key, or else its own name."""
    settings: Any
    folder: Path
    """The folder of the job's bundle, or else of its file."""
    job_id: str | None = None
    is_partial: bool = False
    """Whether the export has only one page of the job."""
    clusters: Mapping[str, Any] = field(default_factory=dict)
    """The clusters that the job's bundle defines, by their keys."""


@dataclass
class Export:
    jobs: list[Job] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)
    """The files that were read, which an import must never replace."""
    packages: dict[Path, list[Path]] = field(default_factory=dict)
    """For each bundle's folder, the folders from which it builds wheels."""
    schemas: set[Schema] = field(default_factory=set)
    """The schemas that the bundles create, or put their volumes in."""
    volumes: set[str] = field(default_factory=set)
    """The paths of the volumes that the bundles create."""


def bundle_folder(path: Path) -> Path | None:
    """Returns the folder of the bundle that a path is or lies in."""
    folders = (path, *path.parents)
    return next((folder for folder in folders if bundles.root_file(folder)), None)


@dataclass
class ExportReader:
    project_root: Path
    target: str | None
    variables: Mapping[str, str]
    report: Report
    export: Export = field(default_factory=Export)
    _known_variables: set[str] = field(default_factory=set)

    def read(self, path: Path) -> Export:
        if not path.exists():
            raise NbpError(f"{path} does not exist. Name a bundle's folder, or a job's file.")
        if file := bundles.root_file(path) if path.is_dir() else path:
            self._read_file(file, self._data(file))
        else:
            self._read_folder(path)
        self.export.jobs = _without_pages(self.export.jobs)
        if not self.export.jobs and not self.report.refused:
            found = "".join(
                f"\n  {note}" for note in self.report.notes if note.kind is Kind.LEFT_OUT
            )
            raise NbpError(
                f"{path} holds no Databricks job. Name a bundle's folder or its databricks.yml, a "
                f"job's YAML, or the JSON that `databricks jobs get` prints.{found}"
            )
        for name in sorted(self.variables.keys() - self._known_variables):
            known = (name for name in self._known_variables if "." not in name)
            raise NbpError(f'--var sets "{name}", which is not a variable. {suggest(name, known)}')
        return self.export

    def _data(self, file: Path) -> Any:
        return read_file(file, file.name, self.report.notes)

    def _read_folder(self, folder: Path) -> None:
        for file in sorted(folder.iterdir()):
            if file.suffix.lower() in (".json", ".yml", ".yaml") and file.is_file():
                try:
                    data = self._data(file)
                except NbpError as error:
                    self.report.refused.append((file.name, str(error)))
                else:
                    self._read_file(file, data)

    def _read_file(self, file: Path, data: Any) -> None:
        self.export.files.add(file)
        if file.name in bundles.ROOT_FILES or section(data, "bundle"):
            self._read_bundle(bundles.assemble(file, section(data), self.report))
        elif keys := section(data, "resources", "jobs"):
            lone = Bundle(file.parent, data, [file])
            self._read_bundle(self._bundle_including(file) or lone, only=set(keys))
        else:
            substituter = self._substituter({"var": dict(self.variables)}, file.parent)
            if is_part_of_list(data):
                self.report.refused.append((file.name, PART_OF_LIST))
            for settings, job_id, is_partial in exported_jobs(data):
                if self.target is not None:
                    raise NbpError(
                        f"{file.name} is not a bundle, so it has no targets. Drop --target."
                    )
                settings = substituter.apply(settings)
                name = _one_line(settings.get("name")) or file.stem
                self.export.jobs.append(Job(name, settings, file.parent, job_id, is_partial))

    def _bundle_including(self, file: Path) -> Bundle | None:
        """Returns the bundle that includes a job's file, and so has its variables and targets."""
        folder = bundle_folder(file)
        if folder is None or (root := bundles.root_file(folder)) is None:
            return None
        bundle = bundles.assemble(root, section(self._data(root)), Report())
        return bundle if file in bundle.files else None

    def _read_bundle(self, bundle: Bundle, only: set[str] | None = None) -> None:
        bundles.select_target(bundle, self.target, self.report)
        bundles.set_variables(bundle, self.variables, self.report)
        self._known_variables.update(section(bundle.config, "variables"))
        self.export.files.update(bundle.files)
        config = bundle.config
        inner = Path(os.path.relpath(bundle.folder, self.project_root))
        jobs = section(config, "resources", "jobs")
        built_in = {
            "bundle": {"target": bundle.target, "environment": bundle.target},
            "workspace": {"file_path": (PROJECT_ROOT / inner).as_posix()},
            "resources": _resource_ids(section(config, "resources")),
        }
        tree = bundles.merge(config, built_in) | {"var": bundle.variables}
        substituter = self._substituter(tree, bundle.folder)
        presets = section(config, "presets")
        shared = {"tags": presets.get("tags")}
        shared["max_concurrent_runs"] = presets.get("jobs_max_concurrent_runs")
        clusters = substituter.apply(section(config, "resources", "clusters"))
        for key, settings in jobs.items():
            if only is None or key in only:
                settings = bundles.merge(substituter.apply(shared), substituter.apply(settings))
                self.export.jobs.append(Job(key, settings, bundle.folder, clusters=clusters))
        for kind, name_key in (("schemas", "name"), ("volumes", "schema_name")):
            for key, given in substituter.apply(section(config, "resources", kind)).items():
                catalog, name = section(given).get("catalog_name"), section(given).get(name_key)
                if isinstance(catalog, str) and isinstance(name, str) and catalog and name:
                    self.export.schemas.add(Schema(catalog.lower(), name.lower()))
                else:
                    text = f"resources.{kind}.{key}, whose catalog or schema has no value."
                    self.report.notes.add(Kind.LEFT_OUT, text)
        for key in section(config, "resources", "volumes"):
            if isinstance(path := substituter.look_up(f"resources.volumes.{key}.volume_path"), str):
                self.export.volumes.add(path)
        artifacts = map(section, section(config, "artifacts").values())
        paths = (one.get("path") or "." for one in artifacts if one.get("type") != "jar")
        self.export.packages[bundle.folder] = [
            getattr(path, "folder", bundle.folder) / path
            for path in map(substituter.apply, paths)
            if isinstance(path, str)
        ]
        if only is None:
            self._note_unimported(config)

    def _substituter(self, tree: dict[str, Any], folder: Path) -> Substituter:
        written = json.dumps(tree | {"var": None}, default=str, ensure_ascii=False)
        self._known_variables.update(name for name in self.variables if f"${{var.{name}" in written)
        for name, value in self.variables.items():
            if "." in name:
                self._known_variables.add(name)
                nested: Any = value
                for step in reversed(name.split(".")):
                    nested = {step: nested}
                tree = bundles.merge(tree, nested)
        if "bundle" not in tree:
            self._known_variables.update(self.variables)
        return Substituter(tree, lambda name: self._local_value(name, folder))

    def _local_value(self, name: str, folder: Path) -> str | None:
        """Returns the local substitute for a value that the Databricks CLI would supply."""
        root = "${workspace.root_path}"
        value = {
            "bundle.name": folder.name,
            "bundle.git.origin_url": "",
            "workspace.host": "{{workspace.url}}",
            "workspace.root_path": "/Workspace/.bundle/${bundle.name}/${bundle.target}",
            "workspace.artifact_path": f"{root}/artifacts",
            "workspace.resource_path": f"{root}/resources",
            "workspace.state_path": f"{root}/state",
        }.get(name)
        if name in _GIT_COMMANDS:
            # It is empty outside a repository, as with the Databricks CLI.
            value = try_git(folder, *_GIT_COMMANDS[name]) or ""
        elif name.startswith("workspace.current_user."):
            value = _user_name()
            self.report.notes.add(
                Kind.CHANGED,
                f'${{{name}}} is "{value}", the local user. For another, give --var {name}=VALUE.',
            )
        return value

    def _note_unimported(self, config: dict[str, Any]) -> None:
        leave_out = partial(self.report.notes.add, Kind.LEFT_OUT)
        for kind in section(config, "resources"):
            if kind not in _IMPORTED_RESOURCES and (names := section(config, "resources", kind)):
                leave_out(f"The bundle's {kind}, which are not jobs: {', '.join(names)}.")
        if section(config, "python") or section(config, "experimental", "python"):
            leave_out(
                "Jobs that the bundle defines or changes in Python. To bring them, export them "
                "with `databricks jobs get`."
            )
        unused = [key for key, value in config.items() if value and key not in _READ_KEYS]
        unused += [
            f"bundle.{key}"
            for key in ("cluster_id", "compute_id")
            if section(config, "bundle").get(key)
        ]
        unused += [
            f"resources.{kind}.{name}.{key}"
            for kind in ("schemas", "volumes")
            for name, given in section(config, "resources", kind).items()
            for key in section(given)
            if key not in ("name", "catalog_name", "schema_name", "volume_type")
        ]
        unused += [
            f"presets.{key}"
            for key in section(config, "presets")
            if key not in ("tags", "jobs_max_concurrent_runs")
        ]
        if section(config, "bundle").get("mode") == "development":
            unused.append("mode: development (its name prefixes and its limit on runs)")
        if unused:
            leave_out(f"The bundle's {', '.join(unused)}.")


def _resource_ids(resources: dict[str, Any]) -> dict[str, Any]:
    """Returns what a deployment would add to a bundle's resources."""
    ids = {
        kind: {key: {"id": key} for key in section(resources, kind)}
        for kind in ("jobs", "clusters", "schemas", "volumes")
    }
    for kind, middle in (("schemas", ()), ("volumes", ("schema_name",))):
        for key, added in ids[kind].items():
            parts = [
                f"${{resources.{kind}.{key}.{one}}}" for one in ("catalog_name", *middle, "name")
            ]
            added["id"] = added["full_name"] = ".".join(parts)
            if middle:
                added["volume_path"] = "/".join(["/Volumes", *parts])
    return ids


def _without_pages(jobs: list[Job]) -> list[Job]:
    """Returns the jobs with one entry for each paged job: its whole export, or else a page."""
    for page in [job for job in jobs if job.is_partial and job.job_id]:
        same = [job for job in jobs if job.job_id == page.job_id]
        whole = (job for job in same if not job.is_partial)
        kept = next((job for job in whole if holds_all_of(job.settings, page.settings)), page)
        if page in same:
            jobs = [job for job in jobs if job is kept or job not in same]
    return jobs


def _one_line(name: Any) -> str:
    """Returns a job's name, which can be any text, as the short line that a workflow needs."""
    return re.sub(r"[\s\x00-\x1f]+", " ", name).strip()[:160] if isinstance(name, str) else ""


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "user"
