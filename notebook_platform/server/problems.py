"""The one form in which the server tells a program why a request was refused."""

import re
from collections.abc import Mapping
from http import HTTPStatus

from pydantic import BaseModel
from starlette.responses import Response

from notebook_platform.base.errors import Conflict, Forbidden, NbpError, NotFound, TaskError
from notebook_platform.registry.findings import Diagnostic, RegistryError
from notebook_platform.service.json_text import json_text
from notebook_platform.service.remote.connection import ANY_REMEDY

_KINDS = {
    Forbidden: (HTTPStatus.FORBIDDEN, "PermissionDenied"),
    NotFound: (HTTPStatus.NOT_FOUND, "NotFound"),
    Conflict: (HTTPStatus.CONFLICT, "Conflict"),
}


class Problem(BaseModel):
    code: str
    """This is a code of docs/api.md or docs/errors.md."""
    place: str
    """This is a place in a file, a key of the request, or else the request's path."""
    message: str
    remedy: str
    diagnostics: list[Diagnostic] = []
    """For a file with mistakes, these are all of them."""

    def response(self, status: int, headers: Mapping[str, str] | None = None) -> Response:
        body = json_text(self).encode(errors="backslashreplace")
        return Response(body, status, headers, "application/json")


def worded(code: str, place: str, text: str) -> Problem:
    """Returns the problem of a text whose first sentence is the cause, and the rest the remedy."""
    cause, *remedy = re.split(r"(?<=[.?])\s+(?=[A-Z`])", text, maxsplit=1)
    return Problem(code=code, place=place, message=cause, remedy="".join(remedy) or ANY_REMEDY)


def response_to(error: NbpError, place: str) -> Response:
    if isinstance(error, RegistryError) and error.diagnostics:
        first = error.diagnostics[0]
        return Problem(
            code="InvalidWorkflow",
            place=f"{first.file}:{first.line}:{first.column}",
            message=first.message,
            remedy=first.hint or "Correct the file.",
            diagnostics=error.diagnostics,
        ).response(HTTPStatus.UNPROCESSABLE_ENTITY)
    usual = str(error.code) if isinstance(error, TaskError) else "BadInput"
    status, code = _KINDS.get(type(error), (HTTPStatus.UNPROCESSABLE_ENTITY, usual))
    return worded(code, place, str(error)).response(status)
