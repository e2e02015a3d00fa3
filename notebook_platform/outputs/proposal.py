"""Shows a write to the rules that may refuse it, just before it is published."""

from collections.abc import Callable
from dataclasses import dataclass, field

from notebook_platform.outputs.check_results import CheckResult
from notebook_platform.outputs.commit_rules import OutputState
from notebook_platform.outputs.manifest import Write
from notebook_platform.outputs.reader import Table


@dataclass
class Proposal:
    """A write and the state that it would follow."""

    write: Write
    current: OutputState | None
    """Unless the write `reads_itself`, this may have only samples of far windows."""
    written: Callable[[], Table]
    """Returns the write's own rows."""
    result: Callable[[], Table]
    """Returns the output as it would stand."""
    checks: list[CheckResult] = field(default_factory=list)
    """What the version will record of its checks. A rule adds to it."""


Rule = Callable[[Proposal], None]
"""Raises `TaskError` to refuse a write. It runs again if another task publishes first."""
