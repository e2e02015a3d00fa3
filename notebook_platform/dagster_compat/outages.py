"""Lets runs and the server outlast a restart of the database, and tells an outage from a fault."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import sqlalchemy

from notebook_platform.runtime.integrations import patches

_RECONNECTS = 10
"""Dagster doubles its pause from 0.2 seconds, so these take about seven minutes."""


@cache
def wait_for_postgres() -> None:
    """Makes this process and its forks wait for PostgreSQL longer than Dagster's six seconds."""

    def connect(stock: Any, call: Any, **options: Any) -> Any:
        return stock(call, **options | {"retry_limit": _RECONNECTS})

    _patch_postgres("retry_pg_connection_fn", connect)


@cache
def check_pooled_connections() -> None:
    """Makes the web server replace a connection that PostgreSQL has closed, before it uses it."""
    _patch_postgres(
        "create_engine", lambda stock, url, **options: stock(url, **options, pool_pre_ping=True)
    )


def _patch_postgres(name: str, wrapper: Callable[..., Any]) -> None:
    patches.after_import(
        "dagster_postgres.utils",
        lambda module: patches.apply(patches.Patch(module.__name__, [name], wrapper)),
    )


@contextmanager
def ignored() -> Iterator[None]:
    """Ends a block quietly if an outage cuts it short."""
    try:
        yield
    except Exception as error:
        if not is_outage(error):
            raise


def is_outage(error: BaseException | None) -> bool:
    """Returns whether an error comes from a database that is away or a disk that is full."""
    while error:
        if isinstance(error, sqlalchemy.exc.OperationalError):
            return True
        if isinstance(error, sqlalchemy.exc.DBAPIError) and error.connection_invalidated:
            return True
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        error = error.__cause__
    return False
