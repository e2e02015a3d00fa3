"""The tags that carry facts about runs and ops."""

import json
from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any

BROKEN = "nbp/broken_workflow"
"""In the metadata of a stand-in's asset, it holds the name of the broken workflow."""
WORKFLOW = "nbp/workflow"
"""On a run and on an op: the workflow's name as its file gives it."""
TASK = "nbp/task"
"""On an op: the task's name."""
TRIGGER_TYPE = "nbp/trigger"
"""What started the run, as `{{job.trigger.type}}` gives it. Absent means `one_time`."""
TRIGGER_TIME = "nbp/trigger_time"
"""When the run was due, in ISO 8601. Formulas are evaluated at it. Absent means its creation."""
TRIGGER_ZONE = "nbp/timezone"
"""The time zone of the run's formulas. Absent means UTC."""
TRIGGER_DETAILS = ".dagster/nbp_trigger_details"
"""`spread` JSON with further members of `{{job.trigger...}}`, such as `file_arrival`."""
FORMULAS = ".dagster/nbp_formulas"
"""`spread` JSON that maps parameters to the formulas that a schedule gives them."""
VERSION = "nbp/version"
"""The Git tag or commit, or the snapshot number, that a schedule pinned."""
CURRENT_PACKAGES = "nbp/current_packages"
"""On a repair or a version's run: it installs what a new run would, not what was pinned."""
AFRESH = "nbp/afresh"
"""If `true`, its ingestions forget their progress, and replace their outputs."""
FROM_CLI = "nbp/cli"
"""The id of a run that `nbp` started, which uses the runner's own identity.

A re-execution from the web UI inherits the tag, but not the identity: its id is another.
"""
CALLER = "nbp/caller"
"""On a child workflow's run: the id of the run that waits for it."""
CALLED = ".dagster/nbp_called"
"""The id of the run that the caller started. A re-execution inherits it, and has another id."""
CALLERS_WINDOW = ".dagster/nbp_callers_window"
"""On the run of a child without a window: its caller's, as JSON."""
CALLERS_ACCOUNT = ".dagster/nbp_callers_account"
"""On a child's run: the account that its caller runs as."""
IDEMPOTENCY_KEY = ".dagster/nbp_slot"
"""On a child's run: names the call, so that each of its appends happens once."""
CALL_KEY = ".dagster/nbp_part"
"""On a child's run: tells apart several calls for one window, as in a loop."""
COMMIT = "nbp/commit."
"""Starts the tags that record a run's commits. The connection and its `ref`, if any, follow."""

USER = "user"
"""Who launched the run. The web UI shows it under "Launched by"."""
REQUEST = ".dagster/nbp_request"
"""On a run that the API queued: its id, a colon, and the digest of what was asked for."""

RUN_AS = "nbp/run_as"
"""The account that the run used."""

PROJECT = ".dagster/nbp_project"
"""The project's root."""
ALONE = "nbp/notebook"
"""On the run of a lone notebook: its path."""
FROM_FAILURE = "dagster/is_resume_retry"
FROM_ASSET_FAILURE = "dagster/is_asset_resume_retry"
PARTITION = "dagster/partition"
"""The key of the run's window."""

_KEPT_BY_REPAIRS = frozenset(
    (TRIGGER_TYPE, TRIGGER_TIME, TRIGGER_ZONE, TRIGGER_DETAILS, FORMULAS, VERSION, ALONE)
) | {CALLERS_WINDOW, IDEMPOTENCY_KEY, CALL_KEY, AFRESH}
# Dagster indexes tags by value, and PostgreSQL refuses an index entry past 2,704 bytes.
_PART_LENGTH = 2000


def waiting_caller(run_id: str, run_tags: Mapping[str, str]) -> str | None:
    """Returns the id of the run that called this one. A person's re-execution has none."""
    return run_tags.get(CALLER) if run_tags.get(CALLED) == run_id else None


def is_from_tick(parent_run_id: str | None, run_tags: Mapping[str, str]) -> bool:
    """Returns whether a tick made the run. A re-execution only inherits the tags of such a run."""
    return "dagster/run_key" in run_tags and TRIGGER_TYPE in run_tags and not parent_run_id


def is_kept_by_repairs(key: str) -> bool:
    return key in _KEPT_BY_REPAIRS or key.rpartition(".")[0] in _KEPT_BY_REPAIRS


def spread(name: str, data: Mapping[str, Any] | None) -> dict[str, str]:
    """Returns JSON of any length as numbered tags."""
    text = json.dumps(data) if data else ""
    starts = enumerate(range(0, len(text), _PART_LENGTH))
    return {f"{name}.{number}": text[at : at + _PART_LENGTH] for number, at in starts}


def gathered(run_tags: Mapping[str, str], name: str) -> dict[str, Any]:
    """Returns the JSON that `spread` put into tags."""
    parts = takewhile(bool, (run_tags.get(f"{name}.{number}", "") for number in count()))
    return dict(json.loads("".join(parts) or "{}"))


def recorded_commits(run_tags: Mapping[str, str]) -> dict[str, str]:
    """Returns the commits that a run used, by connection and ref."""
    named = ((name, commit) for name, commit in run_tags.items() if name.startswith(COMMIT))
    return {name.removeprefix(COMMIT): commit for name, commit in named if commit}
