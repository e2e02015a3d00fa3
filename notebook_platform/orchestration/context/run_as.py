"""Who a run acts as."""

from collections.abc import Mapping

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.state import tags
from notebook_platform.sources.permissions import RunAs


def account_of(run_context: RunContext) -> RunAs | None:
    """The run's account, or `None` for the identity of whoever runs the process."""
    name = account_name(run_context)
    if name is None:
        return None
    if name not in run_context.project.platform.accounts:
        message = f'The account "{name}" is not in platform.yaml. Add it under accounts:.'
        raise TaskError(ErrorCode.PERMISSION_DENIED, message)
    return RunAs(name, run_context.project.platform.accounts[name])


def account_name(run_context: RunContext) -> str | None:
    name = run_context.workflow.run_as
    if name is None and tags.waiting_caller(run_context.run_id, run_context.tags):
        name = run_context.tags.get(tags.CALLERS_ACCOUNT)
    if name is None:
        return None
    run_id: str = run_context.run_id
    run_tags: Mapping[str, str] = run_context.tags
    seen = {run_id}
    while (caller_id := tags.waiting_caller(run_id, run_tags)) and caller_id not in seen:
        caller = run_context.instance.get_run_by_id(caller_id)
        run_id, run_tags = caller_id, caller.tags if caller else {}
        seen.add(run_id)
    # A re-execution from the web UI inherits the tag, but with the id of the earlier run.
    return None if run_tags.get(tags.FROM_CLI) == run_id else name
