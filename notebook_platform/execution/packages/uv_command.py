"""Runs uv for an attempt, with the attempt's package indexes, log and deadline."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.failures import Failure, one_line
from notebook_platform.execution.processes.supervised import ProcessTree
from notebook_platform.execution.running_attempt import RunningAttempt

_PIP_TO_UV = {
    "PIP_INDEX_URL": "UV_INDEX_URL",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS": "UV_FIND_LINKS",
    "PIP_CERT": "SSL_CERT_FILE",
}


def run_uv(
    running: RunningAttempt,
    *arguments: str,
    failure: str = "The requirements could not be installed",
    folder: Path | None = None,
    env: Mapping[str, str] | None = None,
    python: Path | None = None,
) -> None:
    """Runs uv in the folder, by default the project's. An error's message starts with `failure`.

    `python` is the interpreter whose environment's own `pip.conf` applies.
    """
    from uv import find_uv_bin

    own = running.placement.env
    settings = {uv: own[pip] for pip, uv in _PIP_TO_UV.items() if pip in own and uv not in own}
    if "PIP_FIND_LINKS" in own and "UV_FIND_LINKS" not in own:
        settings["UV_FIND_LINKS"] = ",".join(own["PIP_FIND_LINKS"].split())
    no_index = own.get("PIP_NO_INDEX", "").lower() in ("1", "true", "yes", "on")
    if no_index and arguments[:2] == ("pip", "install"):
        arguments += ("--no-index",)
    said: list[str] = []

    def on_output(stream: str, text: str) -> None:
        said.append(text)
        running.log.write(stream, text)

    placement = replace(
        running.placement.with_env({**settings, **(env or {})}),
        folder=folder or running.attempt.project.root,
        memory_limit=None,
        on_output=on_output,
    )
    with ProcessTree([find_uv_bin(), "--color=never", *arguments], placement) as tree:
        ended = tree.run(running.deadline.check)
    if ended.status != 0:
        output = running.secrets.in_output.text("".join(said))
        lines = [line for line in output.splitlines() if not line.startswith("Using ")]
        cause = one_line(" ".join(lines).removeprefix("error: "))
        raise Failure(ErrorCode.ENVIRONMENT_ERROR, f"{failure}: {cause}", output[-20_000:])
