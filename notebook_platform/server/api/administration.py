"""The routes of the caller's own roles, of tokens and of the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from notebook_platform.registry.models.access import Grant
from notebook_platform.server.api.shared import Call, Limit, Name, Slice
from notebook_platform.service.audit import AuditEntry, AuditFilter
from notebook_platform.service.base import Named
from notebook_platform.service.tokens import NewToken, Token, TokenRequest

router = APIRouter(tags=["administration"])


class Caller(Named):
    roles: list[Grant]


class AuditPage(AuditFilter):
    limit: Limit = 50


@router.get("/me", response_model=Caller)
def show_caller(call: Call) -> Response:
    """Gives the name and the roles of whoever asks."""
    actor = call.platform.actor
    return call.answer(Caller(name=actor.name, roles=actor.grants))


@router.get("/tokens", response_model=list[Token])
def list_tokens(call: Call, window: Slice) -> Response:
    """Lists the named tokens, expired ones too."""
    return call.slice(call.platform.tokens.list(), window)


@router.post("/tokens", response_model=NewToken, status_code=201)
def create_token(call: Call, request: TokenRequest) -> Response:
    """Makes a token. Only this answer holds its text."""
    return call.answer(call.platform.tokens.create(request), 201)


@router.delete("/tokens/{name}", response_model=Token)
def revoke_token(call: Call, name: Name) -> Response:
    """Revokes a token at once."""
    return call.answer(call.platform.tokens.revoke(name))


@router.get("/audit", response_model=list[AuditEntry])
def read_audit_log(call: Call, wanted: Annotated[AuditPage, Query()]) -> Response:
    """Lists the audit log's entries, newest first."""
    found, limit = call.platform.audit.list(wanted, limit=wanted.limit + 1), wanted.limit
    following = {"until": found[limit - 1].time.isoformat()} if found[limit:] else {}
    return call.page(found[:limit], **following)
