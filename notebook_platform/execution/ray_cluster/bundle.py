"""Packs what a Ray job needs: its code, its local requirements and the platform's runtime."""

import io
import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution.packages.installer import wanted_by
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.notebooks.analysis.requirements import Requirements
from notebook_platform.registry.models.sources import RayScript
from notebook_platform.registry.task_types.code import RaySpec
from notebook_platform.sources.package_files import source_files
from notebook_platform.sources.source import Source
from notebook_platform.sources.used_code import used_files

OWN_FOLDER = ".nbp-job"
WORKING_FOLDER = "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"
"""Ray puts the unpacked bundle's path in place of this."""
MAX_BYTES = 100 * 2**20
"""The Jobs API takes no larger request."""
_PLATFORM = Path(__file__).parents[2]


@dataclass(frozen=True)
class Bundle:
    content: bytes
    requirements: list[str]
    """The lines for pip, whose local files are in the bundle."""


def bundle_of(running: RunningAttempt, own: Requirements) -> Bundle:
    source, settings = running.attempt.source, RaySpec.of(running.attempt.task)
    assert isinstance(settings, RayScript)
    paths = {path for path, _ in used_files(source, "script")} | {*_named(source, settings)}
    if outside := sorted(path for path in paths if not path.is_relative_to(source.root)):
        raise _refusal(f"{outside[0]} is outside the project, and cannot be sent. Move it inside.")
    files = {str(path.relative_to(source.root)): source.as_pinned(path) for path in paths}
    ours = (
        _PLATFORM / "__init__.py",
        *_PLATFORM.glob("base/*.py"),
        *_PLATFORM.glob("runtime/**/*.py"),
    )
    files |= {f"{OWN_FOLDER}/{path.relative_to(_PLATFORM.parent)}": path for path in ours}
    wanted = wanted_by(running, own)
    lines = wanted.lines
    # A folder's address is also the start of those of the files in it.
    for number, path in enumerate(map(Path, sorted(wanted.files, key=len, reverse=True))):
        place = Path(OWN_FOLDER, str(number), path.name)
        files |= {str(place / one.relative_to(path)): one for one in source_files(path)}
        address = f"file://{WORKING_FOLDER}{Path('/', place).as_uri().removeprefix('file://')}"
        lines = [line.replace(path.as_uri(), address).removeprefix("-e ") for line in lines]
    if (size := sum(file.stat().st_size for file in files.values())) > MAX_BYTES:
        largest = max(files, key=lambda name: files[name].stat().st_size)
        raise _refusal(
            f"The job's files come to {size >> 20} MiB, and Ray takes {MAX_BYTES >> 20}. The "
            f"largest is {largest}. Keep data in a managed output or a bucket."
        )
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, file in sorted(files.items()):
            archive.write(file, name)
    return Bundle(content.getvalue(), lines)


def _named(source: Source, settings: RayScript) -> Iterator[Path]:
    for pattern in settings.files:
        inner = os.path.normpath(pattern.lstrip("/"))
        found = [source.root] if inner == "." else list(source.root.glob(inner))
        if not found:
            message = f"{pattern}: File Does Not Exist at Path. Correct files: under ray:."
            raise TaskError(ErrorCode.FILE_DOES_NOT_EXIST, message)
        yield from (Path(os.path.normpath(file)) for path in found for file in source_files(path))


def _refusal(message: str) -> TaskError:
    return TaskError(ErrorCode.INVALID_WORKFLOW, message)
