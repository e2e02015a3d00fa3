"""Walks the application's routes, so that none can be added open by mistake."""

import re

import dagster as dg
import pytest
from dagster._core.workspace.context import WorkspaceProcessContext
from starlette.routing import Mount
from starlette.testclient import TestClient, WebSocketDenialResponse

from notebook_platform.dagster_compat.webserver import webserver_class
from notebook_platform.server.application import build_additions

OPEN = {
    ("GET", "/healthz"),
    ("HEAD", "/healthz"),
    ("GET", "/sign-in"),
    ("POST", "/sign-in"),
    ("GET", "/sign-in/provider"),
    ("GET", "/sign-in/callback"),
    ("POST", "/sign-out"),
}
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def paths_of(routes):
    for route in routes:
        if isinstance(route, Mount):
            inside = route.app.openapi()["paths"] if hasattr(route.app, "openapi") else ()
            yield from (route.path + path for path in (*inside, "/openapi.json", "/"))
        else:
            yield route.path


@pytest.mark.parametrize("prefix", ["", "/nbp"])
def test_every_route_is_closed_unless_it_is_listed_here(sandbox, monkeypatch, prefix):
    monkeypatch.setenv("NBP_PROJECT", str(sandbox.root))
    with dg.instance_for_test() as instance, WorkspaceProcessContext(instance, None) as context:
        app = webserver_class(build_additions)(context, prefix).create_asgi_app()
        paths = {re.sub(r"{.*?}", "x", path) for path in paths_of(app.routes)}
        assert {"/graphql", "/notebook", "/logs/x", "/metrics", "/api/v1/runs/x/log", "/x"} <= paths
        paths |= {
            f"{path}{end}" for _, path in OPEN for end in ("/", "/x", "%0A", "/%2e%2e/server_info")
        }
        client = TestClient(app, "http://localhost", follow_redirects=False)
        opened = set()
        for path in paths:
            for method in METHODS:
                answer = client.request(method, prefix + path)
                if (answer.status_code, answer.headers.get("WWW-Authenticate")) != (401, "Bearer"):
                    opened.add((method, path))
            with (
                pytest.raises(WebSocketDenialResponse) as refused,
                client.websocket_connect(f"ws://localhost{prefix}{path}"),
            ):
                pass
            assert refused.value.status_code == 401
        assert opened == OPEN
        page = client.get(f"{prefix}/runs/1?a=b", headers={"Accept": "text/html"})
        assert (page.status_code, page.headers["Location"]) == (
            303,
            f"{prefix}/sign-in?next=%2Fruns%2F1%3Fa%3Db",
        )
