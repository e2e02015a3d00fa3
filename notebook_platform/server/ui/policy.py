"""Answers Dagster's web server's questions about what a request's sender may do and see."""

import re
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

from graphql import GraphQLObjectType, GraphQLSchema
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from notebook_platform.access.audit import acting
from notebook_platform.access.roles import ANYTHING, Action, grant_in_words
from notebook_platform.base.errors import Forbidden
from notebook_platform.dagster_compat.graphql_schema import instigator_of
from notebook_platform.dagster_compat.webserver import Endpoint, Host, Permissions
from notebook_platform.registry.models.access import Role
from notebook_platform.registry.project import Project
from notebook_platform.server.credentials import actor_of
from notebook_platform.server.gate import check_graphql
from notebook_platform.server.refusals import log_refusal
from notebook_platform.server.sign_in import PAGES
from notebook_platform.server.ui.launches import guard_storage
from notebook_platform.server.ui.mutations import guard_mutations
from notebook_platform.server.ui.reading import HIDDEN, Reader
from notebook_platform.server.ui.subjects import REFUSAL, Caller

# A cell's output may hold scripts. Charts need them, so they run, but with the origin "null".
SANDBOX = {"Content-Security-Policy": "sandbox allow-scripts"}
_ACTIONS = {
    Permissions.LAUNCH_PIPELINE_EXECUTION: Action.START,
    Permissions.LAUNCH_PIPELINE_REEXECUTION: Action.REPAIR,
    Permissions.TERMINATE_PIPELINE_EXECUTION: Action.CANCEL,
    Permissions.LAUNCH_PARTITION_BACKFILL: Action.BACKFILL,
    Permissions.CANCEL_PARTITION_BACKFILL: Action.CANCEL_BACKFILL,
    Permissions.START_SCHEDULE: Action.RESUME,
    Permissions.STOP_RUNNING_SCHEDULE: Action.PAUSE,
    Permissions.EDIT_SENSOR: Action.PAUSE,
    Permissions.SCHEDULE_DRY_RUN: Action.PREVIEW,
    Permissions.SENSOR_DRY_RUN: Action.PREVIEW,
    Permissions.UPDATE_SENSOR_CURSOR: Action.SET_CURSOR,
    Permissions.RELOAD_REPOSITORY_LOCATION: Action.RELOAD,
    Permissions.RELOAD_WORKSPACE: Action.RELOAD,
    Permissions.REPORT_RUNLESS_ASSET_EVENTS: Action.REPORT_ASSET,
}
"""These only grey out the UI's buttons. What decides is `mutations.py`."""


class UiPolicy:
    def __init__(self, root: Path, host: Host) -> None:
        self._root, self._host = root, host

    def guard_schema(self, schema: GraphQLSchema) -> None:
        guard_mutations(schema, self._root)
        guard_storage(self._host.instance)
        assert schema.subscription_type
        for field in schema.subscription_type.fields.values():
            field.subscribe = self._guarded_subscription(field.subscribe)
        link, state = (schema.type_map[name] for name in ("UrlMetadataEntry", "InstigationState"))
        assert isinstance(link, GraphQLObjectType) and isinstance(state, GraphQLObjectType)
        for field in (state.fields["hasStartPermission"], state.fields["hasStopPermission"]):
            field.resolve = self._guarded_switch(field.resolve)
        # Stored links to notebooks and child runs start at the server's root.
        link.fields["url"].resolve = lambda entry, info: re.sub(
            "^(?=/(?!/))", lambda _: self._host.prefix, entry.url
        )

    def _guarded_switch(self, stock: Any) -> Any:
        def is_enabled(state: Any, info: Any) -> bool:
            caller = Caller(Project(self._root), info.context)
            return bool(stock(state, info)) and (
                caller.actor.may(Action.PAUSE)
                or caller.actor.may(Action.PAUSE, caller.of_instigator(*instigator_of(state, info)))
            )

        return is_enabled

    def _guarded_subscription(self, stock: Any) -> Any:
        def subscribe(parent: Any, info: Any, **arguments: Any) -> Any:
            if not all(
                one.sees_arguments(arguments) for one in self.graphql_middleware(info.context)
            ):
                raise Forbidden(HIDDEN)
            return stock(parent, info, **arguments)

        return subscribe

    def graphql_middleware(self, context: Any) -> list[Reader]:
        if actor_of(context.source).may(Action.VIEW):
            return []
        return [Reader(Caller(Project(self._root), context))]

    def denial(self, connection: HTTPConnection, permission: Permissions) -> str | None:
        action = _ACTIONS.get(permission, Action.ADMINISTER)
        return (
            None
            if actor_of(connection).may(action, ANYTHING)
            else f"This takes the role {action.role}."
        )

    def shows_settings(self, connection: HTTPConnection) -> bool:
        # dagster.yaml may hold the database's password.
        return actor_of(connection).may(Action.ADMINISTER)

    def index(self, request: Request, page: Response) -> Response:
        actor = actor_of(request)
        nonce = re.findall(r"'nonce-(\w+)'", page.headers["content-security-policy"])[0]
        addition = PAGES.get_template("session.html").render(
            nonce=nonce,
            prefix=self._host.prefix,
            user=actor.name,
            role=max((one.role for one in actor.grants), key=list(Role).index),
            roles="; ".join(map(grant_in_words, actor.grants)),
        )
        del page.headers["content-length"]
        text = bytes(page.body).decode().replace("</head>", f"{addition}</head>", 1)
        return HTMLResponse(text, headers=page.headers)

    async def graphql(self, request: Request, stock: Endpoint) -> Response:
        if refusal := check_graphql(request):
            log_refusal(self._root, actor_of(request), request.scope, refusal.status_code)
            return refusal
        response = await stock(request)
        if REFUSAL in request.scope:
            response.headers[REFUSAL] = quote(request.scope[REFUSAL][:1000], errors="replace")
        return response

    async def notebook(self, request: Request, stock: Endpoint) -> Response:
        def sees(reader: Reader) -> bool:
            project = Project(self._root)
            file, runs = (
                project.relocated(request.query_params["path"]).resolve(),
                project.runs.resolve(),
            )
            return runs in file.parents and reader.sees_run(file.relative_to(runs).parts[0])

        if "path" not in request.query_params:
            return PlainTextResponse("The link names no notebook.\n", HTTPStatus.BAD_REQUEST)
        response = await self._if_seen(request, stock, sees)
        response.headers.update(SANDBOX)
        return response

    async def log_file(self, request: Request, stock: Endpoint) -> Response:
        key = request.path_params["path"].split("/")
        return await self._if_seen(request, stock, lambda reader: reader.sees_log(key))

    async def debug_file(self, request: Request, stock: Endpoint) -> Response:
        run_id = request.path_params["run_id"]
        return await self._if_seen(request, stock, lambda reader: reader.sees_run(run_id))

    async def asset_report(self, request: Request, stock: Endpoint) -> Response:
        key = request.path_params["asset_key"]
        try:
            with acting(Project(self._root), actor_of(request), Action.REPORT_ASSET, key) as act:
                act.on()
                response = await stock(request)
                act.record("allowed" if response.status_code == HTTPStatus.OK else "failed")
        except Forbidden as error:
            return PlainTextResponse(f"{error}\n", HTTPStatus.FORBIDDEN)
        return response

    async def _if_seen(
        self, request: Request, stock: Endpoint, sees: Callable[[Reader], bool]
    ) -> Response:
        context = SimpleNamespace(instance=self._host.instance, source=request)
        for reader in self.graphql_middleware(context):
            if not await run_in_threadpool(sees, reader):
                return PlainTextResponse(f"{HIDDEN}\n", HTTPStatus.FORBIDDEN)
        return await stock(request)
