from pathlib import Path

import pytest
import yaml

from notebook_platform.orchestration.state.instance import LOCATION_NAME, default_settings
from notebook_platform.server.rules import host_refusal

DEPLOYMENTS = Path(__file__).parents[2] / "deployments"


def read(path):
    return yaml.safe_load((DEPLOYMENTS / path).read_text())


@pytest.mark.parametrize("deployment", ["local", "compose", "kubernetes"])
def test_an_instance_has_the_settings_that_workflows_rely_on(deployment):
    settings, expected = read(f"{deployment}/dagster.yaml"), default_settings()
    expected["run_queue"]["max_concurrent_runs"] = 10
    assert settings["run_monitoring"].items() >= expected.pop("run_monitoring").items()
    assert {key: settings.get(key) for key in expected} == expected


@pytest.mark.parametrize("deployment", ["compose", "kubernetes"])
def test_the_code_location_has_the_name_that_nbp_uses(deployment):
    (location,) = read(f"{deployment}/workspace.yaml")["load_from"]
    assert location["grpc_server"]["location_name"] == LOCATION_NAME


def test_compose_publishes_only_the_ui_on_loopback_and_has_no_password_of_its_own():
    services = read("compose/compose.yaml")["services"].values()
    assert [port for one in services for port in one.get("ports", [])] == ["127.0.0.1:3000:3000"]
    for service in services:
        (password,) = (value for key, value in service["environment"].items() if "PASSWORD" in key)
        assert password.startswith("${NBP_PG_PASSWORD:?")
        assert service["user"] in ("postgres", "${NBP_USER:-1000:1000}")


def test_the_ui_is_served_behind_the_gate_and_its_probe_gets_in():
    command = ["python", "-P", "-m", "notebook_platform.server"]
    assert read("compose/compose.yaml")["services"]["nbp-web"]["command"].split()[:4] == command
    manifests = yaml.safe_load_all((DEPLOYMENTS / "kubernetes/servers.yaml").read_text())
    web = next(one for one in manifests if one["metadata"]["name"] == "nbp-web")
    (container,) = web["spec"]["template"]["spec"]["containers"]
    assert container["args"][:4] == command
    (header,) = container["readinessProbe"]["httpGet"]["httpHeaders"]
    assert (header["name"], host_refusal(header["value"], [])) == ("Host", None)
