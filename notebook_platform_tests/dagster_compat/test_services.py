"""What `dagster_compat.services` assumes of Dagster's commands and of its workspace file."""

import subprocess
import tempfile
from pathlib import Path

import dagster as dg
import pytest
from dagster._cli.code_server import start_command
from dagster._core.workspace.load import location_origins_from_yaml_paths
from dagster._daemon.cli import cli as daemon_command
from dagster._grpc.client import DagsterGrpcClient
from dagster_webserver.cli import dagster_webserver

from notebook_platform.dagster_compat.services import Services
from notebook_platform.orchestration.run_launcher import NotebookRunLauncher
from notebook_platform_tests.projects import children, kill, wait_for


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
    code = options(start_command, services.code_server(tmp_path)[4:])
    daemon = options(daemon_command, services.daemon()[4:])
    web = options(dagster_webserver, services.web_server("127.0.0.1", 4321, "")[4:])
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


def kill_workers(server):
    workers = list(children(server.pid, " grpc "))
    kill(workers)
    return workers


def test_the_code_server_outlives_a_reload_but_not_its_worker(services, sandbox):
    with subprocess.Popen(services.code_server(sandbox.root)) as server:
        try:
            wait_for(services.is_code_served, "the code server")
            DagsterGrpcClient(socket=services.socket).reload_code(timeout=300)
            assert services.is_code_served()
            kill_workers(server)
            wait_for(lambda: not services.is_code_served() and server.poll(), "the server to end")
            assert server.returncode == 1
        finally:
            server.kill()


def test_the_code_server_loads_again_after_its_worker_died_while_loading(services, sandbox):
    with subprocess.Popen(services.code_server(sandbox.root)) as server:
        try:
            wait_for(lambda: kill_workers(server), "its worker")
            wait_for(services.is_code_served, "another worker")
            assert server.poll() is None
        finally:
            kill_workers(server)
            server.kill()
