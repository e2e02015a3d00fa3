"""Runs uv and pip for an attempt, with the attempt's package indexes, log and deadline."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.failures import Failure, one_line
from notebook_platform.execution.packages.logins import hide_logins, masked
from notebook_platform.execution.packages.pip_settings import pip_settings
from notebook_platform.execution.packages.uv_settings import uv_variables
from notebook_platform.execution.processes.supervised import ProcessTree
from notebook_platform.execution.running_attempt import RunningAttempt


def run_uv(
    running: RunningAttempt,
    *arguments: str,
    failure: str = "The requirements could not be installed",
    folder: Path | None = None,
    env: Mapping[str, str | None] | None = None,
    python: Path | None = None,
    index: str | None = None,
) -> None:
    """Runs uv in the folder, by default the project's. An error's message starts with `failure`.

    `None` in `env` unsets a variable. `python` is the interpreter whose environment's own
    `pip.conf` applies, and `index` replaces the default index.
    """
    from uv import find_uv_bin

    folder, settings = folder or running.attempt.project.root, {}
    if arguments[0] not in ("venv", "python"):
        pip = pip_settings(running, [python.parent] if python else [])
        settings = uv_variables(running, pip, folder, index)
        arguments += ("--no-index",) if pip.no_index else ()
    merged = {**running.placement.env, **settings, **(env or {})}
    variables = {name: value for name, value in merged.items() if value is not None}
    for name in variables:
        if name.startswith("UV_"):
            hide_logins(variables[name], running.secrets.in_output)
    command = [find_uv_bin(), "--color=never", *arguments]
    if (output := run_installer(running, command, folder, variables)) is not None:
        lines = [line for line in output.splitlines() if not line.startswith("Using ")]
        cause = one_line(" ".join(lines).removeprefix("error: "))
        raise Failure(ErrorCode.ENVIRONMENT_ERROR, f"{failure}: {cause}", output[-20_000:])


def run_installer(
    running: RunningAttempt, command: Sequence[str], folder: Path, env: Mapping[str, str]
) -> str | None:
    """Runs a command into the attempt's log, and returns its redacted output if it failed."""
    said: list[str] = []

    def on_output(stream: str, text: str) -> None:
        said.append(text)
        running.log.write(stream, text)

    placement = replace(
        running.placement, env=env, folder=folder, memory_limit=None, on_output=on_output
    )
    with ProcessTree(command, placement) as tree:
        ended = tree.run(running.deadline.check)
    running.log.flush()
    return None if ended.status == 0 else masked(running.secrets.in_output.text("".join(said)))
