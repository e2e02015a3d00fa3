"""Finds a connection's URL for an environment and an account."""

import re
from collections.abc import Collection
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError, suggest
from notebook_platform.ingest.errors import connection_error
from notebook_platform.registry.environment_secrets import connections_in
from notebook_platform.registry.models.ingest import Connection
from notebook_platform.registry.project import Project

# SQLAlchemy no longer knows the first, and its drivers for the others need a compiler.
_DRIVERS = {"postgres": "postgresql", "mysql": "mysql+pymysql", "mariadb": "mariadb+pymysql"}
_BARE_AT = re.compile(r"://[^:/]*:[^@]*@.*@")


def find_connection(
    project: Project, environment: str | None, name: str, allowed: Collection[str] | None = None
) -> Connection:
    """Returns a connection's settings. `allowed` is the account's limit."""
    platform = project.platform
    known = connections_in(platform, environment)
    if name not in known:
        holders = [key for key, one in platform.environments.items() if name in one.connections]
        if holders:
            raise TaskError(
                ErrorCode.PERMISSION_DENIED,
                f'The connection "{name}" belongs to the environment "{holders[0]}", so a run in '
                f'"{environment}" cannot use it. Give this environment one of that name.',
            )
        hint = suggest(name, known) if known else "Add it there, under connections:."
        raise connection_error(f'The connection "{name}" is not in platform.yaml. {hint}')
    if allowed is not None and name not in allowed:
        raise TaskError(
            ErrorCode.PERMISSION_DENIED,
            f'The account of this run may not use the connection "{name}". '
            "To allow it, add it to the account's connections in platform.yaml.",
        )
    return known[name]


def url_of(connection: Connection, name: str, root: Path) -> str:
    """Returns the URL with its password, its driver, and a SQLite file's whole path."""
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    try:
        url = make_url(text := connection.url.reveal(root).strip())
        if url.password and _BARE_AT.search(text):
            raise ValueError("A part of the password would be taken for the host.")
        if connection.password:
            password = connection.password.reveal(root)
            # A URL has no place for a password without a user before it.
            has_user = url.username is not None
            url = (
                url.set(password=password)
                if has_user
                else url.update_query_dict({"password": password})
            )
    except NbpError as error:
        raise connection_error(f'The connection "{name}" cannot be used. {error}') from None
    except (ArgumentError, ValueError):
        url = None
    # The text is never repeated, since it may hold a password anywhere.
    if url is None:
        raise connection_error(
            f'The url of the connection "{name}" is not a SQLAlchemy URL. Write it like '
            "postgresql://user@host:5432/database, and a password with symbols under password:."
        )
    url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
    if url.get_backend_name() == "sqlite" and url.database and "uri" not in url.query:
        url = url.set(database=str(root / Path(url.database).expanduser()))
    return url.render_as_string(hide_password=False)
