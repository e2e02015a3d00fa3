"""Follows a Ray job's log, and separates the script's calls from what it prints."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import websocket

from notebook_platform.execution.deadline import POLL_INTERVAL
from notebook_platform.execution.ray_cluster.jobs_api import JobsApi

_RECONNECT_SECONDS = 1


class LogParser:
    """Takes a log in pieces that may end anywhere."""

    def __init__(self, marker: str) -> None:
        self._marker, self._held = marker, ""

    def feed(self, text: str) -> Iterator[str | list[Any]]:
        """Yields printed text, and each call as its number, its name and its arguments."""
        *lines, self._held = (self._held + text).split("\n")
        for line in lines:
            printed, is_call, call = line.partition(self._marker)
            if printed or not is_call:
                yield printed if is_call else f"{printed}\n"
            if is_call:
                yield json.loads(call)

    def rest(self) -> str:
        return self._held.partition(self._marker)[0]


class JobLog:
    """Gives each part of the log once, though Ray sends it from the start on every connection."""

    def __init__(self, api: JobsApi, job: str) -> None:
        self._api, self._job = api, job
        self._socket: websocket.WebSocket | None = None
        self._given = self._received = 0
        self._tried = 0.0

    def read(self) -> str:
        """Waits briefly for more of the log."""
        try:
            if self._socket is None:
                self._connect()
            elif text := str(self._socket.recv()):
                self._received += len(text)
                return self._after_given(text, self._received)
            else:
                self.close()
        except websocket.WebSocketTimeoutException:
            pass
        except (websocket.WebSocketException, OSError):
            self.close()
        return ""

    def remainder(self) -> str:
        """Returns what has not been given of the log of a job that has ended."""
        text = self._api.request("GET", f"jobs/{self._job}/logs")["logs"]
        return self._after_given(text, len(text))

    def _after_given(self, text: str, end: int) -> str:
        new, self._given = max(end - self._given, 0), max(end, self._given)
        return text[len(text) - new :]

    def _connect(self) -> None:
        if time.monotonic() - self._tried < _RECONNECT_SECONDS:
            time.sleep(POLL_INTERVAL)
            return
        self._tried, self._received = time.monotonic(), 0
        url = "ws" + self._api.url(f"api/jobs/{self._job}/logs/tail").removeprefix("http")
        self._socket = websocket.create_connection(
            url,
            timeout=5,
            header=self._api.headers,
            suppress_origin=True,
            skip_utf8_validation=True,
        )
        self._socket.settimeout(POLL_INTERVAL)

    def close(self) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown()
        self._socket = None
