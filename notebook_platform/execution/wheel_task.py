"""Calls the entry point of a package."""

from dataclasses import replace
from pathlib import Path

from notebook_platform import runtime
from notebook_platform.execution.packages.requirement_lines import package_name
from notebook_platform.execution.packages.task_package import package_lines
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.execution.script_task import run_script
from notebook_platform.registry.task_types.wheel import WheelSpec

_PROGRAM = Path(runtime.__file__).with_name("entry_point.py")


def run_wheel(running: RunningAttempt) -> None:
    attempt = running.attempt
    wheel, [line] = WheelSpec.of(attempt.task), package_lines(attempt)
    is_local = line.startswith("file:")
    # As on Databricks, a task with positional arguments gets no named ones.
    is_positional = "arguments" in attempt.task.model_fields_set
    given = {} if is_positional else attempt.parameters
    running.handlers["entry_point"] = lambda: {
        "entry_point": wheel.entry_point,
        "name": wheel.package_name or (None if is_local else package_name(line.partition(";")[0])),
        "url": line.removesuffix(wheel.extras) if is_local else None,
        "named": [name for name, argument in given.items() if not argument.is_offered],
    }
    attempt.program = _PROGRAM
    running.placement = replace(running.placement, folder=attempt.source.root)
    run_script(running)
