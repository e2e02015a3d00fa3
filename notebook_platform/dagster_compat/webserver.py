"""Runs the stock `dagster-webserver` command with additions to its web application."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch
from urllib.parse import urlencode

from dagster_webserver import app, cli
from dagster_webserver.webserver import DagsterWebserver
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response

from notebook_platform.runtime.integrations.patches import require


@dataclass(frozen=True)
class Additions:
    """These are the parts that a caller adds to Dagster's web application."""

    middleware: Sequence[Middleware]
    """These see every request and WebSocket before Dagster does, the first one first."""
    check_graphql: Callable[[Request], Response | None]
    """Returns the response that refuses an HTTP request for GraphQL, or None to let it run."""
    notebook_headers: Mapping[str, str]
    """These go out with every rendered notebook."""


def webserver_class(additions: Additions) -> type[DagsterWebserver[Any, Any]]:
    """Returns Dagster's web server class with the additions built in."""

    # Endpoints are overridden, not matched by path, since each answers at several spellings.
    class Webserver(DagsterWebserver[Any, Any]):
        def build_middleware(self) -> list[Middleware]:
            return [*additions.middleware, *super().build_middleware()]

        async def graphql_http_endpoint(self, request: Request) -> Any:
            return additions.check_graphql(request) or await super().graphql_http_endpoint(request)

        async def download_notebook(self, request: Request) -> Any:
            with self.request_context(request) as context:
                names = context.code_location_names
            query = dict(request.query_params)
            # An old link names the location as it was called when its run began.
            if len(names) == 1 and query.get("repoLocName") != names[0]:
                text = urlencode(query | {"repoLocName": names[0]})
                request = Request({**request.scope, "query_string": text.encode()}, request.receive)
            response = await super().download_notebook(request)
            response.headers.update(additions.notebook_headers)
            return response

    # An override that Dagster no longer calls would leave the server open without a word.
    require(DagsterWebserver, *(name for name, one in vars(Webserver).items() if callable(one)))
    return Webserver


def run_webserver(additions: Additions) -> None:
    """Serves until a signal comes, reading the options of `dagster-webserver` from `sys.argv`."""
    require(app, "DagsterWebserver")
    with patch.object(app, "DagsterWebserver", webserver_class(additions)):
        cli.main()
