"""Fetches and checks out commits in a process of its own.

A slow remote then holds up neither the executor nor a cancellation, and the credentials are in
the environment of no other process.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.base.records import dump_record, load_record
from notebook_platform.sources.git_cache import locked_cache
from notebook_platform.sources.git_remote import Remote

_REFUSED = re.compile(
    r"Authentication failed|could not read (Username|Password)|returned error: 40[13]"
    r"|Permission denied \(|Access denied|Authorization error|Git credentials for .* not found"
)


@dataclass(frozen=True)
class Checkout:
    """A ref to check out, its folder, and the file that records the commit or the error."""

    ref: str | None
    folder: Path
    record: Path

    def commit(self) -> str | None:
        """Returns the commit in `folder`, or `None` until the fetch ends. Raises its error."""
        if not self.record.exists():
            return None
        record = load_record(self.record.read_bytes(), self.record, NbpError)
        if "error" in record:
            raise TaskError(ErrorCode(record["code"]), record["error"])
        return str(record["commit"])

    @property
    def is_ready(self) -> bool:
        with suppress(TaskError):
            return self.commit() is not None
        return False

    def fail(self, error: TaskError) -> None:
        # On a full disk there is no record, and the task fetches again.
        if not self.is_ready:
            with suppress(OSError):
                self.write(code=error.code, error=error.message)

    def write(self, **fields: str) -> None:
        write_file(self.record, dump_record(fields))


class Fetch:
    """A process that fetches one remote. When it is over, each of its checkouts has a record."""

    def __init__(
        self,
        label: str,
        remote: Remote,
        caches: Path,
        checkouts: Sequence[Checkout],
        timeout: float,
    ) -> None:
        self.label = label
        self.checkouts = checkouts
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        request = {
            "label": label,
            "remote": asdict(remote),
            "caches": str(caches),
            "checkouts": [(one.ref, str(one.folder), str(one.record)) for one in checkouts],
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            # With no terminal, ssh cannot stop to ask for a passphrase.
            start_new_session=True,
        )
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def is_over(self) -> bool:
        if self._process.poll() is None:
            if time.monotonic() < self._deadline:
                return False
            self.stop(f"It took more than {self._timeout:g} seconds. Check it, or raise timeout:.")
        else:
            self.stop(f"The fetch ended with status {self._process.returncode}.", failed_only=True)
        return True

    def wait(self, cancel: threading.Event) -> None:
        """Waits until the fetch is over, and stops it if `cancel` is set."""
        while not self.is_over():
            if cancel.wait(0.05):
                self.stop("The task was canceled.")

    def stop(self, reason: str, *, failed_only: bool = False) -> None:
        assert self._process.stdin
        # If only the process itself was killed, its git would go on writing to the cache.
        if self._process.poll() != 0 and not self._process.stdin.closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        if self._process.returncode or not failed_only:
            error = TaskError(ErrorCode.GIT_ERROR, f"Cannot fetch {self.label}: {reason}")
            for checkout in self.checkouts:
                checkout.fail(error)


def _fetch_and_check_out(request: Mapping[str, Any]) -> None:
    remote = Remote(**request["remote"])
    environment = remote.environment(dict(os.environ))
    os.environ.clear()
    os.environ.update(environment)
    checkouts = [Checkout(ref, Path(to), Path(record)) for ref, to, record in request["checkouts"]]
    label = request["label"]
    try:
        with locked_cache(Path(request["caches"]), remote.url) as cache:
            # Two tasks may try again at once. The first to succeed decides the commit for both.
            waiting = [checkout for checkout in checkouts if not checkout.is_ready]
            if waiting:
                cache.update(with_default_branch=any(one.ref in (None, "HEAD") for one in waiting))
            for checkout in waiting:
                try:
                    checkout.write(commit=cache.check_out(checkout.ref, checkout.folder))
                except (TaskError, OSError) as error:
                    shutil.rmtree(checkout.folder, ignore_errors=True)
                    checkout.fail(_with_remedy(f"Cannot check out {label}", remote, error))
    except (TaskError, OSError) as error:
        for checkout in checkouts:
            checkout.fail(_with_remedy(f"Cannot fetch {label}", remote, error))


def _with_remedy(place: str, remote: Remote, error: TaskError | OSError) -> TaskError:
    message = f"{place} ({remote.url}): {remote.redact(str(error)).rstrip('.')}"
    message += "" if message.endswith("?") else "."
    if _REFUSED.search(str(error)):
        remedy = (
            "Check the account's credential for this connection in platform.yaml."
            if remote.isolated
            else "Check your own Git credentials. An unattended run can get some through run_as."
        )
        return TaskError(ErrorCode.PERMISSION_DENIED, f"{message} {remedy}")
    if "Host key verification failed" in message:
        message += " Add the server's key to the known_hosts file."
    if "remote ref HEAD" in message:
        message += " The repository has no default branch. Give the connection a branch:."
    if "transport 'file' not allowed" in message:
        message += " Only a local repository may have a local submodule. Give it a server's URL."
    return TaskError(ErrorCode.GIT_ERROR, message)


def _exit_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _request = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _fetch_and_check_out(_request)
