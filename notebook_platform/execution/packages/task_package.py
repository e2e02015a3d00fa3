"""Says what to install for a wheel task."""

from pathlib import Path

from notebook_platform.execution.attempt import Attempt
from notebook_platform.registry.task_types.wheel import WheelSpec
from notebook_platform.sources.package_files import (
    fingerprint,
    package_file,
    package_of,
    source_files,
)


def local_package(attempt: Attempt) -> Path | None:
    """Returns a wheel task's file or folder as the run pinned it, if it has one."""
    source, wheel = attempt.source, WheelSpec.of(attempt.task)
    if not wheel.location:
        # An index may have a stranger's package of the same name as the project's folder.
        folder = source.root / wheel.package.removesuffix(wheel.extras)
        return folder if folder.is_dir() and package_file(folder) else None
    live, pinned = map(package_of, (source.path, source.as_pinned(source.path)))
    # In its own place a build finds its repository and its neighbours, and is cached for all runs.
    if live == pinned or fingerprint(live) == fingerprint(pinned):
        return live
    writes = source.writes
    is_generated = (
        writes and not writes.version and any(map(writes.has_written, source_files(live)))
    )
    return live if is_generated else pinned


def package_lines(attempt: Attempt) -> tuple[str, ...]:
    """Returns the requirement for a wheel task's package, and none for another task."""
    if not (wheel := WheelSpec.of(attempt.task)):
        return ()
    if attempt.package is None:
        path = local_package(attempt)
        attempt.package = path.as_uri() + wheel.extras if path else wheel.package
    return (attempt.package,)
