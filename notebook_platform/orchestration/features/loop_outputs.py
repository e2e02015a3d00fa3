"""Keeps the files that a loop's iterations write, until the loop publishes them together.

They wait in the run's folder, so `nbp clean` keeps them for as long as the run's notebooks.
"""

import hashlib
import json
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from notebook_platform.base.atomic import discard
from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution.attempt import Outcome
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features.managed_outputs import tables_of
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.staged_files import seal
from notebook_platform.outputs.storage import sizes_in
from notebook_platform.outputs.views import lay_out
from notebook_platform.registry.project import Project
from notebook_platform.registry.system_parameters import location_name

_FOLDER = "unpublished"
_Listing = dict[str, dict[str, int]]
"""The size of each file by its path, for each output by its key."""


class KeptFiles(BaseModel):
    """The files of an iteration that succeeded."""

    folder: str
    """Holds a folder for each output. It is relative to the project's runs."""
    digest: str
    built_on: dict[str, str] = {}
    """The task's `built_on` when the iteration ended."""


def run_iteration(
    context: TaskContext, run: Callable[[TaskContext], Outcome]
) -> tuple[Outcome, KeptFiles | None]:
    """Runs one try of an iteration with empty locations of its own, which only a success keeps."""
    project, task = context.run.project, context.task
    if not task.outputs:
        return run(context), None
    parent = _folder(project, context.run.run_id, context.run.workflow.name, task.name)
    folder = parent / f"{context.iteration}-{secrets.token_hex(4)}"
    variables = {**context.system_parameters, "location": str(folder / task.outputs[0].key)}
    for output in task.outputs:
        (folder / output.key).mkdir(parents=True)
        variables |= dict.fromkeys(map(location_name, output.names), str(folder / output.key))
    outcome = run(replace(context, system_parameters=variables))
    if outcome.error_code is None:
        try:
            # What a link leads to may be gone by the time of a repair, or be the next item's.
            listing = {one.key: seal(folder / one.key, one.name) for one in task.outputs}
        except TaskError as error:
            outcome.error_code, outcome.message = error.code, error.message
        else:
            place = str(folder.relative_to(project.runs))
            digest, built_on = _digest(context, listing), dict(context.built_on)
            return outcome, KeptFiles(folder=place, digest=digest, built_on=built_on)
    discard(folder)
    return outcome, None


def are_intact(context: TaskContext, kept: KeptFiles | None) -> bool:
    """Returns whether an earlier iteration's files can stand for a new one's."""
    if kept is None:
        return not context.task.outputs
    for key in kept.built_on:
        # Reading it also makes publishing refuse the files if it changes from now on.
        tables_of(context).get(key)
    is_current = kept.built_on.items() <= dict(context.built_on).items()
    return is_current and _listing(context, kept) is not None


def gather(context: TaskContext, iterations: Sequence[KeptFiles | None]) -> None:
    """Copies every iteration's files into the task's own locations. It raises `TaskError`."""
    folders, listings = [], []
    for number, kept in enumerate(iterations if context.task.outputs else (), 1):
        if kept is None or (listing := _listing(context, kept)) is None:
            raise output_error(
                f"The files of iteration {number} were changed or deleted before the loop could "
                "publish them. A retry or a repair runs it again."
            )
        folders.append(context.run.project.runs / kept.folder)
        listings.append(listing)
    for output in context.task.outputs:
        if not iterations and not output.allow_empty:
            raise TaskError(
                ErrorCode.OUTPUT_NOT_WRITTEN,
                f'The list is empty, so the loop wrote no data for its output "{output.name}". '
                "Set allow_empty: true on the output to publish that.",
            )
        location = Path(context.system_parameters[location_name(output.name)])
        layouts = lay_out([listing[output.key] for listing in listings])
        for folder, layout in zip(folders, layouts, strict=True):
            if context.cancel.is_set():
                raise TaskError(ErrorCode.CANCELED, "it was canceled")
            _copy(folder / output.key, layout, location, output.name)


@contextmanager
def kept_until_decided(context: TaskContext) -> Iterator[None]:
    """Surrounds publishing, and deletes the iterations' files once they are published or refused.

    A repair that kept refused files would only be refused again, however the code was mended.
    """
    run = context.run
    place = (run.project, (run.run_id, *run.earlier_run_ids), run.workflow.name, context.task.name)
    try:
        yield
    except TaskError as error:
        # A failure of the storage has a cause, and like a cancel it says nothing of the files.
        if error.code not in (ErrorCode.CANCELED, ErrorCode.TIMEOUT) and error.__cause__ is None:
            discard_kept(*place)
        raise
    discard_kept(*place)


def discard_kept(project: Project, run_ids: Iterable[str], workflow: str, task: str) -> None:
    for run_id in run_ids:
        discard(_folder(project, run_id, workflow, task))


def _folder(project: Project, run_id: str, workflow: str, task: str) -> Path:
    return project.task_folder(run_id, workflow, task) / _FOLDER


def _listing(context: TaskContext, kept: KeptFiles | None) -> _Listing | None:
    """Lists an iteration's files, or returns `None` unless they are all as it left them."""
    if kept is None or not (folder := context.run.project.runs / kept.folder).is_dir():
        return None
    listing = {one.key: sizes_in(folder / one.key) or {} for one in context.task.outputs}
    return listing if _digest(context, listing) == kept.digest else None


def _digest(context: TaskContext, listing: _Listing) -> str:
    # A re-execution of all tasks may have another environment or window, whose data these are not.
    facts = [context.run.environment.name, context.system_parameters["fromTime"]]
    facts.append(context.system_parameters["toTime"])
    return hashlib.sha256(json.dumps([facts, listing], sort_keys=True).encode()).hexdigest()[:16]


def _copy(source: Path, layout: dict[str, str], location: Path, name: str) -> None:
    # Moving them would lose every iteration's work to a kill or an outage during publishing.
    try:
        for file, placed in layout.items():
            (location / placed).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / file, location / placed)
    except OSError as error:
        raise output_error(
            f'Cannot gather the iterations\' files for "{name}": {error}. '
            "Check that the disk has room, and repair the run."
        ) from None
