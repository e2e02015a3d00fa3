"""Chooses the kernel for a notebook."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager

from notebook_platform import runtime
from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution.packages.overlay_venv import Virtualenv, platform_venv
from notebook_platform.notebooks.analysis.inspection import NotebookFacts

START_PROGRAM = str(Path(runtime.__file__).with_name("start.py"))


@dataclass(frozen=True)
class KernelChoice:
    spec: KernelSpec
    is_ours: bool = False
    """Whether the kernel runs `notebook_platform.runtime`."""
    may_fork: bool = False
    restarted: "KernelChoice | None" = None
    """The kernel that `restartPython` starts."""


def python_kernel(
    venv: Virtualenv,
    overlay: Virtualenv,
    facts: NotebookFacts,
    notice: Callable[[str], None],
) -> KernelChoice:
    if facts.kernel_name not in (None, "", "python", "python3"):
        notice(
            f'The notebook names the kernel "{facts.kernel_name}". '
            f"It runs in the task's environment instead, on Python {venv.version}."
        )
    return KernelChoice(
        _python_spec(venv),
        is_ours=True,
        may_fork=venv == platform_venv(),
        # %pip may have replaced a package that the kernel itself imports.
        restarted=KernelChoice(_python_spec(overlay), is_ours=True),
    )


def _python_spec(venv: Virtualenv) -> KernelSpec:
    command = [str(venv.python), "-P", START_PROGRAM, "kernel", "{connection_file}"]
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
