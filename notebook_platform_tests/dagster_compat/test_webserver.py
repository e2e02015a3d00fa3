"""These tests hold what `dagster_compat.webserver` assumes of Dagster's web server."""

import sys
from unittest.mock import Mock

import dagster as dg
import pytest
import uvicorn
from dagster_graphql.schema import create_schema
from dagster_webserver.webserver import DagsterWebserver
from graphql import GraphQLObjectType
from starlette.middleware import Middleware
from starlette.routing import Mount

from notebook_platform.dagster_compat.webserver import Additions, run_webserver, webserver_class

ADDITIONS = Additions([Middleware(lambda app: app)], [], Mock())


def test_the_stock_command_serves_our_application(monkeypatch):
    served = []
    monkeypatch.setattr(uvicorn, "run", lambda app, **options: served.append((app, options)))
    monkeypatch.setattr("dagster_webserver.cli.configure_loggers", lambda **options: None)
    monkeypatch.setattr(sys, "argv", ["server", "--empty-workspace", "-p", "4321"])
    with dg.instance_for_test(), pytest.raises(SystemExit, match="0"):
        run_webserver(lambda host: ADDITIONS)
    [(app, options)] = served
    assert options["port"] == 4321
    assert app.user_middleware[0] is ADDITIONS.middleware[0]


def test_dagster_has_no_route_that_the_roles_were_not_written_for():
    routes = webserver_class(lambda host: ADDITIONS)(None).build_routes()
    routes = [one for one in routes if not isinstance(one, Mount) and one.name != "root_static"]
    stock = [one for one in routes if one.endpoint.__module__ != Additions.__module__]
    assert [one.name for one in stock] == [*["webserver_info_endpoint"] * 2, "graphql-ws"]


def test_queries_name_runs_logs_and_backfills_only_by_the_arguments_that_are_checked():
    schema = create_schema().graphql_schema
    roots = (schema.query_type, schema.subscription_type)
    arguments = {name for root in roots for field in root.fields.values() for name in field.args}
    named = {
        name
        for name in arguments
        if any(word in name.lower() for word in ("run", "log", "backfill"))
    }
    assert named == {"runId", "logKey", "backfillId", "runConfigData"}
    # An event is hidden by its run's id.
    events = [
        one
        for one in schema.type_map.values()
        if one.name.endswith("Event") and isinstance(one, GraphQLObjectType)
    ]
    assert {one.name for one in events if "runId" not in one.fields} == {
        "InstigationEvent",
        "MissingRunIdErrorEvent",
        "LocationStateChangeEvent",
    }


def test_a_missing_method_stops_the_server(monkeypatch):
    monkeypatch.delattr(DagsterWebserver, "download_notebook")
    with pytest.raises(RuntimeError, match="download_notebook"):
        webserver_class(lambda host: ADDITIONS)
