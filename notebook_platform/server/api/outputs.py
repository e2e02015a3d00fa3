"""The routes of managed outputs."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field
from starlette.responses import Response

from notebook_platform.server.api.shared import Call, Limit, Name, OptionalWord, Slice
from notebook_platform.service.outputs import (
    OutputDetails,
    PublishedOutput,
    Rollback,
    Rows,
    UnpublishedOutput,
)
from notebook_platform.service.requests import Request

router = APIRouter(prefix="/outputs", tags=["outputs"])
_LAST_VERSION = 10**9


class RollbackRequest(Request):
    to: Annotated[int | None, Field(ge=1, le=_LAST_VERSION)] = None
    """The version to publish again. By default the one before the current data."""
    environment: str | None = None


@router.get("", response_model=list[PublishedOutput | UnpublishedOutput])
def list_outputs(call: Call, window: Slice, environment: OptionalWord = None) -> Response:
    """Lists the outputs, each with its current version."""
    return call.slice(call.platform.outputs.list(environment=environment), window)


@router.get("/{name}", response_model=OutputDetails)
def show_output(
    call: Call,
    name: Name,
    version: Annotated[int | None, Query(ge=1, le=_LAST_VERSION)] = None,
    environment: OptionalWord = None,
) -> Response:
    """Gives an output's columns, windows, checks and kept versions."""
    return call.answer(call.platform.outputs.show(name, version, environment=environment))


@router.get("/{name}/rows", response_model=Rows)
def read_rows(
    call: Call, name: Name, limit: Limit = 100, environment: OptionalWord = None
) -> Response:
    """Gives the first rows of an output's current version."""
    return call.answer(call.platform.outputs.rows(name, limit=limit, environment=environment))


@router.post("/{name}/rollback", response_model=Rollback)
def roll_back_output(call: Call, name: Name, request: RollbackRequest | None = None) -> Response:
    """Publishes an earlier version's data again, as a new version."""
    asked = request or RollbackRequest()
    return call.answer(
        call.platform.outputs.rollback(name, asked.to, environment=asked.environment)
    )
