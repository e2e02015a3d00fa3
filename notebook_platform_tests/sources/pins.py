"""Pins a workflow's code as a run does, without the run."""

import json
import subprocess
import sys
import uuid

import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.sources.permissions import RunAs
from notebook_platform.sources.run_code import RunCode
from notebook_platform_tests.projects import wait_for


def _tasks(files):
    kinds = (
        one if "script" in one and isinstance(one, dict) else {"notebook": one} for one in files
    )
    return [{"name": str(index), **kind} for index, kind in enumerate(kinds)]


def workflow_of(*files):
    """A task for each notebook, named by its position. A script is given as `{"script": ...}`."""
    return Workflow.model_validate({"name": "daily", "tasks": _tasks(files)})


def daily(sandbox, *files):
    """Writes the file of `workflow_of`, and gives the workflow's name."""
    sandbox.workflow("daily", json.dumps({"tasks": _tasks(files)}))
    return "daily"


def run_code(sandbox, *files, account=None, **options):
    project = sandbox.project
    run_as = account and RunAs(account, project.platform.accounts[account])
    folder = project.run_folder(str(uuid.uuid4())) / "daily"
    return RunCode(project, workflow_of(*files), folder, run_as, **options)


def pinned(sandbox, *files, **options):
    code = run_code(sandbox, *files, **options)
    for fetch in code.pin():
        wait_for(fetch.is_over, "the fetch")
    return code


def source(code, index=0):
    task = code.workflow.tasks[index]
    return code.source(task.spec.code, task.spec.code_format)


def text(code, index=0):
    found = source(code, index)
    return found.as_pinned(found.path).read_text()


def error(code, index=0):
    with pytest.raises(TaskError) as raised:
        source(code, index)
    return raised.value


def python(code, program):
    """Runs a program as the first task's process would."""
    found = source(code)
    extension = {"root": str(found.root), "mirror": str(found.pinned), "task": "t"}
    extension |= {"writes": str(code.writes.folder), "version": code.version or ""}
    start = (
        f"import sys; sys.path[:0] = {list(map(str, found.import_folders))}\n"
        "from notebook_platform.runtime.pinned_imports import install\n"
        f"install(None, {extension!r})\n"
    )
    command = [sys.executable, "-B", "-c", start + program]
    return subprocess.run(command, cwd=found.path.parent, capture_output=True, text=True)
