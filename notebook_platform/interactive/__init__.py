"""`%load_ext notebook_platform` gives the notebook API to a notebook open in Jupyter."""

from typing import Any

from notebook_platform.runtime import session

_INTERACTIVE = "interactive"


def start(shell: Any) -> None:
    """Opens an interactive session in the shell. Inside a task it does nothing."""
    # A task's environment may hold none of the platform's libraries, so the import waits.
    if session.is_active() and _INTERACTIVE not in session.current().kept:
        return
    from notebook_platform.interactive.development import open_session

    open_session(shell).kept[_INTERACTIVE] = True
