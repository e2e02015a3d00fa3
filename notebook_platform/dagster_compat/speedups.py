"""Removes repeated work from Dagster's SQLite storage, and lets it wait longer for a lock."""

from functools import cache, lru_cache
from typing import Any

import dagster as dg
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS

from notebook_platform.runtime.integrations import patches

_STORAGES = ("event_log.sqlite.sqlite_event_log", "runs.sqlite.sqlite_run_storage")
_migrations: dict[str, Any] = {}


@cache
def apply() -> None:
    """Makes this process reuse Dagster's SQLite engines and Dagster's migration scripts."""
    patches.apply(
        patches.Patch("alembic.script.base:ScriptDirectory", ["from_config"], _cached_migrations),
        *(
            patches.Patch(f"dagster._core.storage.{storage}", ["create_engine"], _shared_engine)
            for storage in _STORAGES
        ),
    )


def _cached_migrations(stock: Any, cls: type, config: Any) -> Any:
    # Opening each SQLite file, and a run has its own, would import every migration script again.
    location = config.get_main_option("script_location") or ""
    if not location.startswith("dagster:"):
        return stock(cls, config)
    return _migrations.get(location) or _migrations.setdefault(location, stock(cls, config))


def _shared_engine(stock: Any, url: str, *, poolclass: Any, connect_args: Any = ()) -> Any:
    # Each query would make an engine, and so compile its SQL afresh. These engines pool no
    # connection, which keeps them safe to share across a fork.
    return _engine(stock, url, poolclass, tuple(dict(connect_args).items()))


@lru_cache(maxsize=64)
def _engine(create: Any, url: str, poolclass: Any, connect_args: tuple[Any, ...]) -> Any:
    # Dagster gives only its event log this long. A run would fail on a table busy for 5 seconds.
    options = {"timeout": SQLITE_BUSY_TIMEOUT_SECONDS, **dict(connect_args)}
    return create(url, poolclass=poolclass, connect_args=options)


def warm_up(instance: dg.DagsterInstance) -> None:
    """Makes a first query in the run worker, so that none of its forks pays for that."""
    instance.get_asset_records([dg.AssetKey("any")])
