"""Ties a task's MLflow runs to the task, and makes the embedded store safely."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from notebook_platform.base.atomic import DRAFT, draft_of
from notebook_platform.base.locks import locked
from notebook_platform.runtime.dbutils.unsupported import needs_workspace
from notebook_platform.runtime.integrations.patches import Patch, apply_on_import
from notebook_platform.runtime.session import Session

STORE_FILE = "mlflow.db"
_NOT_THE_SERVERS = (
    "A scratch run or a debug session has an MLflow store of its own, with none of the runs and "
    "models of the environment's server. A search finds only what was logged here."
)
has_workspace = True
"""MLflow may use a Databricks workspace. In a task, only its settings allow that, not its code."""


def install(session: Session, settings: dict[str, Any]) -> Callable[[bool], None]:
    global has_workspace
    addresses = (os.environ.get(f"MLFLOW_{kind}_URI", "") for kind in ("TRACKING", "REGISTRY"))
    has_workspace = any(address.startswith("databricks") for address in addresses)
    apply_on_import("mlflow", partial(mlflow_patches, session, settings))
    return _end_runs


def mlflow_patches(session: Session, settings: dict[str, Any]) -> list[Patch]:
    open_store = partial(_open_store, settings)
    create_run = partial(_create_run, session, settings["tags"])
    store = "mlflow.store.{}.sqlalchemy_store:SqlAlchemyStore"
    client = "mlflow.tracking._tracking_service.client:TrackingServiceClient"
    return [
        Patch("mlflow.utils.databricks_utils", ["get_databricks_host_creds"], _sign_in),
        Patch(store.format("tracking"), ["__init__"], open_store),
        Patch(store.format("model_registry"), ["__init__"], open_store),
        Patch(client, ["create_run"], create_run),
        Patch("mlflow.tracking.fluent:ActiveRun", ["__exit__"], _exit),
    ]


def _sign_in(original: Any, *arguments: Any, **options: Any) -> Any:
    # Code that was written for a workspace must not write to it just because a token is at hand.
    if not has_workspace:
        needs_workspace(
            'An MLflow address such as "databricks" or "databricks-uc"',
            "Remove the call that sets it, to use the task's own store. To use a workspace, "
            "name it as mlflow_url in platform.yaml, or as MLFLOW_REGISTRY_URI in env:.",
        )
    return original(*arguments, **options)


def embedded_address(folder: Path) -> str:
    return f"sqlite:///{folder / STORE_FILE}"


def _open_store(
    settings: dict[str, Any],
    original: Any,
    store: Any,
    db_uri: str,
    *arguments: Any,
    **options: Any,
) -> None:
    folder = Path(settings["folder"])
    if db_uri != embedded_address(folder):
        original(store, db_uri, *arguments, **options)
        return
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    from notebook_platform.runtime.integrations.mlflow_copy import copy_store

    # MLflow's own default is ./mlruns, beside whichever notebook makes the experiment.
    artifacts = str(folder / "artifacts")
    if isinstance(store, SqlAlchemyStore) and arguments:
        arguments = (artifacts, *arguments[1:])
    # MLflow makes its tables by dozens of migrations, which neither a second process nor a kill
    # may interrupt. So the file gets its name only once it is whole.
    with locked(folder / "lock"):
        if not (folder / STORE_FILE).exists():
            for leftover in folder.glob(f"{DRAFT}*"):
                leftover.unlink()
            with draft_of(folder / STORE_FILE) as draft:
                below = (Path(one, STORE_FILE) for one in settings.get("below", ()))
                if real := next(filter(Path.exists, below), None):
                    copy_store(real, draft, Path(artifacts))
                else:
                    made: Any = SqlAlchemyStore(f"sqlite:///{draft}", artifacts)  # type: ignore[no-untyped-call]
                    made.engine.dispose()
        if settings.pop("lacks_servers_runs", False):
            print(_NOT_THE_SERVERS, file=sys.stderr)
        original(store, db_uri, *arguments, **options)


def _create_run(
    session: Session,
    own_tags: dict[str, str],
    original: Any,
    client: Any,
    experiment_id: str,
    start_time: int | None = None,
    tags: dict[str, Any] | None = None,
    *arguments: Any,
    **options: Any,
) -> Any:
    tags = own_tags | (tags or {})
    run = original(client, experiment_id, start_time, tags, *arguments, **options)
    session.call(
        "mlflow_run",
        {
            "address": str(client.tracking_uri),
            "experiment_id": run.info.experiment_id,
            "run_id": run.info.run_id,
            "name": run.info.run_name,
            "is_nested": "mlflow.parentRunId" in tags,
        },
    )
    return run


def _exit(original: Any, run: Any, kind: Any, error: Any, traceback: Any) -> Any:
    # dbutils.notebook.exit() inside `with mlflow.start_run():` is no failure.
    if isinstance(error, SystemExit) and not error.code:
        original(run, None, None, None)
        return False
    return original(run, kind, error, traceback)


def _end_runs(succeeded: bool) -> None:
    """Ends the runs left open, which MLflow would mark as finished even after an error."""
    fluent = sys.modules.get("mlflow.tracking.fluent")
    while fluent and fluent.active_run():
        fluent.flush_async_logging()
        fluent.end_run("FINISHED" if succeeded else "FAILED")
