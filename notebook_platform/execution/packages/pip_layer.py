"""Runs a notebook's leading `%pip install` lines once, with pip itself, into a cached layer."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution.deadline import Stopped
from notebook_platform.execution.failures import Failure, one_line
from notebook_platform.execution.packages import pip_program
from notebook_platform.execution.packages.layers import Layer, Plan
from notebook_platform.execution.packages.overlay_venv import Virtualenv, activated, make_overlay
from notebook_platform.execution.packages.pip_settings import (
    pip_request,
    pip_settings,
    settings_summary,
)
from notebook_platform.execution.packages.requirement_lines import (
    RequirementSet,
    as_pip_reads,
    is_index_option,
    package_name,
)
from notebook_platform.execution.packages.resolution import PIP, normalized, readable
from notebook_platform.execution.packages.uv_command import run_installer
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.notebooks.analysis.leading_pip import LeadingPip, PipCommand
from notebook_platform.runtime.integrations.vendor_modules import REPLACED_PACKAGES
from notebook_platform.runtime.kernel import cached_pip

_EDITABLE_CHECKOUT = re.compile(r"(-e|--editable)[ =]*\w+\+")
_CHOOSING = ("-r", "--requirement", "-c", "--constraint", "-e", "--editable")
_ONLY_SHOWING = ("-q", "--quiet", "-v", "--verbose", "--progress-bar", "--no-color")


def pip_layer(running: RunningAttempt, base: Virtualenv, leading: LeadingPip) -> Layer | None:
    """Returns the layer of the commands, unless they are better left to the notebook."""
    if not leading.commands:
        return None
    try:
        if settings_summary(running, base.programs).installs_elsewhere:
            return None
        folder = running.attempt.source.path.parent
        steps = [as_pip_reads(_lines(command), folder) for command in leading.commands]
    except (Failure, TaskError):
        return None
    # pip would keep an editable checkout inside the virtualenv.
    is_checkout = any(_EDITABLE_CHECKOUT.match(line) for step in steps for line in step.lines)
    return None if is_checkout else _PipLayer(running, base, steps, leading.commands)


def with_leading_pip(running: RunningAttempt, base: Virtualenv, leading: LeadingPip) -> Virtualenv:
    """Returns the base with the commands' packages, and tells the kernel to skip the commands.

    If they fail, it returns the base: they then fail in their own cell, or as that allows.
    """
    attempt = running.attempt
    # A notebook that another one calls starts with its caller's extensions.
    attempt.extensions = {**attempt.extensions}
    attempt.extensions.pop(cached_pip.__name__, None)
    try:
        layer = pip_layer(running, base, leading)
        venv = layer.use() if layer else base
    except Stopped:
        raise
    except Failure:
        return base
    if layer:
        waiting = deque(leading.commands)
        restarts = [""] * leading.needless_restarts

        def take(text: str) -> str | None:
            if text == cached_pip.RESTART:
                return restarts.pop() if restarts else None
            if not waiting or cached_pip.spaced(waiting[0].text) != text:
                return None
            said = "Installed before the first cell. The task's log has the versions.\n"
            return "" if waiting.popleft().is_quiet else said

        running.handlers[cached_pip.HANDLER] = take
        attempt.extensions[cached_pip.__name__] = {
            "packages": str(venv.packages[0]),
            "below": list(map(str, base.packages)),
            "commands": [cached_pip.RESTART, *(cached_pip.spaced(one.text) for one in waiting)],
        }
    return venv


def _lines(command: PipCommand) -> list[str]:
    options = (f"{name} {value}".strip() for name, value in command.options)
    return [*(one for one in options if one.split()[0] not in _ONLY_SHOWING), *command.packages]


class _PipLayer(Layer):
    origin = PIP

    def __init__(
        self,
        running: RunningAttempt,
        base: Virtualenv,
        steps: Sequence[RequirementSet],
        commands: Sequence[PipCommand],
    ) -> None:
        super().__init__(running, base, steps)
        self._commands = commands

    def _identity(self) -> Any:
        # Unlike uv, pip also obeys settings such as `pre` and `only-binary`.
        return settings_summary(self.running, self.base.programs).choices

    def _install(self, folder: Path, plans: Sequence[Plan], *, anew: bool) -> Iterator[None]:
        # This teaches the redactor the indexes' credentials.
        pip_settings(self.running, self.base.programs)
        venv = make_overlay(folder, self.base)
        for command, step, asked, plan in zip(
            self._commands, self.steps, self.asked, plans, strict=True
        ):
            self.running.notice(f"Installing {readable(' '.join(asked))} with pip")
            options, packages = command.options, list(command.packages)
            packages = [one for one in packages if package_name(one) not in REPLACED_PACKAGES]
            lines = [f"-c {self._listed('constraints', plan.constraints, {}).as_uri()}"]
            if plan.exactly:
                options = (*(one for one in options if one[0] not in _CHOOSING), ("--no-deps", ""))
                lines = [
                    one for one in step.lines if is_index_option(one) and one not in _lines(command)
                ]
                lines, packages = lines + self.installable(step, plan.exactly.pins), []
            logins: dict[str, str] = {}
            arguments = [word for option in options for word in option if word]
            arguments += [*packages, "-r", str(self._listed("requirements", lines, logins))]
            self._pip(venv, ["install", *arguments], logins)
            names = (path.name.partition("-")[0] for path in venv.packages[0].glob("*.dist-info"))
            if replaced := [name for name in names if normalized(name) in REPLACED_PACKAGES]:
                self._pip(venv, ["uninstall", "--yes", "--quiet", *replaced], {})
            yield

    def _pip(self, venv: Virtualenv, arguments: list[str], logins: dict[str, str]) -> None:
        running = self.running
        env = activated(venv, dict(running.placement.env)) | logins
        output = run_installer(
            running,
            [str(venv.python), pip_program.__file__],
            running.attempt.source.path.parent,
            env | pip_request(arguments=arguments),
        )
        if output is not None:
            cause = one_line(output.strip().rpartition("ERROR: ")[2])
            raise Failure(ErrorCode.ENVIRONMENT_ERROR, f"pip failed: {cause}", output[-20_000:])
