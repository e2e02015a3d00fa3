"""Decides which account a run acts as."""

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.orchestration.context.run_context import RunContext, waiting_callers
from notebook_platform.orchestration.state import tags
from notebook_platform.sources.permissions import RunAs


def account_of(run: RunContext) -> RunAs | None:
    """Returns the run's account, or `None` for the identity of whoever runs the process."""
    name = account_name(run)
    if name is None:
        return None
    if name not in run.project.platform.accounts:
        message = f'The account "{name}" is not in platform.yaml. Add it under accounts:.'
        raise TaskError(ErrorCode.PERMISSION_DENIED, message)
    return RunAs(name, run.project.platform.accounts[name])


def account_name(run: RunContext) -> str | None:
    name = run.workflow.run_as
    if name is None and tags.waiting_caller(run.run_id, run.tags):
        name = run.tags.get(tags.CALLERS_ACCOUNT)
    if name is None:
        return None
    callers = waiting_callers(run)
    first = callers[-1] if callers else run
    # A re-execution from the web UI inherits the tag, but with the id of the earlier run.
    return None if first.tags.get(tags.FROM_CLI) == first.run_id else name
