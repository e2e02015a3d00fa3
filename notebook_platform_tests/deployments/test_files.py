import json
import re
from pathlib import Path

import pytest
import yaml

from notebook_platform.cli.serve import serve_command
from notebook_platform.orchestration.state.instance import default_settings

DEPLOYMENTS = Path(__file__).parents[2] / "deployments"


def read(path):
    return yaml.safe_load((DEPLOYMENTS / path).read_text())


@pytest.mark.parametrize("deployment", ["local", "compose", "kubernetes"])
def test_an_instance_has_the_settings_that_workflows_rely_on(deployment):
    settings, expected = read(f"{deployment}/dagster.yaml"), default_settings()
    expected["run_queue"]["max_concurrent_runs"] = 10
    assert settings["run_monitoring"].items() >= expected.pop("run_monitoring").items()
    assert {key: settings.get(key) for key in expected} == expected


def test_compose_publishes_only_the_ui_on_loopback_and_has_no_password_of_its_own():
    services = read("compose/compose.yaml")["services"].values()
    assert [port for one in services for port in one.get("ports", [])] == ["127.0.0.1:3000:3000"]
    for service in services:
        (password,) = (value for key, value in service["environment"].items() if "PASSWORD" in key)
        assert password.startswith("${NBP_PG_PASSWORD:?")
        assert service["user"] in ("postgres", "${NBP_USER:-1000:1000}")


def server_deployment():
    deployment, _ = yaml.safe_load_all((DEPLOYMENTS / "kubernetes/server.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    return deployment["spec"], container


def test_each_deployment_starts_nbp_serve_on_the_port_that_it_publishes():
    def options(program, command, *arguments):
        assert (Path(program).name, command) == ("nbp", "serve")
        parsed = serve_command.make_context("serve", list(arguments)).params
        return parsed["host"], parsed["port"]

    def line(path, start):
        return re.search(rf"^{start}(.*)", (DEPLOYMENTS / path).read_text(), re.MULTILINE)[1]

    unit = line("local/notebook-platform.service", "ExecStart=")
    assert options(*unit.split()) == ("127.0.0.1", 3000)
    _, container = server_deployment()
    for command in (
        json.loads(line("Dockerfile", "CMD ")),
        read("compose/compose.yaml")["services"]["nbp"]["command"],
        container["args"],
    ):
        assert options(*command) == ("0.0.0.0", container["ports"][0]["containerPort"])


def test_a_rollout_never_runs_two_servers_and_a_broken_project_keeps_its_ui():
    deployment, container = server_deployment()
    assert (deployment["replicas"], deployment["strategy"]) == (1, {"type": "Recreate"})
    assert "/healthz" not in str([container, read("compose/compose.yaml")])
