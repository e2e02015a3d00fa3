"""Fetches the tasks' files that are in Git, for `nbp validate --fetch`."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.sources.repositories import start_fetches
from notebook_platform.sources.run_code import RunCode


@contextmanager
def fetched(project: Project, workflows: Iterable[Workflow]) -> Iterator[RunCode | None]:
    """Checks out each ref that the workflows name once, with the caller's own credentials."""
    tasks = [(workflow, task) for workflow in workflows for task in workflow.tasks]
    if not tasks or project.platform_file.errors:
        yield None
        return
    merged = tasks[0][0].model_copy(update={"tasks": tuple(task for _, task in tasks)})
    with TemporaryDirectory(prefix="nbp-validate-") as folder:
        code = RunCode(project, merged, Path(folder))
        for fetch in list(start_fetches(project, code.origins.values(), None)):
            fetch.wait(threading.Event())
        yield code
