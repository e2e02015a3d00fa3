"""The models of `access:` in platform.yaml: who signs in, and with which role."""

from enum import StrEnum
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from notebook_platform.registry.models.base import Duration, Lower, Many, Model, Name
from notebook_platform.registry.models.secrets import Secret

_DISCOVERY = "/.well-known/openid-configuration"


class Role(StrEnum):
    """Each role may do all that the ones before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    EDITOR = "editor"
    ADMIN = "admin"


class Grant(Model):
    """A role, with the environments and workflows that it is limited to."""

    role: Annotated[Role, Lower]
    """What it allows."""
    environments: Many[Name] = ()
    """The only environments that it holds in. By default all."""
    workflows: Many[Name] = ()
    """The only workflows that it holds for. By default all."""


class RoleRule(Grant):
    """Gives a role to users and groups."""

    users: Many[Name] = ()
    """Names as the provider gives them, in any case."""
    groups: Many[Name] = ()
    """Groups as the provider gives them."""

    @model_validator(mode="before")
    @classmethod
    def _has_no_empty_limit(cls, data: Any) -> Any:
        # Commenting out the last item must not widen a rule to everything.
        for key in ("environments", "workflows") if isinstance(data, dict) else ():
            if key in data and data[key] in (None, []):
                raise ValueError(f"{key}: is empty. List some, or remove the key to mean all.")
        return data

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if not self.users and not self.groups:
            raise ValueError("This rule names no one. Add users: or groups:.")
        return self


def _issuer(address: str) -> str:
    parts = urlsplit(address)
    is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    if not (parts.hostname and (parts.scheme == "https" or is_local)):
        raise ValueError(
            "The issuer is no https:// address. Write it like https://login.example.com."
        )
    return address.removesuffix(_DISCOVERY)


class Oidc(Model):
    """An OpenID Connect provider."""

    issuer: Annotated[str, AfterValidator(_issuer)]
    """Its address, under which it serves `/.well-known/openid-configuration`."""
    client_id: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
    """The name under which this server is registered there."""
    client_secret: Secret | None = None
    """That client's secret. A public client has none."""
    scopes: Many[str] = ()
    """What to ask for. By default `email`, `profile` and `groups`, where the provider has them."""
    user_claim: str = "email"
    """The claim that names a person."""
    groups_claim: str = "groups"
    """The claim that lists a person's groups."""

    @property
    def discovery_url(self) -> str:
        return self.issuer.rstrip("/") + _DISCOVERY


class Access(Model):
    """Who may use the server."""

    oidc: Oidc | None = None
    """The provider that people sign in with."""
    roles: Many[RoleRule] = ()
    """A person has the roles of all the rules that match, and with none gets nothing."""
    session_length: Annotated[Duration, Field(gt=0)] = 12 * 3600
    """How long a sign-in lasts."""
