"""The routes of workflows, validation and compute."""

from fastapi import APIRouter
from starlette.responses import Response

from notebook_platform.server.api.shared import Call, Name, Slice
from notebook_platform.service.compute import ResourceUsage, TaskSizes
from notebook_platform.service.requests import Request
from notebook_platform.service.workflow_files import NewText, WorkflowText
from notebook_platform.service.workflows import (
    PublishedVersion,
    Validation,
    WorkflowDetails,
    WorkflowSummary,
)

router = APIRouter(tags=["workflows"])


class NewVersion(Request):
    message: str | None = None


@router.get("/workflows", response_model=list[WorkflowSummary])
def list_workflows(call: Call, window: Slice) -> Response:
    """Lists the workflows, broken ones too."""
    return call.slice(call.platform.workflows.list(), window)


@router.get("/workflows/{name}", response_model=WorkflowDetails)
def show_workflow(call: Call, name: Name) -> Response:
    """Gives a workflow's tasks, parameters and schedules."""
    # Only its dump goes out: the model also holds the whole file.
    return call.answer(call.platform.workflows.show(name).model_dump())


@router.get("/workflows/{name}/file", response_model=WorkflowText)
def read_workflow_file(call: Call, name: Name) -> Response:
    """Gives a workflow's YAML, with the revision that a change must name."""
    return call.answer(call.platform.workflow_files.read(name))


@router.put("/workflows/{name}/file", response_model=WorkflowText)
def write_workflow_file(call: Call, name: Name, new: NewText) -> Response:
    """Saves a workflow's YAML, unless it has a new mistake or the file has changed meanwhile."""
    return call.answer(call.platform.workflow_files.write(name, new))


@router.get("/workflows/{name}/versions", response_model=list[PublishedVersion])
def list_versions(call: Call, name: Name, window: Slice) -> Response:
    """Lists a workflow's published versions, oldest first."""
    return call.slice(call.platform.workflows.versions(name), window)


@router.post("/workflows/{name}/versions", response_model=PublishedVersion, status_code=201)
def publish_workflow(call: Call, name: Name, new: NewVersion | None = None) -> Response:
    """Makes a numbered snapshot of a workflow's file, code and packages."""
    return call.answer(call.platform.workflows.publish(name, new.message if new else None), 201)


@router.get("/validation", response_model=Validation)
def validate(call: Call, strict: bool = False) -> Response:
    """Gives every mistake in the registry and its code."""
    return call.answer(call.platform.workflows.validate(strict=strict))


@router.get("/compute", response_model=list[ResourceUsage])
def list_compute(call: Call, window: Slice) -> Response:
    """Lists each compute resource's quota and use."""
    return call.slice(call.platform.compute.usage(), window)


@router.get("/workflows/{name}/compute", response_model=dict[str, TaskSizes | None])
def show_compute(call: Call, name: Name) -> Response:
    """Gives the sizes of a workflow's tasks."""
    return call.answer(call.platform.compute.show(name))
