"""Tells who sent a request, by its bearer token or its session."""

import hmac
import time
from typing import Any

from starlette.requests import HTTPConnection

from notebook_platform.access import Via, audit
from notebook_platform.access.people import People
from notebook_platform.access.roles import Actor, grants_of
from notebook_platform.access.tokens import TokenStore, digest_of, owners_token
from notebook_platform.registry.models.access import Grant, Role
from notebook_platform.registry.project import Project
from notebook_platform.server.refusals import Tries
from notebook_platform.server.settings import Settings

OWNER = "owner"
TOKEN_PREFIX = "token:"
_SESSION_KEY = "nbp"
_OWNERS_GRANTS = (Grant(role=Role.ADMIN),)


def actor_of(connection: HTTPConnection) -> Actor:
    """Returns the actor that the gate let in."""
    actor: Actor = connection.scope["user"]
    return actor


def stranger(connection: HTTPConnection, via: Via) -> Actor:
    """Returns the actor of a request that proves no one."""
    return Actor("unknown", (), via, _address(connection))


def bearer_token(connection: HTTPConnection) -> str | None:
    scheme, _, text = connection.headers.get("authorization", "").partition(" ")
    return text.strip() if scheme.lower() == "bearer" else None


class Credentials:
    """Looks everything up afresh for each request, so that a revocation holds at once."""

    def __init__(self, project: Project, settings: Settings) -> None:
        self._project, self._settings = project, settings
        self._owners_digest = digest_of(owners_token(project))
        self._tokens, self._people, self._bad = TokenStore(project), People(project), Tries()

    def identify(self, connection: HTTPConnection, via: Via) -> Actor | None:
        if (token := bearer_token(connection)) is not None:
            return self._holder_of(digest_of(token), connection, via)
        session = connection.scope.get("session", {}).get(_SESSION_KEY)
        access = self._settings.access
        if not session or time.time() >= session["began"] + access.session_length:
            return None
        person = self._people.find(session["name"])
        if person.signed_out >= session["began"]:
            return None
        if "token" in session:
            return self._holder_of(session["token"], connection, via)
        if not access.oidc or access.oidc.issuer != session["issuer"]:
            return None
        grants = grants_of(access.roles, session["name"], person.groups)
        return Actor(session["name"], grants, via, _address(connection))

    def sign_in_with_token(self, connection: HTTPConnection, token: str) -> bool:
        """Begins a session that lasts no longer than the token, if that is good."""
        digest = digest_of(token.strip())
        if actor := self._holder_of(digest, connection, "ui"):
            self._begin(connection, actor, token=digest)
        return actor is not None

    def sign_in_person(
        self, connection: HTTPConnection, issuer: str, name: str, groups: frozenset[str]
    ) -> None:
        self._people.sign_in(name, groups)
        grants = grants_of(self._settings.access.roles, name, groups)
        self._begin(connection, Actor(name, grants, "ui", _address(connection)), issuer=issuer)

    def sign_out(self, connection: HTTPConnection) -> None:
        if bearer_token(connection) is None and (actor := self.identify(connection, "ui")):
            self._people.sign_out(actor.name)
            audit.append(self._project, audit.entry_by(actor, audit.SIGN_OUT))
        connection.session.clear()

    def note_bad_token(self, connection: HTTPConnection, via: Via) -> bool:
        """Logs a bad token and returns true, unless its sender has sent too many."""
        nobody = stranger(connection, via)
        if is_admitted := self._bad.admit(nobody.address):
            audit.append(self._project, audit.entry_by(nobody, audit.BAD_TOKEN, outcome="refused"))
        return is_admitted

    def _begin(self, connection: HTTPConnection, actor: Actor, **proof: Any) -> None:
        connection.session[_SESSION_KEY] = {"name": actor.name, "began": time.time(), **proof}
        outcome = "allowed" if actor.grants else "refused"
        audit.append(self._project, audit.entry_by(actor, audit.SIGN_IN, outcome=outcome))

    def _holder_of(self, digest: str, connection: HTTPConnection, via: Via) -> Actor | None:
        if hmac.compare_digest(digest, self._owners_digest):
            return Actor(OWNER, _OWNERS_GRANTS, via, _address(connection))
        token = self._tokens.find(digest)
        if token is None or token.has_expired:
            return None
        return Actor(TOKEN_PREFIX + token.name, (token.grant,), via, _address(connection))


def _address(connection: HTTPConnection) -> str | None:
    return connection.client.host[:100] if connection.client else None
