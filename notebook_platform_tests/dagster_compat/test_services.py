"""What `dagster_compat.services` assumes of Dagster's commands and of its workspace file."""

import subprocess
import tempfile
from pathlib import Path

import dagster as dg
import pytest
from dagster._cli import cli as dagster_command
from dagster._core.workspace.load import location_origins_from_yaml_paths
from dagster._daemon.cli import cli as daemon_command
from dagster_webserver.cli import dagster_webserver

from notebook_platform.dagster_compat.services import Services
from notebook_platform.orchestration.run_launcher import NotebookRunLauncher


@pytest.fixture
def services():
    # A socket's path must be short.
    with dg.instance_for_test() as instance, tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        yield Services(instance, Path(scratch), "team", "warning", NotebookRunLauncher)


def options(command, arguments):
    """Returns the options as Dagster's own command parses them."""
    while arguments[0] in getattr(command, "commands", ()):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command.make_context("test", arguments).params


def test_dagsters_commands_accept_every_option(services, tmp_path):
    code = options(dagster_command, services.code_server(tmp_path)[4:])
    daemon = options(daemon_command, services.daemon()[4:])
    web = options(dagster_webserver, services.web_server("127.0.0.1", 4321)[4:])
    assert (code["socket"], code["location_name"]) == (services.socket, "team")
    assert (web["host"], web["port"]) == ("127.0.0.1", 4321)
    assert code["instance_ref"] == daemon["instance_ref"] == web["instance_ref"]
    assert daemon["workspace"] == web["workspace"]
    (origin,) = location_origins_from_yaml_paths(web["workspace"])
    assert (origin.socket, origin.location_name) == (services.socket, "team")


def test_the_daemons_module_can_be_run(services):
    done = subprocess.run([*services.daemon(), "--help"], capture_output=True, text=True)
    assert "--workspace" in done.stdout, done.stderr


def test_no_code_is_served_before_the_server_starts(services):
    assert not services.is_code_served()
