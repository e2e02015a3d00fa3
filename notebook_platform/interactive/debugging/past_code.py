"""Lays out the code that a past attempt ran, where a run's features look for it."""

import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.execution.redaction import REDACTED
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.features.pinned_code import run_code_of
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.provenance import AttemptRecord
from notebook_platform.registry.models.workflow import Task
from notebook_platform.sources.kept_files import KeptFiles, code_in, digest_of
from notebook_platform.sources.repositories import start_fetches
from notebook_platform.sources.run_code import RunCode
from notebook_platform.sources.source import Source, mirrored


def restore(
    run: RunContext,
    task: Task,
    record: AttemptRecord,
    cancel: threading.Event,
    on_difference: Callable[[str], None],
) -> Source:
    """Returns the task's file as the attempt had it. `run.folder` is the session's own."""
    code, file, root = run_code_of(run), task.spec.code, run.project.root
    assert file and record.file
    _check_out(run, code, task, cancel)
    if file.git:
        source = code.source(file, task.spec.code_format)
        _add_written_files(run, source.root)
    elif code.version:
        source = code.source(file, task.spec.code_format)
        assert source.pinned
        if code.snapshot:
            source = replace(source, pinned=shutil.copytree(source.pinned, code.mirror))
    else:
        source = Source(root, root / record.file, code.mirror, code.writes)
        # The working folder may have been renamed since.
        source.path.parent.mkdir(parents=True, exist_ok=True)
    kept = KeptFiles(run.project, run.run_id)
    for label, digest in record.code.items():
        live = source.root / label
        copy = mirrored(source.root, source.pinned, live) if source.pinned else live
        if _holds(copy, digest) or not (source.pinned or live.is_relative_to(source.root)):
            continue
        if _holds(live, digest):
            # A kept notebook has lost its outputs, and would pass for one that was edited.
            write_file(copy, live.read_bytes())
            continue
        if (content := kept.read(digest)) is None:
            raise NbpError(f"The run's copy of {label} is gone, so the attempt cannot be debugged.")
        write_file(copy, content)
        if REDACTED.encode() in content:
            on_difference(f"{label} held the text of a secret, which reads {REDACTED} here.")
    return source


def _check_out(run: RunContext, code: RunCode, task: Task, cancel: threading.Event) -> None:
    assert task.spec.code
    if (origin := code.origin_of(task.spec.code)) is None:
        return
    if (commit := tags.recorded_commits(run.tags).get(origin.key)) is None:
        raise NbpError(f"The run has no commit of {origin.label}, so it has no code to debug.")
    for fetch in list(start_fetches(run.project, [origin.at(commit)], code.run_as)):
        fetch.wait(cancel)


def _add_written_files(run: RunContext, checkout: Path) -> None:
    """Adds what the run's tasks wrote into their checkout, which outlasts the rest of it."""
    left = run.project.run_folder(run.run_id) / checkout.relative_to(run.folder)
    if left.is_dir():
        ignored = shutil.ignore_patterns(".git", "__pycache__")
        with suppress(shutil.Error):
            shutil.copytree(left, checkout, ignore=ignored, dirs_exist_ok=True)


def _holds(file: Path, digest: str) -> bool:
    return file.is_file() and digest_of(code_in(file)) == digest
