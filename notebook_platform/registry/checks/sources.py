"""Checks a workflow's Git connections and account. Paths in Git are left to the run."""

from collections.abc import Iterable, Iterator

from notebook_platform.base.errors import suggest
from notebook_platform.registry.findings import Finding
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project


def check(workflow: Workflow, project: Project) -> Iterable[Finding]:
    for index, task in enumerate(workflow.tasks):
        code = task.spec.code
        if code and code.git is not None and code.git not in project.platform.git:
            known = project.platform.git
            yield Finding(
                ("tasks", index, task.spec.key, *task.spec.code_path, "git"),
                "unknown-git-connection",
                f'The Git connection "{code.git}" is not in platform.yaml.',
                f'Add it there, as git: {{{code.git}: {{url: "https://example.com/repo.git"}}}}.'
                + (f" {suggest(code.git, known)}" if known else ""),
            )
    if workflow.run_as is not None:
        yield from _check_account(workflow.run_as, project.platform)


def _check_account(name: str, platform: Platform) -> Iterator[Finding]:
    account = platform.accounts.get(name)
    if account is None:
        hint = "Add it there, under accounts:."
        if platform.accounts:
            hint += f" {suggest(name, platform.accounts)}"
        message = f'The account "{name}" is not in platform.yaml.'
        yield Finding(("run_as",), "unknown-account", message, hint)
        return
    for connection in account.git:
        if connection not in platform.git:
            message = (
                f'The account "{name}" has a credential for "{connection}", '
                "which is not a Git connection in platform.yaml."
            )
            hint = suggest(connection, platform.git)
            yield Finding(("run_as",), "unknown-git-connection", message, hint)
