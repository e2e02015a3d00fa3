"""Decides which of a project's files a backup takes, and how each is held until it is written."""

import os
from collections.abc import Collection
from enum import Enum, auto

from notebook_platform.base.atomic import DRAFT, TRASH
from notebook_platform.base.delta_commit import LOG_FOLDER

SMALL_BYTES = 1 << 20


class Kind(Enum):
    """What a folder is to a backup."""

    PROJECT = auto()
    """The team's own files, among which are virtualenvs and caches."""
    STATE = auto()
    """`.nbp`, or an environment's folder in it."""
    ENVIRONMENTS = auto()
    CACHE = auto()
    PLAIN = auto()
    """Files that code may write again in place."""
    LINKED = auto()
    """Files that are only ever added, replaced or deleted."""
    STORAGE = auto()
    OUTPUT = auto()
    VERSIONS = auto()
    """An output's log. `nbp clean` empties old entries in place, so links would not keep them."""
    WRITES = auto()
    WRITE = auto()
    """A folder that gets its name only once it is whole, and then never changes."""
    SPARK = auto()
    CATALOG = auto()
    RUN = auto()
    COMMITS = auto()
    """A folder in which a new, replaced or deleted file commits something."""


COMMITTING = frozenset((Kind.VERSIONS, Kind.COMMITS))
# A database, a lock or a claim of the original's must not look like the copy's own. Run folders
# are taken one by one.
_OTHER_STATE = frozenset(("access", "compute", "dagster", "runs", "scratch", "staging", "workers"))
_CACHES = frozenset(("__pycache__", ".ipynb_checkpoints", "node_modules"))
_SIGNS_OF_CACHES = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_CHECKPOINT = frozenset(("offsets", "commits"))
_NAMED: dict[Kind, dict[str, Kind]] = {
    Kind.STATE: {
        "cache": Kind.CACHE,
        "environments": Kind.ENVIRONMENTS,
        "outputs": Kind.STORAGE,
        "spark": Kind.SPARK,
        "versions": Kind.LINKED,
    },
    Kind.STORAGE: {"_batches": Kind.COMMITS},
    Kind.OUTPUT: {"data": Kind.WRITES, "versions": Kind.VERSIONS, "kept_from": Kind.COMMITS},
    Kind.SPARK: {"catalog": Kind.CATALOG, "warehouse": Kind.LINKED},
    Kind.CATALOG: {"definitions": Kind.COMMITS, "undo": Kind.COMMITS},
}
_INNER = {
    Kind.PROJECT: Kind.PROJECT,
    Kind.ENVIRONMENTS: Kind.STATE,
    Kind.LINKED: Kind.LINKED,
    Kind.STORAGE: Kind.OUTPUT,
    Kind.WRITES: Kind.WRITE,
    Kind.WRITE: Kind.WRITE,
    Kind.RUN: Kind.RUN,
    Kind.COMMITS: Kind.LINKED,
}


def is_taken(kind: Kind, name: str) -> bool:
    """Returns whether a backup takes a file or a folder of this name from a folder."""
    match kind:
        case Kind.WRITE:
            return True
        case _ if name.startswith((DRAFT, TRASH)):
            return False
        case Kind.PROJECT:
            return name not in _CACHES and not name.startswith(".tmp_dagster_home")
        case Kind.STATE:
            return name not in _OTHER_STATE
        case Kind.CACHE:
            return name == "last-valid"
        case Kind.STORAGE:
            return name != "_staging"
        case Kind.OUTPUT:
            return name != "holds"
        case Kind.CATALOG:
            return name != "locks"
    return True


def kind_of(parent: Kind, path: str, siblings: Collection[str]) -> Kind | None:
    """Returns what a subfolder is, or `None` for a virtualenv or a cache."""
    name = path.rpartition("/")[2]
    if named := _NAMED.get(parent, {}).get(name):
        return named
    if parent in (Kind.PROJECT, Kind.PLAIN, Kind.LINKED):
        is_checkpoint = name in _CHECKPOINT and all(one in siblings for one in _CHECKPOINT)
        if is_checkpoint or name in (LOG_FOLDER, "_spark_metadata"):
            return Kind.COMMITS
    if parent is Kind.RUN and name.startswith("writes-"):
        return Kind.COMMITS
    is_cache = (os.path.lexists(f"{path}/{sign}") for sign in _SIGNS_OF_CACHES)
    return None if parent is Kind.PROJECT and any(is_cache) else _INNER.get(parent, Kind.PLAIN)


def follows_links(kind: Kind) -> bool:
    """Returns whether a link in such a folder stands for state that was moved to another disk."""
    return kind in (Kind.STATE, Kind.ENVIRONMENTS, Kind.CACHE, Kind.SPARK, Kind.STORAGE)


def may_link(kind: Kind, entry: os.DirEntry[str]) -> bool:
    """Returns whether a hard link holds a file, which is otherwise copied."""
    if kind is Kind.VERSIONS or "_last_checkpoint" in entry.name:
        return False
    if kind in (Kind.LINKED, Kind.WRITE, Kind.COMMITS):
        return True
    # A link changes a file's ctime, which the code server and Git take for an edit.
    return entry.stat().st_size > SMALL_BYTES
