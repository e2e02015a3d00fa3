"""Tells the step about the first failure that the task's code did not see."""

import sys
import traceback
from typing import Any

from notebook_platform.runtime import session
from notebook_platform.runtime.background.origins import Origin
from notebook_platform.runtime.exits import describe, is_success

_is_final = False


def is_final() -> bool:
    """Returns whether the task has failed or is over, so that nothing more is reported."""
    return _is_final


def close() -> None:
    global _is_final
    _is_final = True


def raised(error: BaseException, where: str, origin: Origin | None, *, show: bool = True) -> None:
    """Fails the task for an exception. Without `show`, Python has printed it already."""
    if _is_final or is_success(error) or (origin and origin.may_raise):
        return
    text = "".join(traceback.format_exception(error))
    facts = describe(error)
    _send(facts | {"notes": [*facts["notes"], where]}, text, origin)
    if show:
        sys.stderr.write(text)


def fail(message: str, origin: Origin | None, process: str | None = None) -> None:
    """Fails the task. The step finds the traceback of a named `process` in the log."""
    if not _is_final:
        _send({"text": message, "ours": True, "process": process}, "", origin)


def _send(facts: dict[str, Any], text: str, origin: Origin | None) -> None:
    close()
    session.current().call("unseen", facts, text, origin and origin.place)
