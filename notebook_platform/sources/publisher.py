"""Makes a snapshot of all the code that a workflow can reach."""

import threading
from pathlib import Path

from notebook_platform.base.atomic import write_file
from notebook_platform.base.lfs import is_pointer
from notebook_platform.registry.loader import WorkflowFile, workflow_file
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project
from notebook_platform.runtime.code_writes import CODE_SUFFIXES
from notebook_platform.sources.large_files import pointer_error
from notebook_platform.sources.mirror import Mirror
from notebook_platform.sources.repositories import start_fetches
from notebook_platform.sources.run_code import RunCode
from notebook_platform.sources.snapshots import Snapshot, SnapshotDraft, project_files


def publish(project: Project, name: str, message: str | None = None) -> Snapshot:
    """Publishes a snapshot, or raises `TaskError` if any task's file is unavailable."""
    files = _with_called(project, name)
    workflow = files[0].require()
    tasks = tuple(task for file in files for task in file.require().tasks)
    draft = SnapshotDraft(project, workflow.name)
    with draft.scratch as scratch:
        code = RunCode(project, workflow.model_copy(update={"tasks": tasks}), Path(scratch))
        for fetch in list(start_fetches(project, code.origins.values(), None)):
            fetch.wait(threading.Event())
        for task in code.workflow.tasks:
            if not task.disabled and (named := task.spec.code):
                code.source(named, task.spec.code_format)
        if own_files := code.own_files:
            mirror = Mirror(project, draft.files)
            # A version lasts for months, so it also keeps what only a computed name leads to.
            for path in project_files(project.root):
                if path.suffix.lower() in CODE_SUFFIXES:
                    mirror.copy(path)
            if pointers := sorted(filter(is_pointer, mirror.add(own_files))):
                raise pointer_error(pointers[0])
        for file in files:
            assert file.document
            folder = draft.workflows / safe_name(file.require().name)
            write_file(folder / file.file.name, file.document.text)
        commits = {key: origin.commit() for key, origin in code.origins.items()}
        return draft.publish(commits, message)


def _with_called(project: Project, name: str) -> list[WorkflowFile]:
    """Returns a workflow's file and those of all that it calls, which its version also serves."""
    files, seen = [workflow_file(project, name)], {name}
    for file in files:
        for task in file.require().tasks:
            called = task.spec.called_workflow
            if called and not task.disabled and called not in seen:
                seen.add(called)
                files.append(workflow_file(project, called))
    return files
