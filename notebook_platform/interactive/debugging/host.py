"""The process of a debug session. `bridge` starts it, with their connection as standard input."""

import os
import signal
import socket
from pathlib import Path

from notebook_platform.base.errors import NbpError
from notebook_platform.interactive.debugging.choice import Place
from notebook_platform.interactive.debugging.front_end import FrontEnd
from notebook_platform.interactive.debugging.past_records import read_attempt
from notebook_platform.interactive.debugging.sessions import serve
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.project import find_project

_SET_BY_IPYKERNEL = ("MPLBACKEND", "CLICOLOR", "CLICOLOR_FORCE", "FORCE_COLOR", "JPY_SESSION_NAME")


def main() -> None:
    front = FrontEnd(socket.socket(fileno=os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if front.opening is None:
        return
    # Jupyter ends a kernel's children with it, and the session has folders to delete first.
    signal.signal(signal.SIGTERM, lambda *_: front.left.set())
    given = front.opening["content"]
    for name in (*_SET_BY_IPYKERNEL, "DAGSTER_HOME"):
        os.environ.pop(name, None)
    if home := given.get("dagster_home"):
        os.environ["DAGSTER_HOME"] = home
    try:
        project = find_project(Path(given["project"]))
        with open_instance(project) as instance:
            serve(read_attempt(project, instance, Place.model_validate(given)), front)
    except NbpError as error:
        front.reply({"status": "error", "evalue": str(error)}, front.opening["header"])


if __name__ == "__main__":
    main()
