"""Chooses the kernel for a notebook."""

from collections.abc import Callable
from dataclasses import dataclass

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution.packages.kernel_packages import FOR_KERNELS, task_python
from notebook_platform.execution.packages.overlay_venv import Virtualenv
from notebook_platform.execution.processes.supervised import Forkable
from notebook_platform.execution.processes.task_python import KERNEL, TaskPython
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.notebooks.analysis.inspection import NotebookFacts


@dataclass(frozen=True)
class KernelChoice:
    spec: KernelSpec
    is_ours: bool = False
    """Whether the kernel runs `notebook_platform.runtime`."""
    forkable: Forkable | None = None
    restarted: "KernelChoice | None" = None
    """The kernel that `restartPython` starts."""


def python_kernel(
    running: RunningAttempt, venv: Virtualenv, overlay: Virtualenv, facts: NotebookFacts
) -> KernelChoice:
    if facts.kernel_name not in (None, "", "python", "python3"):
        running.notice(
            f'The notebook names the kernel "{facts.kernel_name}". '
            f"It runs in the task's environment instead, on Python {venv.version}."
        )
    # %pip may have replaced a package that the kernel itself imports.
    restarted = TaskPython(str(overlay.python), overlay.version)
    python = task_python(running, venv, overlay, FOR_KERNELS)
    return KernelChoice(
        _python_spec(python),
        is_ours=True,
        forkable=Forkable(python, running.attempt.project.cache),
        restarted=KernelChoice(_python_spec(restarted), is_ours=True),
    )


def _python_spec(python: TaskPython) -> KernelSpec:
    command = python.command(KERNEL, "{connection_file}")
    return KernelSpec(argv=command, language="python", display_name="Python 3")


def installed_kernel(
    facts: NotebookFacts, label: str, notice: Callable[[str], None]
) -> KernelChoice:
    """Returns the kernel that the notebook names, or else one for its language."""
    manager = KernelSpecManager()
    specs = {name: found["spec"] for name, found in sorted(manager.get_all_specs().items())}
    suitable = [name for name, spec in specs.items() if spec["language"].lower() == facts.language]
    named = (facts.kernel_name or "").lower()
    if named in specs and specs[named]["language"].lower() != "python":
        return KernelChoice(manager.get_kernel_spec(named))
    if not suitable:
        wanted = f' (its kernel is "{facts.kernel_name}")' if facts.kernel_name else ""
        raise TaskError(
            ErrorCode.ENVIRONMENT_ERROR,
            f"{label} is written in {facts.language.capitalize()}{wanted}, and no Jupyter kernel "
            "for that language is installed. Install one, so that `jupyter kernelspec list` "
            "shows it.",
        )
    if facts.kernel_name:
        notice(f'The kernel "{facts.kernel_name}" is not installed. Using "{suitable[0]}".')
    return KernelChoice(manager.get_kernel_spec(suitable[0]))
