"""Manages the tokens of a server, and reads its audit log."""

from collections.abc import Sequence
from itertools import islice

from notebook_platform.service.audit import AuditEntry, AuditFilter
from notebook_platform.service.remote.connection import PAGE, Connection, segment
from notebook_platform.service.tokens import NewToken, Token, TokenRequest


class RemoteTokens:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def list(self) -> Sequence[Token]:
        return [Token.model_validate(one) for one in self._connection.items("/tokens", limit=PAGE)]

    def create(self, request: TokenRequest) -> NewToken:
        return NewToken.model_validate(self._connection.change("POST", "/tokens", request))

    def revoke(self, name: str) -> Token:
        return Token.model_validate(self._connection.change("DELETE", f"/tokens/{segment(name)}"))


class RemoteAuditLog:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def list(self, wanted: AuditFilter, *, limit: int = 50) -> Sequence[AuditEntry]:
        items = self._connection.items("/audit", **dict(wanted), limit=min(limit, PAGE))
        return [AuditEntry.model_validate(item) for item in islice(items, limit)]
