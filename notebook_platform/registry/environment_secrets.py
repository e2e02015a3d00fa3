"""Says which secrets of platform.yaml a run in one environment can read."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from notebook_platform.base.errors import NbpError
from notebook_platform.registry.models.ingest import Connection
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.models.secrets import SecretValue

Scopes = dict[str, dict[str, SecretValue]]

_CLOUD_PREFIXES = {"s3": "AWS_", "gcs": "GOOGLE_", "azure": "AZURE_"}
_SIGN_IN_OPTIONS = frozenset(
    {"key", "secret", "token", "profile", "anon", "username", "password"}
    | {"account_key", "sas_token", "connection_string", "client_secret", "credential"}
)


def secrets_in(platform: Platform, environment: str | None) -> Scopes:
    """Returns the shared secrets, with the environment's own in their place key by key."""
    own = platform.environments[environment].secrets if environment in platform.environments else {}
    shared = platform.secrets
    return {scope: shared.get(scope, {}) | own.get(scope, {}) for scope in shared | own}


def connections_in(platform: Platform, environment: str | None) -> dict[str, Connection]:
    """Returns the shared connections, with the environment's own in their place."""
    own = platform.environments.get(environment or "")
    return platform.connections | (own.connections if own else {})


def all_connections(platform: Platform) -> list[tuple[str, Connection]]:
    """Returns the shared connections and every environment's, each after its name."""
    own = (item for one in platform.environments.values() for item in one.connections.items())
    return [*platform.connections.items(), *own]


def environments_with(platform: Platform, scope: str, key: str) -> list[str]:
    """Returns the environments that have this secret as their own."""
    return [
        name for name, one in platform.environments.items() if key in one.secrets.get(scope, {})
    ]


def only_elsewhere(platform: Platform, environment: str | None, scope: str, key: str) -> str:
    """Returns the cause for a secret that the environment lacks and another has, or nothing."""
    holders = environments_with(platform, scope, key)
    if not holders or key in secrets_in(platform, environment).get(scope, {}):
        return ""
    names = " and ".join(f'"{name}"' for name in holders)
    here = f'a run in "{environment}"' if environment else "a run outside it"
    return (
        f'The secret "{scope}/{key}" belongs to the environment{"s" * (len(holders) > 1)} '
        f"{names}, so {here} cannot read it."
    )


def secret_sources(settings: Any) -> Iterator[SecretValue]:
    """Yields every sensitive value in a part of platform.yaml."""
    if isinstance(settings, SecretValue):
        yield settings
    elif isinstance(settings, BaseModel):
        yield from secret_sources(vars(settings))
    elif isinstance(settings, Mapping | list | tuple):
        for item in settings.values() if isinstance(settings, Mapping) else settings:
            yield from secret_sources(item)


def foreign_variables(platform: Platform, environment: str) -> dict[str, str]:
    """Returns the variables that only other environments' secrets name, each with one of those."""
    others = {name: one for name, one in platform.environments.items() if name != environment}
    shared = platform.model_copy(update={"environments": {}})
    own = {one.env for one in secret_sources([shared, platform.environments.get(environment)])}
    return {
        source.env: name
        for name, other in others.items()
        for source in secret_sources(other.secrets)
        if source.env and source.env not in own
    }


def refuse_foreign_sign_in(
    platform: Platform, environment: str, cloud: str | None, options: Mapping[str, Any]
) -> None:
    """Raises `NbpError` if a cloud's library would sign in with another environment's secret."""
    if cloud not in _CLOUD_PREFIXES or options.keys() & _SIGN_IN_OPTIONS:
        return
    for variable, holder in foreign_variables(platform, environment).items():
        if variable.startswith(_CLOUD_PREFIXES[cloud]) and variable in os.environ:
            raise NbpError(
                f'The storage of "{environment}" would sign in with {variable}, which is a secret '
                f'of the environment "{holder}". Give "{environment}" credentials under '
                f"storage_options, or keep that secret in a variable with another name."
            )
