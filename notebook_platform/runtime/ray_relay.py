"""Runs a task's script in a job on a Ray cluster, and relays its calls to the step.

The step can reach the cluster only through the Jobs API. So a call goes out as a marked line in the
job's log, and its answer comes back as an uploaded package, which Ray keeps in its key-value store.
"""

import codecs
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

from notebook_platform.base.errors import ErrorCode
from notebook_platform.runtime import start
from notebook_platform.runtime.dbutils.unsupported import Utility
from notebook_platform.runtime.session import HostError, Session

ONE_WAY = {"set_value", "succeed", "fail", "unseen", "raised", "ended"}
"""The script does not wait for these. The step fails the task if it refuses one."""
LEASE_SECONDS = 120
"""The job ends itself when it has not heard from its step for this long."""


def marker(token: str) -> str:
    return f"@@nbp-{token}@@"


def package_name(token: str, topic: object) -> str:
    return f"_ray_pkg_{token}_{topic}.zip"


class _Channel:
    def __init__(self, token: str) -> None:
        from ray._raylet import GcsClient

        self._token, self._store = token, GcsClient(address=os.environ["RAY_ADDRESS"])
        self._numbers, self._printing = count(), threading.Lock()

    def write(self, text: str) -> None:
        with self._printing:
            sys.stdout.buffer.write(text.encode())
            sys.stdout.flush()

    def call(self, name: str, *arguments: Any) -> bytes:
        number = next(self._numbers)
        self.write(f"{marker(self._token)}{json.dumps([number, name, arguments])}\n")
        if name in ONE_WAY:
            return b'{"result": null}'
        while (reply := self.take(number)) is None:
            time.sleep(0.05)
        return reply

    def take(self, topic: object) -> bytes | None:
        """Returns what the step has uploaded, and deletes it, since it may be a secret."""
        key = f"gcs://{package_name(self._token, topic)}".encode()
        found: bytes | None = self._store.internal_kv_get(key, None)
        if found is not None:
            self._store.internal_kv_del(key, False, None)
        return found


def main(token: str) -> None:
    channel = _Channel(token)
    _in_background(_watch_lease, channel)
    job = json.loads(channel.call("start"))["result"]
    if unseen := [folder for folder in job["folders"] if not _is_whole(folder)]:
        channel.call("ended", None, unseen[0])
        raise SystemExit(1)
    with TemporaryDirectory(prefix="nbp-") as scratch, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{scratch}/host")
        listener.listen(socket.SOMAXCONN)
        settings = _placed(job, scratch)
        _in_background(_serve, listener, channel, settings)
        program = [start.__file__, "notebook_platform.runtime.script", "", address]
        script = subprocess.Popen(
            [sys.executable, *program, settings["path"], *job["arguments"]],
            cwd=Path(settings["path"]).parent,
            env={**os.environ, **job["env"], "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        printer = _in_background(_print_all, script.stdout, channel)
        status = script.wait()
        # A program that the script leaves behind may keep the pipe open.
        printer.join(2)
        channel.call("ended", status, None)
    raise SystemExit(int(status != 0))


def _is_whole(folder: str) -> bool:
    """Returns whether this machine has a folder of the step's, and all that it links to."""
    return os.access(folder, os.R_OK | os.X_OK) and all(map(Path.exists, Path(folder).rglob("*")))


def _placed(job: dict[str, Any], scratch: str) -> dict[str, Any]:
    """Returns the session's settings with this machine's paths."""
    settings: dict[str, Any] = job["settings"]
    root = Path.cwd()
    settings |= {"root": str(root), "path": str(root / job["script"])}
    settings |= {"python": sys.executable, "packages": scratch}
    settings["extensions"][__name__] = _is_whole(job["attempt_folder"])
    folders = [str(root / folder) for folder in job["import_folders"]]
    settings["session"] |= {"import_folders": folders, "scratch": scratch}
    return settings


def _in_background(function: Any, *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _print_all(pipe: Any, channel: _Channel) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    while data := os.read(pipe.fileno(), 2**16):
        channel.write(decoder.decode(data))


def _serve(listener: socket.socket, channel: _Channel, settings: dict[str, Any]) -> None:
    # Ray ends the job's processes, so the step need not look for them.
    known = {"settings": settings, "working_processes": [], "writing_processes": []}

    def answer(connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as requests:
            name, arguments = json.loads(requests.readline())
            if name in known:
                connection.sendall(json.dumps({"result": known[name]}).encode() + b"\n")
            else:
                connection.sendall(channel.call(name, *arguments) + b"\n")

    while True:
        _in_background(answer, listener.accept()[0])


def _watch_lease(channel: _Channel) -> None:
    heard = time.monotonic()
    while time.monotonic() - heard < LEASE_SECONDS:
        time.sleep(LEASE_SECONDS / 24)
        heard = time.monotonic() if channel.take("beat") else heard
    channel.write("The task that started this job is gone, so the job ends.\n")
    os.killpg(0, signal.SIGKILL)


class _NoFiles(Utility):
    _name = "dbutils.fs"

    def __getattr__(self, name: str) -> NoReturn:
        raise HostError(
            "dbutils.fs needs the project's .nbp folder, which this Ray cluster does not see. "
            "Mount it on the cluster's nodes at the same path.",
            ErrorCode.ENVIRONMENT_ERROR,
        )


def install(session: Session, sees_project: bool) -> None:
    """Keeps the script from writing `dbfs:/` files to a disk that no other task reads."""
    from notebook_platform.runtime.api import utilities

    if not sees_project:
        vars(utilities())["fs"] = vars(sys.modules["__main__"])["dlcutils"].fs = _NoFiles()
