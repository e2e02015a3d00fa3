"""What all routes share: the caller's platform, the answer's form, and pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import Depends, Header, Path, Query, Request
from starlette.responses import Response

from notebook_platform.server.credentials import actor_of
from notebook_platform.service import Platform
from notebook_platform.service.json_text import json_text
from notebook_platform.service.remote.connection import EVERY_FIELD

LINE = r"^[^\x00-\x1f]+$"
Name = Annotated[str, Path(max_length=200, pattern=LINE)]
Word = Annotated[str, Query(max_length=1000, pattern=LINE)]
OptionalWord = Annotated[str | None, Query(max_length=1000, pattern=LINE)]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items that the page holds.")]
IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1, max_length=200, description="A retry with the same key gives the same run."
    ),
]


class _Call:
    """This is one request, with the platform as its sender may use it."""

    def __init__(self, request: Request) -> None:
        state, self._request = request.app.state, request
        self.platform = Platform(state.root, actor=actor_of(request), instance=state.instance)

    def answer(self, document: Any, status: int = 200) -> Response:
        every_field = self._request.headers.get("prefer") == EVERY_FIELD
        body = json_text(document, every_field=every_field).encode(errors="backslashreplace")
        return Response(body, status, {"Cache-Control": "no-store"}, "application/json")

    def page(self, items: Sequence[Any], **following: object) -> Response:
        """Answers with a list. `following` are the query's changes for the next page, if any."""
        response = self.answer(items)
        if following:
            query = urlencode({**self._request.query_params, **following})
            response.headers["Link"] = f'<{quote(self._request.scope["path"])}?{query}>; rel="next"'
        return response

    def slice(self, items: Sequence[Any], window: "_Slice") -> Response:
        end = window.offset + window.limit
        return self.page(items[window.offset : end], **({"offset": end} if items[end:] else {}))


@dataclass
class _Slice:
    limit: Limit = 100
    offset: Annotated[int, Query(ge=0, le=10**9, description="The items to skip.")] = 0


# A plain function would cost each request a trip to another thread.
async def _call(request: Request) -> _Call:
    return _Call(request)


Call = Annotated[_Call, Depends(_call)]
Slice = Annotated[_Slice, Depends()]
