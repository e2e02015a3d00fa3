"""Writes a project's backup."""

import os
import shutil
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import dagster as dg
import yaml

from notebook_platform.backup import sqlite_copies
from notebook_platform.backup.archive import ArchiveWriter, is_backup, new_digest
from notebook_platform.backup.bucket_copy import BucketCopy
from notebook_platform.backup.capture import Capture
from notebook_platform.backup.history import HistoryCopy
from notebook_platform.backup.instance_settings import portable_settings
from notebook_platform.backup.manifest import INSTANCE, PROJECT, Manifest
from notebook_platform.backup.mirror import Mirror
from notebook_platform.backup.outside import is_inside, outside_data
from notebook_platform.backup.selection import Kind
from notebook_platform.backup.sqlite_history import SqliteHistory
from notebook_platform.base.atomic import discard, draft_of, flush
from notebook_platform.base.errors import NbpError
from notebook_platform.base.files import entries_in
from notebook_platform.base.locks import try_lock
from notebook_platform.dagster_compat import storages
from notebook_platform.dagster_compat.instances import own_settings
from notebook_platform.orchestration.state.identity import note_identity
from notebook_platform.orchestration.state.instance import has_own_instance, instance_folder
from notebook_platform.orchestration.state.locations import location_of
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.outputs.environments import environment_names, find_environment
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project

_GROWING = tuple(f"{PROJECT}/.nbp/{name}/" for name in ("runs", "audit"))
"""The files in these only get longer, so a later state of one is as good."""


def create_backup(
    project: Project, instance: dg.DagsterInstance, file: Path
) -> tuple[Manifest, int]:
    """Writes the file, whole or not at all, and returns its manifest and its number of files."""
    _check_target(project, file)
    try:
        with ExitStack() as held:
            work = held.enter_context(_work_folder(project))
            history = held.enter_context(closing(_history_of(project, instance)))
            with draft_of(file) as draft, new_digest() as digest:
                draft.touch(0o600, exist_ok=False)
                with draft.open("wb") as stream:
                    archive = ArchiveWriter(stream, digest)
                    manifest = _Backup(project, instance, file, work, held).write(history, archive)
                    archive.finish(manifest)
                flush(draft)
        flush(file.parent)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise NbpError(
            f"Cannot back up to {file}: {error.strerror or error}{place}. Check that you may read "
            "the project and write there, and that both disks have room."
        ) from None
    return manifest, archive.files


class _Backup:
    def __init__(
        self,
        project: Project,
        instance: dg.DagsterInstance,
        file: Path,
        work: Path,
        held: ExitStack,
    ) -> None:
        self._project, self._instance, self._work, self._held = project, instance, work, held
        self._environments = [
            find_environment(project, name) for name in environment_names(project.platform)
        ]
        self._kinds: dict[str, Kind | None] = dict.fromkeys(map(str, self._not_plain_files(file)))
        self._mirror = Mirror(self._kinds)
        self._folders = {
            str(project.root): (str(work / "own"), Kind.PROJECT),
            str(project.state): (str(work / "state"), Kind.STATE),
        }
        self._places = {work / "own": "", work / "state": ".nbp", work / "runs": ".nbp/runs"}
        """Where each mirror's files belong in the project."""
        self._storages: dict[str, str] = {}
        self._buckets: dict[str, BucketCopy] = {}
        self._plan_storages()
        if self._storages:
            # The restore edits it, so it needs the file and not a link to the original's.
            self._mirror.linked_files.add(str(project.platform_file.file))

    def _not_plain_files(self, file: Path) -> Iterator[Path]:
        yield self._project.root / ".nbp"
        # Earlier backups would make each one twice as large as the last.
        if file.parent.is_relative_to(self._project.root):
            yield from (one for one in file.parent.iterdir() if one.is_file() and is_backup(one))
        home = instance_folder(self._project)
        if home != self._project.root:
            yield home
        yield Path(self._instance.storage_directory())
        yield from filter(None, [storages.logs_folder(self._instance)])
        if files := storages.sqlite_files(self._instance):
            yield files.events.parent
            for one in (files.runs, files.schedules):
                yield from (Path(f"{one}{end}") for end in ("", *sqlite_copies.SIDE_FILES))

    def _plan_storages(self) -> None:
        """Gives each storage root that is outside the project a place inside the copy."""
        root = self._project.root
        for environment in self._environments:
            storage, given = environment.storage, environment.settings.storage
            if given is None or storage == str(environment.folder / "outputs"):
                is_portable = not (given and Path(given).expanduser().is_absolute())
                if not is_portable:
                    self._storages[environment.name] = os.path.relpath(storage, root)
                continue
            is_bucket = "://" in storage
            if not is_bucket and Path(real := os.path.realpath(storage)).is_relative_to(root):
                self._kinds[real] = Kind.STORAGE
                if (place := os.path.relpath(real, root)) != os.path.normpath(given):
                    self._storages[environment.name] = place
                continue
            names = (f".nbp/storage/{safe_name(environment.name)}-{number}" for number in count(1))
            place = next(name for name in names if not os.path.lexists(root / name))
            self._storages[environment.name] = place
            if is_bucket:
                self._buckets[place] = BucketCopy(environment)
            elif Path(storage).is_dir():
                # A link is possible only on the storage's own volume.
                identity = note_identity(self._project, self._instance)
                mirror = Path(storage, "_staging", f".backup-{identity.id}")
                discard(mirror)
                self._held.callback(discard, mirror)
                self._folders[storage], self._places[mirror] = (str(mirror), Kind.STORAGE), place

    def write(self, history: HistoryCopy, archive: ArchiveWriter) -> Manifest:
        project, instance, work = self._project, self._instance, self._work
        buckets = list(self._buckets.values())
        capture = Capture(project, instance, self._mirror, self._folders, buckets, work / "runs")
        taken = capture.take(history)
        warnings = self._copy_databases()
        run_ids = history.run_ids()
        location = location_of(project, instance, records=False)
        others = (
            self._other_runs(run_ids) if location.others or not has_own_instance(project) else []
        )
        manifest = Manifest(
            taken=taken,
            root=str(project.root),
            database=history.database,
            runs=len(run_ids) - len(others),
            tables=history.write(archive, work, set(others)),
            places=self._original_places(),
            storages=self._storages,
            other_runs=others,
            other_locations=list(location.others),
            warnings=warnings,
        )
        self._add_instance_files(archive, manifest)
        for mirror, place in self._places.items():
            if mirror.exists():
                self._add_tree(archive, manifest, str(mirror), f"{PROJECT}/{place}".rstrip("/"))
        for place, bucket in self._buckets.items():
            bucket.write(archive, f"{PROJECT}/{place}")
        found = (outside_data(one, manifest.places) for one in self._environments)
        manifest.left_out[:0] = dict.fromkeys(phrase for phrases in found for phrase in phrases)
        if not run_ids and any(project.runs.glob("*")):
            manifest.warnings.append(
                f"The history in {instance_folder(project)} has no runs, though the project has "
                "had some. If its scheduler has another DAGSTER_HOME, set that and back up again."
            )
        return manifest

    def _copy_databases(self) -> list[str]:
        """Returns a warning for each that SQLite cannot read, which must not cost the backup."""
        warnings = []
        for target, source in self._mirror.databases.items():
            file = Path(source)
            if file.exists() and Path(target).parent.is_dir():
                discard(Path(target))
                try:
                    with closing(sqlite_copies.connect(file)) as live:
                        sqlite_copies.copy_database(live, Path(target))
                except sqlite3.Error as error:
                    shutil.copyfile(file, target)
                    warnings.append(
                        f"SQLite could not copy {file}, so only its bytes were: {error}."
                    )
                status = file.stat()
                Path(target).chmod(stat.S_IMODE(status.st_mode) | stat.S_IRUSR)
                os.utime(target, ns=(status.st_mtime_ns, status.st_mtime_ns))
        # MLflow's database is now later than the moment, and its artifacts must not be behind it.
        for environment in self._environments:
            source = str(environment.folder / "mlflow" / "artifacts")
            held = self._work / "state" / os.path.relpath(source, self._project.state)
            self._mirror.update(source, str(held), Kind.PLAIN)
        return warnings

    def _other_runs(self, run_ids: list[str]) -> list[str]:
        known = {folder.name for folder in self._project.runs.glob("*")}
        doubtful = [run_id for run_id in run_ids if run_id not in known]
        pages = (doubtful[start : start + 500] for start in range(0, len(doubtful), 500))
        runs = (run for page in pages for run in self._instance.get_runs(dg.RunsFilter(page)))
        return [run.run_id for run in runs if not is_own(self._project, run)]

    def _original_places(self) -> dict[str, str]:
        targets = {source: target for source, (target, _) in self._folders.items()}
        found: dict[str, str] = {}
        for source, target in (targets | self._mirror.followed).items():
            mirror = next(one for one in self._places if Path(target).is_relative_to(one))
            parts = Path(self._places[mirror], Path(target).relative_to(mirror)).parts
            found[source] = found[os.path.realpath(source)] = "/".join(parts)
        return found

    def _add_instance_files(self, archive: ArchiveWriter, manifest: Manifest) -> None:
        folders = {"storage": Path(self._instance.storage_directory())}
        logs = storages.logs_folder(self._instance)
        if logs is None:
            manifest.warnings.append(
                "The web UI's stdout and stderr tabs are kept by the service that compute_logs "
                "names, and are not in the backup. `nbp logs` has the same text."
            )
        elif logs != folders["storage"]:
            folders["logs"] = logs
        settings = portable_settings(own_settings(instance_folder(self._project)))
        archive.add_bytes(f"{INSTANCE}/dagster.yaml", yaml.safe_dump(settings).encode())
        others = set(manifest.other_runs)
        for place, folder in folders.items():
            for name, entry in entries_in(folder, missing_ok=True):
                if name.partition("/")[0] not in others and entry.is_file():
                    with suppress(FileNotFoundError):
                        archive.add_file(f"{INSTANCE}/{place}/{name}", entry.path)

    def _add_tree(self, archive: ArchiveWriter, manifest: Manifest, path: str, name: str) -> None:
        archive.add_folder(name, stat.S_IMODE(Path(path).stat().st_mode))
        for entry in sorted(os.scandir(path), key=lambda one: one.name):
            inner = f"{name}/{entry.name}"
            shown = inner.removeprefix(f"{PROJECT}/")
            if entry.is_symlink():
                archive.add_link(inner, str(Path(entry).readlink()))
                live = self._project.root / shown
                is_outside = live.exists() and not is_inside(live, manifest.places)
                if is_outside and not inner.startswith(_GROWING):
                    manifest.left_out.append(f"{live.resolve()}, to which the link {shown} leads")
            elif entry.is_dir():
                self._add_tree(archive, manifest, entry.path, inner)
            else:
                written = archive.add_file(inner, entry.path)
                # A copy cannot change. A link shares what is written in place.
                is_late = manifest.taken.timestamp() < written / 1e9 and entry.stat().st_nlink > 1
                if is_late and not inner.startswith(_GROWING):
                    manifest.warnings.append(
                        f"{shown} was written during the backup, which may hold only part of it."
                    )


def _check_target(project: Project, file: Path) -> None:
    if not file.parent.is_dir():
        raise NbpError(f"The folder {file.parent} does not exist. Make it, or name another file.")
    if file.parent.is_relative_to(project.state.resolve()):
        raise NbpError(f"{file} is in the project's own state. Name a file outside .nbp.")
    if os.path.lexists(file) and not (file.is_file() and is_backup(file)):
        raise NbpError(
            f"{file} exists and is not a backup, so it is not replaced. Name a new file."
        )


@contextmanager
def _work_folder(project: Project) -> Iterator[Path]:
    parent = project.cache / "backup"
    parent.mkdir(parents=True, exist_ok=True)
    with (parent / "lock").open("a") as lock:
        if not try_lock(lock):
            raise NbpError(f"Another backup of {project.root} is under way. Wait for it to end.")
        # A backup that was killed has left its own.
        for left in parent.iterdir():
            if left.name != "lock":
                discard(left)
        (work := parent / "work").mkdir(0o700)
        try:
            yield work
        finally:
            discard(work)


def _history_of(project: Project, instance: dg.DagsterInstance) -> HistoryCopy:
    if files := storages.sqlite_files(instance):
        return SqliteHistory(files)
    if url := storages.postgres_url(instance):
        from notebook_platform.backup.postgres_history import PostgresHistory

        return PostgresHistory(url)
    raise NbpError(
        f"The storage in {instance_folder(project) / 'dagster.yaml'} is neither SQLite nor one "
        "PostgreSQL database. Stop the scheduler, and back it up with its own tools."
    )
