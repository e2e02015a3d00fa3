"""Signs a person in at an OpenID Connect provider, by the code flow with PKCE."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError
from starlette.requests import Request
from starlette.responses import Response

from notebook_platform.base.errors import NbpError
from notebook_platform.registry.models.access import Oidc
from notebook_platform.server.credentials import OWNER, TOKEN_PREFIX

_USUAL_SCOPES = ("email", "profile", "groups")


class Provider:
    """Each step reads the provider's settings and keys afresh, so a change needs no restart."""

    def __init__(self, settings: Oidc, root: Path) -> None:
        self._settings, self.issuer = settings, settings.issuer
        secret = settings.client_secret.reveal(root) if settings.client_secret else None
        self._client: Any = OAuth().register(
            "provider",
            client_id=settings.client_id,
            client_secret=secret,
            server_metadata_url=settings.discovery_url,
            client_kwargs={"code_challenge_method": "S256", "timeout": 10},
        )

    async def redirect(self, request: Request, callback: str) -> Response:
        with self._explained():
            metadata = await self._metadata()
            # Some providers refuse a scope that they do not know.
            offered = metadata.get("scopes_supported") or _USUAL_SCOPES[:2]
            scopes = self._settings.scopes or [one for one in _USUAL_SCOPES if one in offered]
            scope = " ".join(dict.fromkeys(["openid", *scopes]))
            response: Response = await self._client.authorize_redirect(
                request, callback, scope=scope
            )
        return response

    async def person(self, request: Request) -> tuple[str, frozenset[str]]:
        """Returns the name and the groups of whoever the provider has sent back."""
        with self._explained():
            metadata = await self._metadata()
            token = await self._client.authorize_access_token(request)
            if "userinfo" not in token:
                raise NbpError(
                    "The provider sent no ID token. Let this client use the scope openid."
                )
            claims = dict(token["userinfo"])
            wanted = {self._settings.user_claim, self._settings.groups_claim}
            if not wanted <= claims.keys() and metadata.get("userinfo_endpoint"):
                more = await self._client.userinfo(token=token)
                claims = {**more, **claims} if more.get("sub") == claims["sub"] else claims
        return person_in(claims, self._settings)

    async def _metadata(self) -> Mapping[str, Any]:
        metadata: Mapping[str, Any] = await self._client.load_server_metadata()
        if str(metadata.get("issuer")).rstrip("/") != self._settings.issuer.rstrip("/"):
            raise NbpError(
                f"The provider calls itself {metadata.get('issuer')}. If that is the one that you "
                "mean, write it as issuer: in platform.yaml."
            )
        return metadata

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, ValueError) as error:
            raise NbpError(
                f"{self.issuer} did not answer as a provider does ({type(error).__name__}). "
                "Try again, or check access.oidc in platform.yaml."
            ) from None
        except (AuthlibBaseError, JoseError) as error:
            if error.error == "mismatching_state":
                raise NbpError("That sign-in is too old, or began elsewhere. Try again.") from None
            raise NbpError(
                f"The sign-in was refused ({str(error.error)[:60]}). Try again, or check "
                "access.oidc in platform.yaml."
            ) from None


def person_in(claims: Mapping[str, Any], settings: Oidc) -> tuple[str, frozenset[str]]:
    name = claims.get(settings.user_claim)
    if not isinstance(name, str) or not name.strip():
        raise NbpError(
            f'The provider gave no "{settings.user_claim}" for you. Set user_claim: in '
            f"platform.yaml to one of: {', '.join(sorted(claims))}."
        )
    # Anyone can type another's address into an account.
    if settings.user_claim == "email" and str(claims.get("email_verified")).lower() == "false":
        raise NbpError(f"The provider has not verified the address {name}. Verify it there.")
    if name == OWNER or name.startswith(TOKEN_PREFIX):
        raise NbpError(f'"{name}" is how the audit log names a token. Use another account.')
    groups = claims.get(settings.groups_claim) or []
    return name, frozenset(map(str, groups if isinstance(groups, list) else [groups]))
