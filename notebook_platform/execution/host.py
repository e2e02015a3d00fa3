"""Answers the calls that a kernel or a script makes to its step."""

import json
import select
import socket
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError

Handlers = Mapping[str, Callable[..., Any]]


@contextmanager
def serve_calls(address: Path, handlers: Handlers) -> Iterator[None]:
    """Answers each call to the socket on a thread of its own, and waits for them all on exit."""
    calls: list[threading.Thread] = []
    stop, stopped = socket.socketpair()

    def accept() -> None:
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        waiting.register(stopped, select.POLLIN)
        while stopped.fileno() not in dict(waiting.poll()):
            call = threading.Thread(target=_answer, args=(listener.accept()[0], handlers))
            call.start()
            calls[:] = [*filter(threading.Thread.is_alive, calls), call]

    with socket.socket(socket.AF_UNIX) as listener, stop, stopped:
        listener.bind(str(address))
        listener.listen(socket.SOMAXCONN)
        acceptor = threading.Thread(target=accept, name="nbp-host")
        acceptor.start()
        try:
            yield
        finally:
            stop.close()
            acceptor.join()
            for call in calls:
                call.join()


def _answer(connection: socket.socket, handlers: Handlers) -> None:
    # The caller may have been killed at any point.
    with connection, connection.makefile("rb") as requests, suppress(ConnectionError):
        if (request := requests.readline()).endswith(b"\n"):
            connection.sendall(reply_to(request, handlers).encode() + b"\n")


def reply_to(request: bytes, handlers: Handlers) -> str:
    try:
        name, arguments = json.loads(request)
        return json.dumps({"result": handlers[name](*arguments)})
    except NbpError as error:
        code = error.code if isinstance(error, TaskError) else None
        return json.dumps({"error": str(error), "code": code})
    except Exception:
        return json.dumps({"error": traceback.format_exc(), "code": ErrorCode.INTERNAL_ERROR})
