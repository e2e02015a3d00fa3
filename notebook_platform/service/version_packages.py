"""Records the Python and the packages of each task of a version that has just been published."""

import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from notebook_platform.base.errors import NbpError
from notebook_platform.execution.packages.resolving import built_venv, idle_attempt, resolve_task
from notebook_platform.orchestration.state import version_pythons
from notebook_platform.orchestration.state.provenance import PythonEnvironment, TaskPython
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.project import Project
from notebook_platform.sources.published_workflows import PinnedVersion, workflow_at
from notebook_platform.sources.run_code import RunCode
from notebook_platform.sources.snapshots import Snapshot
from notebook_platform.sources.source import Source


def record_packages(
    project: Project, owner: str, snapshot: Snapshot, on_notice: Callable[[str], None]
) -> Iterator[str]:
    """Builds what each task would run on now, and yields a warning for each failure."""
    version = f"{owner}:{snapshot.number}"
    for folder in sorted(snapshot.workflows.iterdir()):
        workflow = workflow_at(project, folder.name, PinnedVersion(version))
        with TemporaryDirectory(prefix="nbp-publish-") as scratch:
            code = RunCode(project, workflow, Path(scratch), version=version)
            for fetch in code.pin():
                fetch.wait(threading.Event())
            for task in workflow.tasks:
                try:
                    _record(code, task, on_notice)
                except NbpError as error:
                    yield (
                        f"The packages of {workflow.name}/{task.name} are not pinned until it "
                        f"first succeeds: {error}"
                    )


def _record(code: RunCode, task: Task, on_notice: Callable[[str], None]) -> None:
    spec, file = task.spec, version_pythons.file_of(code, task)
    if task.disabled or spec.query or not (file and spec.has_process):
        return
    root = code.project.root
    source = (
        code.source(spec.code, spec.code_format) if spec.code else Source(root, root / task.name)
    )
    with idle_attempt(code.project, code.workflow, task, source) as attempt:
        attempt.on_notice = on_notice
        resolved = resolve_task(attempt)
        python = PythonEnvironment.of(built_venv(attempt))
    version_pythons.save(file, TaskPython(python=python, resolved=resolved))
