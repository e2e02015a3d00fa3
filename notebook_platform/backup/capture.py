"""Fixes the history and the data of a live project at one moment.

Everything is built to survive a crash, so the state at any one moment is consistent. To get such
a state, the files are mirrored, the history is pinned, and the files are mirrored again. If no
folder that commits something differs between the two, or just after, they were so at the pinning.
"""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg

from notebook_platform.backup.bucket_copy import BucketCopy
from notebook_platform.backup.history import HistoryBusy, HistoryCopy
from notebook_platform.backup.mirror import Commits, Mirror, commits_now
from notebook_platform.backup.selection import Kind
from notebook_platform.base.atomic import discard
from notebook_platform.base.errors import NbpError
from notebook_platform.base.locks import try_lock
from notebook_platform.registry.project import Project

PATIENCE_SECONDS = 300
_REST_SECONDS = 3
"""How long runs are left alone between two pauses."""
_Status = dg.DagsterRunStatus
_ENDED = [_Status.SUCCESS, _Status.FAILURE, _Status.CANCELED]


class Capture:
    def __init__(
        self,
        project: Project,
        instance: dg.DagsterInstance,
        mirror: Mirror,
        folders: Mapping[str, tuple[str, Kind]],
        buckets: list[BucketCopy],
        runs: Path,
    ) -> None:
        """`folders` has each live folder's target and kind, and `runs` is the runs' target."""
        self._project, self._instance, self._mirror = project, instance, mirror
        self._folders, self._buckets, self._runs = folders, buckets, runs
        self._seen: set[str] = set()
        self._changing: set[str] = set()
        """The runs that have been under way since the start, and the runs that they repair."""

    def take(self, history: HistoryCopy) -> datetime:
        """Leaves the history pinned and the mirror to match it, and returns their moment."""
        deadline, cause = time.monotonic() + PATIENCE_SECONDS, ""
        self._hold_ended_runs()
        self._update()
        while True:
            before = self._update()
            try:
                with history.paused(), ExitStack() as locks:
                    while history.pin():
                        moment = datetime.now(UTC)
                        during = self._update()
                        changed = _changed(before, during) or _changed(during, self._look(during))
                        if not changed:
                            return moment
                        before, cause = during, f"{changed} kept changing"
                        locks.enter_context(self._between_statements())
            except HistoryBusy as busy:
                cause = f"{busy} stayed locked"
            if time.monotonic() > deadline:
                raise NbpError(
                    f"No consistent moment came in {PATIENCE_SECONDS} seconds: {cause}. Back up "
                    "again when the task or the stream that writes there is idle or has ended."
                )
            time.sleep(_REST_SECONDS)

    def _hold_ended_runs(self) -> None:
        self._seen = set(self._instance.get_run_ids(dg.RunsFilter(statuses=_ENDED)))
        for folder in self._project.runs.glob("*"):
            if folder.name in self._seen:
                self._mirror.update(str(folder), str(self._runs / folder.name), Kind.LINKED)
                # `nbp clean` may have taken it halfway through.
                if not folder.exists():
                    discard(self._runs / folder.name)

    def _update(self) -> Commits:
        commits: Commits = {}
        self._mirror.commits = commits
        for source, (target, kind) in self._folders.items():
            self._mirror.update(source, target, kind)
        for bucket in self._buckets:
            commits |= bucket.look()
        # Runs come last: a journal is made before its table is written, so it is then seen too.
        new = [run_id for run_id in self._instance.get_run_ids() if run_id not in self._seen]
        for start in range(0, len(new), 500):
            for run in self._instance.get_runs(dg.RunsFilter(run_ids=new[start : start + 500])):
                self._changing.update(filter(None, (run.run_id, run.root_run_id)))
        self._seen.update(new)
        live = self._project.runs
        for name in self._changing.intersection(os.listdir(live) if live.is_dir() else ()):  # noqa: PTH208
            self._mirror.update(str(live / name), str(self._runs / name), Kind.RUN)
        return commits

    def _look(self, earlier: Commits) -> Commits:
        found = commits_now({path: one for path, one in earlier.items() if path.startswith("/")})
        for bucket in self._buckets:
            found |= bucket.look()
        return found

    @contextmanager
    def _between_statements(self) -> Iterator[None]:
        """Keeps Spark from starting a statement in each catalog in which none is running now."""
        with ExitStack() as files:
            for pattern in ("spark", "environments/*/spark"):
                for path in self._project.state.glob(f"{pattern}/*/locks/catalog"):
                    with suppress(OSError):
                        file = path.open("a+")
                        files.enter_context(file) if try_lock(file) else file.close()
            yield


def _changed(old: Commits, new: Commits) -> str | None:
    return min((path for path, _ in old.items() ^ new.items()), default=None)
