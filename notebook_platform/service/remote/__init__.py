"""Offers the calls of `Platform` that a server can answer, through its HTTP API."""

from notebook_platform.service.remote.administration import RemoteAuditLog, RemoteTokens
from notebook_platform.service.remote.connection import Connection
from notebook_platform.service.remote.runs import RemoteRuns
from notebook_platform.service.remote.schedules import RemoteSchedules


class RemotePlatform:
    def __init__(self, url: str, token: str) -> None:
        connection = Connection(url, token)
        self.runs, self.schedules = RemoteRuns(connection), RemoteSchedules(connection)
        self.tokens, self.audit = RemoteTokens(connection), RemoteAuditLog(connection)
