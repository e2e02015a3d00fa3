"""Builds the command lines of Dagster's three long-running processes."""

import json
import sys
from pathlib import Path

import dagster as dg
from dagster._core.errors import DagsterUserCodeUnreachableError
from dagster._grpc.client import DagsterGrpcClient
from dagster._serdes import ConfigurableClassData

# -P keeps a project's own modules, such as a yaml.py, from shadowing Dagster's imports.
_PYTHON = (sys.executable, "-P", "-m")
_MODULE = "notebook_platform.definitions"


class Services:
    """Gives the commands of a code server that can reload, and of its web server and daemon."""

    def __init__(
        self,
        instance: dg.DagsterInstance,
        scratch: Path,
        location: str,
        log_level: str,
        launcher: type[dg.DefaultRunLauncher],
    ) -> None:
        """`launcher` takes the place of Dagster's default one, but of no other."""
        self._instance, self._location = instance, location
        self.socket = str(scratch / "code")
        """The code server listens on this path."""
        self._workspace = scratch / "workspace.yaml"
        reference = instance.get_ref()
        if type(instance.run_launcher) is dg.DefaultRunLauncher:
            named = ConfigurableClassData(launcher.__module__, launcher.__name__, "{}")
            reference = reference._replace(run_launcher_data=named)
        self._common = ["--instance-ref", dg.serialize_value(reference)]
        self._log_level = log_level
        server = {"socket": self.socket, "location_name": location}
        self._workspace.write_text(json.dumps({"load_from": [{"grpc_server": server}]}), "utf-8")

    def code_server(self, folder: Path) -> list[str]:
        return [
            *(*_PYTHON, "notebook_platform.server.code", *self._common),
            *("--socket", self.socket, "--log-level", self._log_level),
            *("--module-name", _MODULE, "--location-name", self._location),
            *("--working-directory", str(folder), "--use-python-environment-entry-point"),
            *("--startup-timeout", str(self._instance.code_server_process_startup_timeout)),
        ]

    def daemon(self) -> list[str]:
        return [
            *(*_PYTHON, "dagster._daemon", "run", *self._common),
            *("--workspace", str(self._workspace), "--log-level", self._log_level),
        ]

    def web_server(self, host: str, port: int, prefix: str) -> list[str]:
        return [
            *(*_PYTHON, "notebook_platform.server", *self._common),
            *("--host", host, "--port", str(port), "--path-prefix", prefix),
            *("--workspace", str(self._workspace), "--dagster-log-level", self._log_level),
        ]

    def is_code_served(self) -> bool:
        try:
            DagsterGrpcClient(socket=self.socket).ping("")
        except DagsterUserCodeUnreachableError:
            return False
        return True
