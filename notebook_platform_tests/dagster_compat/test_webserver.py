"""These tests hold what `dagster_compat.webserver` assumes of Dagster's web server."""

import sys

import dagster as dg
import pytest
import uvicorn
from dagster_webserver.webserver import DagsterWebserver
from starlette.middleware import Middleware
from starlette.routing import Mount

from notebook_platform.dagster_compat.webserver import Additions, run_webserver, webserver_class

ADDITIONS = Additions([Middleware(lambda app: app)], lambda request: None, {})


def test_the_stock_command_serves_our_application(monkeypatch):
    served = []
    monkeypatch.setattr(uvicorn, "run", lambda app, **options: served.append((app, options)))
    monkeypatch.setattr("dagster_webserver.cli.configure_loggers", lambda **options: None)
    monkeypatch.setattr(sys, "argv", ["server", "--empty-workspace", "-p", "4321"])
    with dg.instance_for_test(), pytest.raises(SystemExit, match="0"):
        run_webserver(ADDITIONS)
    [(app, options)] = served
    assert options["port"] == 4321
    assert app.user_middleware[0] is ADDITIONS.middleware[0]


def test_dagster_has_no_route_that_the_gate_was_not_written_for():
    routes = webserver_class(ADDITIONS)(None).build_routes()
    routes = [one for one in routes if not isinstance(one, Mount) and one.name != "root_static"]
    ours = [one.path for one in routes if one.endpoint.__module__ == Additions.__module__]
    assert ours == ["/graphql", "/notebook", "/dagit/notebook"]
    assert {one.path.split("/")[1] for one in routes if one.path not in ours} == {
        *("", "{path:path}", "server_info", "dagit_info", "logs", "download_debug"),
        *("report_asset_materialization", "report_asset_check", "report_asset_observation"),
    }


def test_a_missing_method_stops_the_server(monkeypatch):
    monkeypatch.delattr(DagsterWebserver, "download_notebook")
    with pytest.raises(RuntimeError, match="download_notebook"):
        webserver_class(ADDITIONS)
