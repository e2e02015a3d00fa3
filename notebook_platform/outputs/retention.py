"""Deletes the files of old versions, and those that killed attempts left unpublished."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from notebook_platform.base.atomic import TRASH, discard
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.commit_rules import listed_in
from notebook_platform.outputs.manifest import LATE_COMMIT, has_expired, origin_of
from notebook_platform.outputs.storage import size_of
from notebook_platform.outputs.stored_files import data_folder

UNKNOWN_RUN_AGE = timedelta(days=7)
"""How long unpublished files stay when their run is another instance's."""


@dataclass(frozen=True)
class Garbage:
    kind: str
    place: str
    size: int
    delete: Callable[[], object]


@dataclass(frozen=True)
class Policy:
    versions: int
    current_since: datetime
    """A version that was current at or after this time is kept."""
    run_end: Callable[[str], datetime | None]
    """Gives a run's end time: a future one while it runs, and `None` for an unknown run."""

    def is_abandoned(self, write_id: str, grace: timedelta = timedelta()) -> bool:
        if (origin := origin_of(write_id)) is None:
            return False
        began, run_id = origin
        ended = self.run_end(run_id)
        return (ended + grace if ended else began + UNKNOWN_RUN_AGE) < datetime.now(UTC)


def output_garbage(catalog: Catalog, policy: Policy, *, dry_run: bool) -> Iterator[Garbage]:
    """Yields the files to delete. Unless it is a dry run, it first marks their versions as gone."""
    for key in catalog.keys():  # noqa: SIM118
        with catalog.storage.named_errors(f'clean the output "{key}"'):
            found = list(_unused_writes(catalog, key, policy, dry_run))
        yield from found
    staging = catalog.storage.staging
    for folder in sorted(staging.iterdir()) if staging.is_dir() else ():
        if folder.name.startswith(TRASH) or policy.is_abandoned(folder.name):
            yield local_garbage("unpublished", folder)


def local_garbage(kind: str, path: Path) -> Garbage:
    return Garbage(kind, str(path), size_of(path), partial(discard, path))


def unused_folders(parent: Path, since: datetime) -> Iterator[Garbage]:
    for entry in sorted(os.scandir(parent), key=lambda one: one.name) if parent.is_dir() else ():
        if entry.stat().st_mtime < since.timestamp():
            yield local_garbage("cache", Path(entry.path))


def _unused_writes(catalog: Catalog, key: str, policy: Policy, dry_run: bool) -> Iterator[Garbage]:
    storage = catalog.storage
    # Judged before the log is read: a run that is over by now can add nothing to it later.
    stored = storage.children(f"{key}/data")
    abandoned = {
        name for name in stored if name.startswith(TRASH) or policy.is_abandoned(name, LATE_COMMIT)
    }
    catalog.finish_batches(key)
    published: set[str] = set()
    live: set[str] = set()
    if first_kept := _first_kept(catalog, key, policy):
        published = _writes_since(catalog, key, catalog.oldest_kept(key))
        if not dry_run:
            catalog.expire_before(key, first_kept)
        if _is_held(catalog, key):
            return
        live = _writes_since(catalog, key, first_kept)
    for name in sorted((abandoned | published.intersection(stored)) - live):
        folder = data_folder(key, name)
        kind = "old version" if name in published else "unpublished"
        delete = partial(_remove, catalog, folder)
        yield Garbage(kind, storage.address(folder), storage.size(folder), delete)


def _remove(catalog: Catalog, folder: str) -> None:
    with catalog.storage.named_errors(f"delete {folder}"):
        catalog.storage.remove(folder)


def _first_kept(catalog: Catalog, key: str, policy: Policy) -> int | None:
    number = None
    for count, version in enumerate(catalog.history(key), 1):
        number = version.number
        if count >= policy.versions and version.published < policy.current_since:
            break
    return number


def _writes_since(catalog: Catalog, key: str, number: int) -> set[str]:
    latest = catalog.latest(key)
    assert latest is not None
    first, *later = catalog.versions(key, number, latest.number)
    added = {write.id for version in later for write in listed_in(version)}
    added |= {one.set_aside.id for one in (first, *later) if one.set_aside}
    return added | {write.id for write in catalog.state_at(first).writes}


def _is_held(catalog: Catalog, key: str) -> bool:
    """Returns whether a rollback is under way. A killed one leaves a hold, which expires."""
    return not all(map(has_expired, catalog.storage.children(f"{key}/holds")))
