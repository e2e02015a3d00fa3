"""Brings what a kernel or a script needs into an environment, which stays as it is.

A cached folder holds the packages that the environment lacks. They come last on `sys.path`.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.failures import Failure
from notebook_platform.execution.packages.cached_folder import cached_folder
from notebook_platform.execution.packages.installer import base_packages_visible
from notebook_platform.execution.packages.layers import installed
from notebook_platform.execution.packages.overlay_venv import Virtualenv, platform_venv
from notebook_platform.execution.packages.uv_command import run_installer, run_uv
from notebook_platform.execution.processes.task_python import TaskPython
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.runtime.start import FIRST, LAST
from notebook_platform.runtime.startup import BASE_PATH_FILE

if TYPE_CHECKING:
    from importlib.metadata import Distribution

    from notebook_platform.execution.packages.kernel_plan import KernelPlan

FOR_SCRIPTS = ("pip",)
FOR_KERNELS = ("ipykernel>=6.29,<7", "ipython>=8.18,<10", *FOR_SCRIPTS)
_REPLACED_FILE = "replaced.json"
_PLATFORM = Path(__file__).parents[2]


def task_python(
    running: RunningAttempt, venv: Virtualenv, overlay: Virtualenv, wanted: tuple[str, ...]
) -> TaskPython:
    """Returns the environment's Python with the wanted packages, which the overlay gets too."""
    if venv.is_platform:
        return TaskPython(str(venv.python), venv.version)
    identity = [wanted, str(venv.python.resolve()), venv.version, str(_PLATFORM)]
    identity += map(str, (*installed(venv), *installed(platform_venv())))
    folder = cached_folder(running, identity, lambda new: _build(running, new, venv, wanted))
    for name, version in json.loads((folder / _REPLACED_FILE).read_text()).items():
        supported = next(line for line in wanted if line.startswith(name))
        running.notice(
            f"The task's environment has {name} {version}, and the kernel needs {supported}. "
            f"This task uses the platform's choice of {name} instead."
        )
    # Python reads these in the order of their names, one before the base's file and one after.
    for name, part in ((f"a-{BASE_PATH_FILE}", FIRST), (f"z{BASE_PATH_FILE}", LAST)):
        line = f"import sys; {str(folder / part)!a} in sys.path or sys.path.append"
        (overlay.packages[0] / name).write_text(f"{line}({str(folder / part)!a})\n")
    return TaskPython(str(venv.python), venv.version, str(folder))


def _build(
    running: RunningAttempt, folder: Path, venv: Virtualenv, wanted: tuple[str, ...]
) -> None:
    from notebook_platform.execution.packages import kernel_plan

    theirs = kernel_plan.installed_in(venv.packages)
    ours = kernel_plan.installed_in(platform_venv().packages)
    plan = kernel_plan.plan_kernel(wanted, theirs, ours, venv.version)
    first, last = folder / FIRST, folder / LAST
    first.mkdir(parents=True)
    last.mkdir(parents=True)
    if plan.needs_index:
        kept = {name: found for name, found in theirs.items() if name not in plan.replaced}
        try:
            _install(running, last, venv, wanted, kernel_plan.pins(kept))
        except Failure as failure:
            if failure.code is not ErrorCode.ENVIRONMENT_ERROR:
                raise
            raise _refusal(failure, plan, theirs) from None
    else:
        for copy in plan.copies.values():
            for file in kernel_plan.top_level_files(copy):
                (last / file.name).symlink_to(file)
    brought = kernel_plan.installed_in([last])
    for name in plan.replaced:
        for file in kernel_plan.top_level_files(brought[name]):
            file.rename(first / file.name)
    # A worker process that the task spawns may be sent our functions.
    (first / _PLATFORM.name).symlink_to(_PLATFORM)
    if plan.conflicts and (cause := _import_error(running, venv, first, last)):
        # The resolver may have gone back to a release that only fails to declare what it needs.
        raise _refusal(Failure(ErrorCode.ENVIRONMENT_ERROR, cause), plan, theirs)
    (folder / _REPLACED_FILE).write_text(json.dumps(plan.replaced))


def _install(
    running: RunningAttempt,
    target: Path,
    venv: Virtualenv,
    wanted: tuple[str, ...],
    pins: list[str],
) -> None:
    from notebook_platform.execution.packages.kernel_plan import LEFT_OUT

    running.notice(f"Installing the kernel's packages for Python {venv.version}")
    constraints, overrides = running.scratch / "kernel-pins.txt", running.scratch / "left-out.txt"
    constraints.write_text("\n".join(pins))
    overrides.write_text(f"{LEFT_OUT}; os_name == 'none'")
    with base_packages_visible(replace(venv, packages=(target, *venv.packages))):
        run_uv(
            running,
            *("pip", "install", "--compile-bytecode", "--python", str(venv.python)),
            *("--target", str(target), "--constraints", constraints.as_uri()),
            *("--overrides", overrides.as_uri(), *wanted),
            failure=f"The kernel's packages could not be installed for Python {venv.version}",
            python=venv.python,
        )


def _import_error(running: RunningAttempt, venv: Virtualenv, first: Path, last: Path) -> str:
    paths = "import sys; sys.path = [sys.argv[1], *sys.path[1:], sys.argv[2]]"
    program = f"{paths}; import ipykernel.kernelapp"
    command = [str(venv.python), "-c", program, str(first), str(last)]
    output = run_installer(running, command, running.scratch, running.placement.env)
    return (output or "").strip().rpartition("\n")[2]


def _refusal(failure: Failure, plan: "KernelPlan", theirs: "Mapping[str, Distribution]") -> Failure:
    if plan.conflicts:
        found = ", ".join(f"{name} {theirs[name].version}" for name in plan.conflicts)
        advice = (
            f"The task's environment has {found}, and the kernel needs "
            f"{', '.join(plan.conflicts.values())}. Upgrade that there, or add it to the task's "
            "requirements:."
        )
    else:
        advice = 'With no package index, install "ipykernel<7" and pip in the task\'s environment.'
    return Failure(failure.code, f"{advice} {failure.message}", failure.traceback)
