"""`nbp serve` on PostgreSQL: its health, its metrics, and the restart of each of its processes."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from dagster._daemon.types import DaemonHeartbeat
from prometheus_client.parser import text_string_to_metric_families

from notebook_platform.orchestration.automation.status import Status
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.loader import load_workflow
from notebook_platform_tests.postgres_server import postgres_server
from notebook_platform_tests.projects import Sandbox, children, free_port, kill, wait_for
from notebook_platform_tests.server.team import PLATFORM, write_project
from notebook_platform_tests.web_ui import serving

pytestmark = pytest.mark.service


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="module")
def ui(module_sandbox, postgres):
    write_project(
        module_sandbox, f"destinations: {{gone: {{url: 'http://127.0.0.1:{free_port()}/'}}}}"
    )
    module_sandbox.workflow(
        "held",
        """
        parameters: {n: 99}
        alerts: [{on: [start], to: [gone]}]
        tasks: [{name: a, notebook: count.ipynb, compute: {resource: shared, size: small}}]
        """,
    )
    file = module_sandbox.project.state / "dagster/dagster.yaml"
    file.write_text(
        file.read_text() + yaml.safe_dump({"storage": {"postgres": {"postgres_url": postgres.url}}})
    )
    with serving(module_sandbox, command="serve") as served:
        yield served


def becomes(ui, *failing):
    def has_become():
        try:
            answer = ui.holding(None).request("GET", "/healthz", headers={"Host": "10.1.2.3:3000"})
        except OSError:
            return False
        failed = {name for name, passes in answer.json()["checks"].items() if not passes}
        assert answer.status_code == (503 if failed else 200)
        return failed >= set(failing) if failing else not failed

    wait_for(has_become, f"the failing checks to be {failing}", 300)


def metrics(ui):
    families = text_string_to_metric_families(ui.request("GET", "/metrics").text)
    return {
        (one.name, *sorted(one.labels.values())): one.value
        for family in families
        for one in family.samples
    }


def test_the_link_is_printed_and_signs_in(ui, module_sandbox):
    wait_for(
        lambda: f"Sign in with {ui.link}\n" in (module_sandbox.root / "dev.log").read_text(),
        "the link",
    )
    status, headers, _ = ui.holding(None).send("GET", f"/runs?a=1&token={ui.token}")
    assert (status, headers["Location"]) == (303, "/runs?a=1")
    cookie = headers["Set-Cookie"].partition(";")[0]
    assert (
        ui.token not in cookie
        and ui.holding(None).send("GET", "/api/v1/me", Cookie=cookie)[0] == 200
    )


def test_metrics_follow_runs_the_queue_quotas_and_alerts(ui):
    first, second = ui.start("held"), ui.start("held")
    expected = {
        ("nbp_runs", "RUNNING"): 1,
        ("nbp_runs", "QUEUED"): 1,
        ("nbp_queue_runs",): 1,
        ("nbp_quota", "cu", "shared"): 8,
        ("nbp_quota_used", "cu", "shared"): 1,
        ("nbp_alerts_undelivered",): 1,
        ("nbp_schedule_lateness_seconds", "in_dev", "sales"): 0,
    }
    wait_for(lambda: metrics(ui).items() >= expected.items(), "the run to hold its share")
    assert metrics(ui)["nbp_queue_oldest_seconds",] > 0
    for run_id in (second, first):
        assert ui.api("POST", f"/runs/{run_id}/cancel").json()["state"] == "CANCELED"
    after = metrics(ui)
    assert [
        after[key]
        for key in (
            ("nbp_runs", "CANCELED"),
            ("nbp_queue_runs",),
            ("nbp_quota_used", "cu", "shared"),
        )
    ] == [2, 0, 0]


def test_a_schedule_that_no_one_fires_is_late(sandbox):
    sandbox.write("a.py", "")
    sandbox.workflow("w", "tasks: [{name: a, script: a.py}]\nschedules: [{name: s, every: hour}]")
    [schedule] = load_workflow(sandbox.project, "w").schedules
    began = datetime(2024, 1, 1, 5, 30, tzinfo=UTC)
    with open_instance(sandbox.project) as instance:
        (status := Status(sandbox.project, instance)).begin("w", schedule, began)
        late = [status.lateness("w", schedule, began + timedelta(minutes=n)) for n in (29, 31, 150)]
    assert late == [0, 60, 7200]


def test_health_fails_while_the_scheduler_is_silent(ui, module_sandbox):
    becomes(ui)
    [daemon] = children(ui.process.pid, "dagster._daemon")
    daemon.suspend()
    try:
        with open_instance(module_sandbox.project) as instance:
            instance.add_daemon_heartbeat(DaemonHeartbeat(time.time() - 100, "SENSOR", None))
        becomes(ui, "scheduler")
        assert metrics(ui)["nbp_healthy", "scheduler"] == 0
    finally:
        daemon.kill()
    becomes(ui)


def test_a_waiting_command_outlasts_the_web_server(ui, tmp_path):
    variables = {"NBP_URL": ui.url, "NBP_TOKEN": ui.token, "NO_PROXY": "*"}
    with Sandbox(tmp_path).start("nbp", "run", "wages", "--json", env=variables) as running:
        run_id = running.stderr.readline().rpartition("/")[2].strip()
        [web_server] = children(ui.process.pid, "--path-prefix")
        web_server.kill()
        assert running.poll() is None
        out, errors = running.communicate()
    assert running.returncode == 0, errors
    assert json.loads(out) == ui.get(f"/runs/{run_id}")


def test_health_fails_while_the_code_cannot_load_and_its_process_comes_back(ui, module_sandbox):
    kill(children(ui.process.pid, "server.code"))
    becomes(ui, "code")
    becomes(ui)
    settings = (module_sandbox.root / "platform.yaml").read_text()
    module_sandbox.write("platform.yaml", PLATFORM + "limitz: 1")
    becomes(ui, "code")
    module_sandbox.write("platform.yaml", settings)
    becomes(ui)


def test_health_fails_while_the_database_is_away(ui, postgres):
    postgres.stop()
    try:
        becomes(ui, "database")
        answer = ui.api("GET", "/runs")
        assert (answer.status_code, answer.json()["code"]) == (503, "Unavailable")
        assert postgres.password not in answer.text
    finally:
        postgres.start()
    becomes(ui)
    assert ui.ended(ui.start("sales"))["state"] == "SUCCESS"


def test_the_first_requests_after_a_restart_of_the_database_are_answered(ui, postgres):
    paths = ("/runs", "/schedules")
    before = [ui.get(path) for path in paths]
    postgres.stop()
    postgres.start()
    assert [ui.get(path) for path in paths] == before
