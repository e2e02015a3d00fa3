"""Builds the API's application, and turns every error into a `Problem`."""

from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dagster as dg
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.responses import Response

from notebook_platform.base.errors import NbpError
from notebook_platform.dagster_compat.outages import is_outage
from notebook_platform.server.api import administration, outputs, runs, schedules, workflows
from notebook_platform.server.credentials import actor_of
from notebook_platform.server.gate import API, MAX_API_BYTES, too_large
from notebook_platform.server.problems import Problem, response_to, worded
from notebook_platform.server.refusals import could_change, log_refusal

_DOCUMENT = f"The routes are in {API}/openapi.json."


def build_api(root: Path, instance: dg.DagsterInstance) -> FastAPI:
    api = FastAPI(
        title="Notebook Platform",
        version=version("notebook-platform"),
        # Those pages load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={
            "4XX": {"model": Problem, "description": "The request was refused."},
            "5XX": {"model": Problem, "description": "The server could not do it."},
        },
        # The gate checks the token. This only names it in the document.
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={
            NbpError: _refused,
            RequestValidationError: _malformed,
            HTTPException: _unrouted,
            Exception: _failed,
        },
    )
    api.state.root, api.state.instance = root, instance
    for module in (workflows, runs, schedules, outputs, administration):
        api.include_router(module.router)
    return api


async def _refused(request: Request, error: NbpError) -> Response:
    return response_to(error, request.scope["path"])


async def _malformed(request: Request, error: RequestValidationError) -> Response:
    first: dict[str, Any] = error.errors()[0]
    message = f"{first['msg'].removeprefix('Value error, ').rstrip('.')}."
    remedy = f"Correct it. What each route takes is in {API}/openapi.json."
    if isinstance(error.body, bytes):
        message, remedy = "The body is not JSON.", "Send it with Content-Type: application/json."
    place = ".".join(map(str, first["loc"]))
    problem = Problem(code="BadInput", place=place, message=message, remedy=remedy)
    return _logged(request, problem.response(HTTPStatus.UNPROCESSABLE_ENTITY))


async def _unrouted(request: Request, error: HTTPException) -> Response:
    code, text = {
        404: ("NotFound", f"There is no such route. {_DOCUMENT}"),
        405: ("BadInput", f"This route takes no {request.method}. {_DOCUMENT}"),
        413: ("TooLarge", too_large(MAX_API_BYTES)),
    }.get(error.status_code, ("BadInput", f"{error.detail}. Send a JSON object in UTF-8."))
    problem = worded(code, request.scope["path"], text)
    return _logged(request, problem.response(error.status_code, error.headers))


def _logged(request: Request, refusal: Response) -> Response:
    if could_change(request.scope):
        log_refusal(request.app.state.root, actor_of(request), request.scope, refusal.status_code)
    return refusal


async def _failed(request: Request, error: Exception) -> Response:
    # The error's own text may hold a password. Starlette logs it.
    if is_outage(error):
        text = "The database does not answer, or the disk is full. Try again later."
        return worded("Unavailable", request.scope["path"], text).response(
            HTTPStatus.SERVICE_UNAVAILABLE
        )
    text = f"The server failed with {type(error).__name__}. Its log has the cause."
    return worded("InternalError", request.scope["path"], text).response(
        HTTPStatus.INTERNAL_SERVER_ERROR
    )
