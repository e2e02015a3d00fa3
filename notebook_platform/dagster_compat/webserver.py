"""Runs the stock `dagster-webserver` command with additions to its web application."""

import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Protocol
from unittest.mock import patch
from urllib.parse import urlencode

import dagster as dg
from dagster._core.workspace.context import WorkspaceRequestContext
from dagster._core.workspace.permissions import PermissionResult, Permissions
from dagster_shared.error import SerializableErrorInfo
from dagster_webserver import app, cli
from dagster_webserver.webserver import DagsterWebserver
from graphql import GraphQLSchema
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from notebook_platform.base.errors import Forbidden
from notebook_platform.dagster_compat.outages import check_pooled_connections
from notebook_platform.dagster_compat.runs import root_cause
from notebook_platform.runtime.integrations.patches import require

__all__ = ["Additions", "Host", "Permissions", "Policy", "run_webserver", "webserver_class"]

Endpoint = Callable[[Request], Awaitable[Response]]


class Policy(Protocol):
    """Says what the sender of a request may do in Dagster's own endpoints.

    Each method that takes an endpoint answers in its place, and may call it.
    """

    def guard_schema(self, schema: GraphQLSchema) -> None: ...

    def graphql_middleware(self, context: Any) -> list[Any]: ...

    def denial(self, connection: HTTPConnection, permission: Permissions) -> str | None: ...

    def shows_settings(self, connection: HTTPConnection) -> bool: ...

    def index(self, request: Request, page: Response) -> Response: ...

    async def graphql(self, request: Request, stock: Endpoint) -> Response: ...

    async def notebook(self, request: Request, stock: Endpoint) -> Response: ...

    async def log_file(self, request: Request, stock: Endpoint) -> Response: ...

    async def debug_file(self, request: Request, stock: Endpoint) -> Response: ...

    async def asset_report(self, request: Request, stock: Endpoint) -> Response: ...


@dataclass(frozen=True)
class Additions:
    """These are the parts that a caller adds to Dagster's web application."""

    middleware: Sequence[Middleware]
    """These see every request first. They must make the path prefix the scope's `root_path`."""
    routes: Sequence[BaseRoute]
    policy: Policy


@dataclass(frozen=True)
class Host:
    """This is what Dagster's web server has to build the additions on."""

    process_context: Any
    prefix: str

    @property
    def instance(self) -> dg.DagsterInstance:
        instance: dg.DagsterInstance = self.process_context.instance
        return instance

    def load_error(self) -> str | None:
        """Returns why a code location cannot be used, if one cannot."""
        for entry in self.process_context.get_current_workspace().code_location_entries.values():
            if entry.load_error:
                return root_cause(entry.load_error)
            if client := getattr(entry.code_location, "client", None):
                listed = dg.deserialize_value(client.list_repositories())
                if isinstance(listed, SerializableErrorInfo):
                    return root_cause(listed)
        return None


def _context_class(policy: Policy) -> type[WorkspaceRequestContext]:
    class Context(WorkspaceRequestContext):
        source: Any

        @property
        def permissions(self) -> Mapping[str, PermissionResult]:
            return self._narrowed(super().permissions)

        def permissions_for_location(self, *, location_name: str) -> Mapping[str, PermissionResult]:
            return self._narrowed(super().permissions_for_location(location_name=location_name))

        @property
        def show_instance_config(self) -> bool:
            return policy.shows_settings(self.source)

        def _narrowed(self, stock: Mapping[str, PermissionResult]) -> dict[str, PermissionResult]:
            denials = {name: policy.denial(self.source, Permissions(name)) for name in stock}
            return {
                name: PermissionResult(False, denials[name]) if denials[name] else result
                for name, result in stock.items()
            }

    require(
        WorkspaceRequestContext, "permissions", "permissions_for_location", "show_instance_config"
    )
    return Context


def webserver_class(build: Callable[[Host], Additions]) -> type[DagsterWebserver[Any, Any]]:
    """Returns Dagster's web server class with the additions built in."""

    # Endpoints are overridden, not matched by path, since each answers at several spellings.
    class Webserver(DagsterWebserver[Any, Any]):
        def __init__(self, process_context: Any, prefix: str = "", *more: Any) -> None:
            self._additions = build(Host(process_context, prefix))
            self._policy = self._additions.policy
            self._context_class = _context_class(self._policy)
            super().__init__(process_context, prefix, *more)
            self._policy.guard_schema(self._graphene_schema.graphql_schema)

        def build_middleware(self) -> list[Middleware]:
            return [*self._additions.middleware, *super().build_middleware()]

        def build_routes(self) -> list[BaseRoute]:
            with patch.object(self, "_app_path_prefix", ""):
                # Dagster's routes end in one that matches every path.
                return [*self._additions.routes, *super().build_routes()]  # type: ignore[no-untyped-call]

        def _make_request_context(self, conn: HTTPConnection) -> Any:
            context = super()._make_request_context(conn)
            context.__class__ = self._context_class
            return context

        async def gen_graphql_response(self, request_context: Any, *more: Any, **named: Any) -> Any:
            # Middleware slows every field, so only the requests that need it get any.
            server = copy.copy(self)
            server._graphql_middleware = self._policy.graphql_middleware(request_context)
            return await DagsterWebserver.gen_graphql_response(
                server, request_context, *more, **named
            )

        def _determine_status_code(self, resolver_errors: Any, captured_errors: Any) -> int:
            if any(isinstance(one.original_error, Forbidden) for one in resolver_errors or ()):
                return HTTPStatus.FORBIDDEN
            return super()._determine_status_code(resolver_errors, captured_errors)

        def index_html_endpoint(self, request: Request) -> Response:
            return self._policy.index(request, super().index_html_endpoint(request))

        async def graphql_http_endpoint(self, request: Request) -> Any:
            return await self._policy.graphql(request, super().graphql_http_endpoint)

        async def download_notebook(self, request: Request) -> Any:
            with self.request_context(request) as context:
                names = context.code_location_names
            query = dict(request.query_params)
            # An old link names the location as it was called when its run began.
            if len(names) == 1 and query.get("repoLocName") != names[0]:
                text = urlencode(query | {"repoLocName": names[0]})
                request = Request({**request.scope, "query_string": text.encode()}, request.receive)
            return await self._policy.notebook(request, super().download_notebook)

        async def download_captured_logs_endpoint(self, request: Request) -> Any:
            return await self._policy.log_file(request, super().download_captured_logs_endpoint)

        async def download_debug_file_endpoint(self, request: Request) -> Any:
            return await self._policy.debug_file(request, super().download_debug_file_endpoint)

        async def report_asset_materialization_endpoint(self, request: Request) -> Any:
            stock = super().report_asset_materialization_endpoint
            return await self._policy.asset_report(request, stock)

        async def report_asset_check_endpoint(self, request: Request) -> Any:
            return await self._policy.asset_report(request, super().report_asset_check_endpoint)

        async def report_asset_observation_endpoint(self, request: Request) -> Any:
            stock = super().report_asset_observation_endpoint
            return await self._policy.asset_report(request, stock)

    # An override that Dagster no longer calls would leave the server open without a word.
    require(DagsterWebserver, *(name for name, one in vars(Webserver).items() if callable(one)))
    return Webserver


def run_webserver(build: Callable[[Host], Additions]) -> None:
    """Serves until a signal comes, reading the options of `dagster-webserver` from `sys.argv`."""
    require(app, "DagsterWebserver")
    check_pooled_connections()
    with patch.object(app, "DagsterWebserver", webserver_class(build)):
        cli.main()
