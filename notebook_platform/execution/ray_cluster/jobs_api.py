"""Calls Ray's Jobs API over HTTP, which needs no Ray of the cluster's version on this machine."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError

_SECONDS = 10


class Unreachable(TaskError):
    """The cluster did not answer, and may do so again."""


@dataclass(frozen=True)
class JobsApi:
    resource: str
    address: str
    token: str | None = field(default=None, repr=False)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def url(self, path: str) -> str:
        return f"{self.address.rstrip('/')}/{path}"

    def request(self, method: str, path: str, **options: Any) -> Any:
        import requests

        subject = f'The Ray cluster "{self.resource}", at {self.address},'
        try:
            answer = requests.request(
                method, self.url(f"api/{path}"), headers=self.headers, timeout=_SECONDS, **options
            )
            if answer.ok:
                return answer.json() if answer.content else None
        except requests.RequestException as error:
            raise Unreachable(
                ErrorCode.UNSCHEDULABLE,
                f"{subject} does not answer as a Jobs API ({type(error).__name__}). Check that its "
                "head is running, and that the address has the dashboard's port.",
            ) from None
        if answer.status_code in (401, 403):
            message = f"{subject} refused the token. Set the resource's token: in platform.yaml."
            raise TaskError(ErrorCode.PERMISSION_DENIED, message)
        said = answer.text.strip().rpartition("\n")[2][:500]
        kind = Unreachable if answer.status_code > 500 else TaskError
        raise kind(ErrorCode.UNSCHEDULABLE, f"{subject} answered {answer.status_code}: {said}")

    def upload(self, package: str, content: bytes) -> None:
        self.request("PUT", f"packages/gcs/{package}", data=content)

    def stop(self, job: str) -> None:
        self.request("POST", f"jobs/{job}/stop")


@contextmanager
def stopped_if_killed(api: JobsApi, job: str) -> Iterator[None]:
    """Keeps a process that stops the job if this one dies in the block."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as guard:
        assert guard.stdin
        guard.stdin.write(json.dumps([asdict(api), job]).encode())
        guard.stdin.flush()
        try:
            yield
        finally:
            guard.kill()


if __name__ == "__main__":
    settings, left = json.load(sys.stdin)
    with suppress(TaskError):
        JobsApi(**settings).stop(left)
