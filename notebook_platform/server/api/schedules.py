"""The routes of schedules and triggers. A `workflow` may also be a notebook's path."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field
from starlette.responses import Response

from notebook_platform.server.api.shared import LINE, Call, OptionalWord, Slice, Word
from notebook_platform.service.requests import Request
from notebook_platform.service.schedules import (
    Clone,
    DeletedSchedule,
    HistoryEntry,
    ScheduleChanges,
    ScheduleDetails,
)

router = APIRouter(prefix="/schedules", tags=["schedules"])


class Selection(Request):
    workflow: Annotated[str, Field(max_length=1000, pattern=LINE)]
    name: Annotated[str | None, Field(max_length=200, pattern=LINE)] = None


class NewSchedule(ScheduleChanges, Selection):
    paused: bool = False


class ScheduleEdit(ScheduleChanges, Selection):
    unset: list[str] = []
    """The keys to remove, such as `end` or `parameters.limit`."""


@router.get("", response_model=list[ScheduleDetails])
def list_schedules(call: Call, window: Slice, workflow: OptionalWord = None) -> Response:
    """Lists schedules and triggers, with their next and last run."""
    return call.slice(call.platform.schedules.list(workflow), window)


@router.post("", response_model=ScheduleDetails, status_code=201)
def add_schedule(call: Call, new: NewSchedule) -> Response:
    """Adds a schedule to a workflow, or schedules a notebook as a new workflow."""
    return call.answer(call.platform.schedules.add(new.workflow, new, new.name, new.paused), 201)


@router.patch("", response_model=ScheduleDetails)
def edit_schedule(call: Call, edit: ScheduleEdit) -> Response:
    """Changes a schedule. What is not given stays."""
    return call.answer(call.platform.schedules.edit(edit.workflow, edit, edit.name, edit.unset))


@router.delete("", response_model=DeletedSchedule)
def delete_schedule(call: Call, workflow: Word, name: OptionalWord = None) -> Response:
    """Removes a schedule or a trigger."""
    return call.answer(call.platform.schedules.delete(workflow, name))


@router.post("/pause", response_model=list[ScheduleDetails])
def pause_schedules(call: Call, chosen: Selection) -> Response:
    """Turns off a workflow's schedules and triggers, or the one named."""
    return call.answer(call.platform.schedules.pause(chosen.workflow, chosen.name))


@router.post("/resume", response_model=list[ScheduleDetails])
def resume_schedules(call: Call, chosen: Selection) -> Response:
    """Turns them on. What fell due during the pause is not made up."""
    return call.answer(call.platform.schedules.resume(chosen.workflow, chosen.name))


@router.post("/clone", response_model=Clone, status_code=201)
def clone_workflow(call: Call, chosen: Selection) -> Response:
    """Copies a workflow under `name`, with its schedules and triggers paused."""
    return call.answer(call.platform.schedules.clone(chosen.workflow, chosen.name), 201)


@router.get("/next", response_model=list[datetime])
def next_times(
    call: Call,
    workflow: Word,
    name: OptionalWord = None,
    after: OptionalWord = None,
    count: Annotated[int, Query(ge=1, le=1000)] = 5,
) -> Response:
    """Gives the next times at which a workflow's schedules fire."""
    return call.answer(call.platform.schedules.next(workflow, name, after=after, count=count))


@router.get("/history", response_model=list[HistoryEntry])
def schedule_history(
    call: Call, workflow: Word, window: Slice, name: OptionalWord = None
) -> Response:
    """Lists the runs that were started, and why a trigger started none, latest first."""
    limit = window.offset + window.limit + 1
    return call.slice(call.platform.schedules.history(workflow, name, limit=limit), window)
