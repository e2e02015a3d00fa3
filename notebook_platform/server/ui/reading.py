"""Keeps from someone whose roles are limited the runs, logs and events outside those limits."""

from collections.abc import Mapping, Sequence
from functools import cache
from inspect import isawaitable
from typing import Any

from graphql import GraphQLList, GraphQLNonNull, get_nullable_type

from notebook_platform.access.roles import ANY, Action, Subject
from notebook_platform.base.errors import Forbidden
from notebook_platform.dagster_compat import graphql_schema
from notebook_platform.orchestration.state import subjects
from notebook_platform.server.ui.subjects import Caller

HIDDEN = (
    "This is outside the workflows and environments of your roles. Ask an admin for a wider one."
)
_FEED_PAGES = 50
"""So many pages of the list of runs are searched to fill one."""
_LONGEST_SEARCH = 1000


def _wider(arguments: Mapping[str, Any], result: Any, seen: Any) -> dict[str, Any] | None:
    """Returns arguments that look further back, if hidden items have cut a list short."""
    limit = arguments.get("limit")
    if isinstance(result, list) and limit and len(seen) < limit == len(result):
        return {**arguments, "limit": _LONGEST_SEARCH} if limit < _LONGEST_SEARCH else None
    return None


class Reader:
    """This GraphQL middleware serves one request."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self.sees_run = cache(lambda run_id: self._sees(caller.of_runs([run_id])))
        self._sees_instigator = cache(lambda *place: self._sees([caller.of_instigator(*place)]))

    def sees_log(self, key: Sequence[str]) -> bool:
        is_plain = not any(part == ".." or "/" in part for part in key)
        return bool(key) and is_plain and self.sees_run(key[0])

    def sees_arguments(self, arguments: Mapping[str, Any]) -> bool:
        return (
            ("runId" not in arguments or self.sees_run(arguments["runId"]))
            and ("logKey" not in arguments or self.sees_log(arguments["logKey"]))
            and (
                "backfillId" not in arguments
                or self._sees(self._caller.of_backfill(arguments["backfillId"]))
            )
        )

    def resolve(self, stock: Any, parent: Any, info: Any, **arguments: Any) -> Any:
        if info.parent_type is info.schema.mutation_type:
            return stock(parent, info, **arguments)
        if info.parent_type is info.schema.query_type:
            if not self.sees_arguments(arguments):
                return self._refused(
                    info, arguments.get("runId") or arguments.get("backfillId", "")
                )
            if info.field_name == "runsFeedOrError":
                return self._full_feed(stock, parent, info, arguments)
        if self._is_history_of_hidden(parent, info):
            return [] if isinstance(get_nullable_type(info.return_type), GraphQLList) else None
        result = stock(parent, info, **arguments)
        if isawaitable(result):
            return self._later(result, stock, parent, info, arguments)
        if info.parent_type.name == "RunIds" and info.field_name == "results":
            return list(filter(self.sees_run, result))
        seen = self._filtered(result, info)
        if wider := _wider(arguments, result, seen):
            return self.resolve(stock, parent, info, **wider)[: arguments["limit"]]
        return seen

    def _is_history_of_hidden(self, parent: Any, info: Any) -> bool:
        # Any run's tags may be among those that the UI offers as filters.
        if info.parent_type.name == "RunTags":
            return str(info.field_name) == "tags"
        if info.parent_type.name != "InstigationState":
            return False
        is_history = info.field_name in ("tick", "ticks", "typeSpecificData")
        return is_history and not self._sees_instigator(*graphql_schema.instigator_of(parent, info))

    async def _later(self, pending: Any, stock: Any, parent: Any, info: Any, arguments: Any) -> Any:
        seen = self._filtered(result := await pending, info)
        if wider := _wider(arguments, result, seen):
            more = self.resolve(stock, parent, info, **wider)
            return (await more if isawaitable(more) else more)[: arguments["limit"]]
        return seen

    def _filtered(self, result: Any, info: Any) -> Any:
        kind = get_nullable_type(info.return_type)
        if isinstance(kind, GraphQLList) and result is not None:
            if isinstance(kind.of_type, GraphQLNonNull):
                return [
                    one
                    for one in result
                    if self._sees_value(one, info) and self._is_listed(one, info)
                ]
            # Such a list may stand beside the keys that were asked for.
            return [one if self._sees_value(one, info) else None for one in result]
        if self._sees_value(result, info):
            return result
        return self._refused(info) if isinstance(info.return_type, GraphQLNonNull) else None

    def _sees_value(self, value: Any, info: Any) -> bool:
        if run := graphql_schema.stored_run(value):
            return subjects.may_see(
                self._caller.actor, self._caller.project, self._caller.instance, run
            )
        if backfill := graphql_schema.stored_backfill(value):
            return self._sees(subjects.backfill_subjects(backfill.tags))
        run_id = graphql_schema.field_of(value, "runId", info)
        is_error = (graphql_schema.type_name(value) or "").endswith("NotFoundError")
        return run_id is None or is_error or self.sees_run(run_id)

    def _is_listed(self, value: Any, info: Any) -> bool:
        """Returns false for a job, a schedule or a sensor that is outside the reader's roles."""
        kind = graphql_schema.type_name(value)
        if kind in ("Schedule", "Sensor"):
            return self._sees_instigator(*graphql_schema.instigator_of(value, info))
        if kind not in ("Job", "Pipeline"):
            return True
        name = graphql_schema.field_of(value, "name", info)
        # The UI materializes assets through Dagster's own job.
        return bool(name.startswith("__")) or self._sees([Subject(name, ANY)])

    def _full_feed(self, stock: Any, parent: Any, info: Any, arguments: dict[str, Any]) -> Any:
        found: list[Any] = []
        for _ in range(_FEED_PAGES):
            page = stock(parent, info, **arguments)
            if graphql_schema.type_name(page) != "RunsFeedConnection":
                break
            page.results = found = found + [
                one for one in page.results if self._sees_value(one, info)
            ]
            if len(found) >= arguments["limit"] or not page.hasMore:
                break
            arguments = arguments | {"cursor": page.cursor}
        return page

    def _sees(self, about: Sequence[Subject]) -> bool:
        return self._caller.actor.may(Action.VIEW, *about)

    def _refused(self, info: Any, identifier: str = "") -> Any:
        if value := graphql_schema.error_value(info, HIDDEN, identifier):
            return value
        raise Forbidden(HIDDEN)
