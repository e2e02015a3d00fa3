"""These tests send requests to the server that `nbp dev` starts."""

import json
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from notebook_platform.orchestration.state.instance import LOCATION_NAME
from notebook_platform.server.gate import MAX_API_BYTES
from notebook_platform.server.refusals import TRIES_PER_MINUTE
from notebook_platform_tests.projects import wait_for
from notebook_platform_tests.web_ui import launch_mutation, serving

PUBLIC = "notebooks.example.com"
LAUNCH = launch_mutation("hello")


@pytest.fixture(scope="module")
def ui(module_sandbox):
    module_sandbox.write("platform.yaml", f"url: https://{PUBLIC}")
    module_sandbox.notebook("hello.ipynb", "1")
    module_sandbox.workflow("hello", "tasks: [{name: a, notebook: hello.ipynb}]")
    with serving(module_sandbox) as served:
        yield served


def post(ui, query="{version}", **headers):
    body = json.dumps({"query": query})
    return ui.send("POST", "/graphql", body, Content_Type="application/json", **headers)


def test_only_the_uis_own_post_launches_a_run(ui):
    def runs():
        return ui.ask("{runsOrError {... on Runs {results {id}}}}")["runsOrError"]["results"]

    query = urlencode({"query": LAUNCH})
    several = urlencode({"query": f"query A {{version}} {LAUNCH}", "operationName": "Launch"})
    for spelling in (query, several, f"query=%7Bversion%7D&{query}"):
        assert ui.send("GET", f"/graphql?{spelling}")[0] == 405
    ui.send("GET", f"/graphql%0A?{query}")
    assert ui.send("HEAD", f"/graphql?{query}")[0] == 405
    assert ui.send("POST", f"/graphql?{query}", Content_Type="text/plain")[0] == 415
    for origin in ("https://other.example", "http://127.0.0.1:8888", "null"):
        status, _, text = post(ui, LAUNCH, Origin=origin)
        assert (status, f'"{origin}"' in text) == (403, True)
    assert post(ui, LAUNCH, Host="other.example", Origin="http://other.example")[0] == 403
    assert runs() == []
    assert "LaunchRunSuccess" in post(ui, LAUNCH, Origin=ui.url)[2]
    assert len(runs()) == 1


def test_a_change_that_is_turned_away_is_logged_without_its_values(ui):
    since, path = datetime.now(UTC).isoformat(), "/api/v1/workflows/hello/runs"
    body, nobody = {"parameter": "hush"}, ui.holding(None)
    nobody.request("POST", f"{path}?key=hush", body)
    ui.request("POST", path, body)
    ui.request("POST", path, {"parameters": {"a": "hush" * MAX_API_BYTES}})
    post(ui, LAUNCH, Origin="https://other.example")
    ui.send("GET", f"/graphql?{urlencode({'query': LAUNCH})}")
    assert post(nobody, Origin=ui.url)[0] == 401
    assert [nobody.api("GET", "/runs").status_code, ui.api("GET", "/x").status_code] == [401, 404]
    logged = ui.get("/audit", since=since, action="request", outcome="refused")
    assert [
        (one["user"], one["via"], one["target"], one["detail"][:3]) for one in logged[::-1]
    ] == [
        ("unknown", "api", f"POST {path}", "401"),
        ("owner", "api", f"POST {path}", "422"),
        ("owner", "api", f"POST {path}", "413"),
        ("owner", "ui", "POST /graphql", "403"),
        ("owner", "ui", "GET /graphql", "405"),
    ]
    assert "hush" not in json.dumps(logged)
    for _ in range(5 * TRIES_PER_MINUTE):
        assert post(nobody)[0] == 401
    # A minute may end among them.
    assert len(ui.get("/audit", since=since, user="unknown")) <= 2 * TRIES_PER_MINUTE


def test_a_query_by_get_is_answered(ui):
    assert "version" in json.loads(ui.send("GET", "/graphql?query=%7Bversion%7D")[2])["data"]


@pytest.mark.parametrize("path", ["/", "/server_info", "/favicon.ico", "/logs/a/out"])
def test_a_foreign_host_reads_nothing(ui, path):
    status, _, text = ui.send("GET", path, Host="other.example")
    assert (status, "url: in platform.yaml" in text) == (403, True)


def test_proxies_and_port_forwards_get_in(ui):
    assert post(ui, Host=PUBLIC, Origin=f"https://{PUBLIC}")[0] == 200
    assert post(ui, Origin=f"https://{PUBLIC}")[0] == 200
    assert post(ui, Host="localhost:9999", Origin="http://localhost:9999")[0] == 200


@pytest.mark.parametrize("kind", ["materialization", "observation", "check"])
def test_only_programs_report_on_assets(ui, kind):
    path = f"/report_asset_{kind}/outside?check_name=a&passed=true"
    assert ui.send("POST", path, Origin="https://other.example")[0] == 403
    assert ui.send("POST", path)[0] == 200


def test_a_websocket_opens_only_for_the_uis_own_pages(ui):
    def opened(origin):
        url = f"{ui.url.replace('http', 'ws')}/graphql"
        return connect(
            url,
            origin=origin,
            subprotocols=["graphql-ws"],
            proxy=None,
            open_timeout=120,
            additional_headers=ui.headers,
        )

    for origin in (None, ui.url, f"https://{PUBLIC}"):
        with opened(origin) as socket:
            socket.send('{"type": "connection_init"}')
            assert "connection_ack" in socket.recv()
    for origin in ("http://127.0.0.1:8888", "null"):
        with pytest.raises(InvalidStatus) as refused, opened(origin):
            pass
        assert refused.value.response.status_code == 403
        assert origin.encode() in refused.value.response.body


@pytest.mark.parametrize("route", ["/notebook", "/dagit/notebook"])
def test_notebooks_are_sandboxed(ui, module_sandbox, route):
    query = urlencode({"path": module_sandbox.root / "hello.ipynb", "repoLocName": LOCATION_NAME})
    status, headers, _ = ui.send("GET", f"{route}?{query}")
    assert status == 200
    assert "sandbox allow-scripts" in headers.get_all("Content-Security-Policy")


def test_the_ui_keeps_its_policy_and_cannot_be_framed(ui):
    dagsters, ours = ui.send("GET", "/runs")[1].get_all("Content-Security-Policy")
    assert ("script-src" in dagsters, ours) == (True, "frame-ancestors 'self'")


def test_an_edit_to_the_url_needs_no_restart(ui, module_sandbox):
    for host in ("new.example", PUBLIC):
        module_sandbox.write("platform.yaml", f"url: https://{host}")
        wait_for(lambda host=host: post(ui, Host=host)[0] == 200, f"{host} to be served")
