"""Removes repeated work from Dagster's path through a run. None of it changes a result."""

from functools import cache, lru_cache
from typing import Any

import dagster as dg


@cache
def apply() -> None:
    _read_migrations_once()
    _reuse_sqlite_engines()


def _read_migrations_once() -> None:
    """Opening each SQLite file, and a run has its own, imports every migration script again."""
    from alembic.script import ScriptDirectory

    stock, known = ScriptDirectory.from_config, dict[str, ScriptDirectory]()

    def from_config(config: Any) -> ScriptDirectory:
        location = config.get_main_option("script_location") or ""
        if not location.startswith("dagster:"):
            return stock(config)
        return known.get(location) or known.setdefault(location, stock(config))

    ScriptDirectory.from_config = from_config  # type: ignore[method-assign]


def _reuse_sqlite_engines() -> None:
    """Each query makes an engine, and so compiles its SQL afresh.

    These engines pool no connection, which keeps them safe to share across a fork.
    """
    from dagster._core.storage.event_log.sqlite import sqlite_event_log
    from dagster._core.storage.runs.sqlite import sqlite_run_storage
    from sqlalchemy import create_engine

    @lru_cache(maxsize=64)
    def engine(url: str, poolclass: Any, connect_args: tuple[Any, ...]) -> Any:
        return create_engine(url, poolclass=poolclass, connect_args=dict(connect_args))

    def shared_engine(url: str, *, poolclass: Any, connect_args: Any = ()) -> Any:
        return engine(url, poolclass, tuple(dict(connect_args).items()))

    for module in (sqlite_event_log, sqlite_run_storage):
        module.create_engine = shared_engine  # type: ignore[attr-defined]


def warm_up(instance: dg.DagsterInstance) -> None:
    """Does in the run worker what each of its forks would otherwise do for the first time."""
    instance.get_asset_records([dg.AssetKey("any")])
