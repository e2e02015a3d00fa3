"""A real Ray head on loopback, which asks for a token and contacts no one."""

import os
import secrets
import shutil
import subprocess
import sysconfig
import tempfile
import venv
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import psutil
import requests

from notebook_platform_tests.projects import free_port, kill, require, wait_for


def require_ray():
    require(find_spec("ray"), "Ray is not installed; install the extra ray")


def quiet_variables(home):
    """Returns the variables under which Ray binds to loopback, and reports and looks up nothing."""
    # Without this file, the dashboard asks each cloud's metadata service where it is.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
    }


def _thin_environment(folder):
    """Returns the `bin` of an empty environment that imports the packages of this one.

    For each list of requirements, Ray copies the whole environment that it was started from.
    """
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "tests.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


@dataclass
class RayHead:
    address: str
    token: str

    def jobs(self, path=""):
        headers = {"Authorization": f"Bearer {self.token}"}
        answer = requests.get(f"{self.address}/api/jobs/{path}", headers=headers, timeout=60)
        answer.raise_for_status()
        return answer.json()

    def is_up(self):
        with suppress(requests.RequestException):
            return self.jobs() is not None


@contextmanager
def ray_head(prefix=(), **variables):
    """Yields a head. `prefix` goes before its command."""
    require_ray()
    folder, port = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp")), free_port()
    head = RayHead(f"http://127.0.0.1:{port}", secrets.token_hex(16))
    programs = _thin_environment(folder / "venv")
    env = {**os.environ, **quiet_variables(folder), "PATH": f"{programs}:{os.environ['PATH']}"}
    env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": head.token, **variables}
    ports = {"port": free_port(), "dashboard-port": port, "ray-client-server-port": free_port()}
    ports |= {
        "dashboard-agent-listen-port": free_port(),
        "min-worker-port": 0,
        "max-worker-port": 0,
    }
    command = [
        *prefix,
        programs / "python",
        "-m",
        "ray.scripts.scripts",
        "start",
        "--head",
        "--block",
        "--num-cpus=2",
        f"--temp-dir={folder}",
    ]
    command += [
        "--object-store-memory=100000000",
        *(f"--{key}={one}" for key, one in ports.items()),
    ]
    log = folder / "log"
    with (
        log.open("w") as stream,
        subprocess.Popen(command, env=env, stdout=stream, stderr=stream) as server,
    ):
        try:
            wait_for(
                lambda: "Ray runtime started" in log.read_text() or server.poll() is not None, "Ray"
            )
            assert server.poll() is None, log.read_text()
            wait_for(head.is_up, "Ray's Jobs API")
            yield head
        finally:
            with suppress(psutil.NoSuchProcess):
                kill([*psutil.Process(server.pid).children(recursive=True), server])
            shutil.rmtree(folder, ignore_errors=True)
