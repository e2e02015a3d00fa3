"""Makes `ray.init` join the task's Ray: a private one that it starts, or else the cluster's."""

import atexit
import math
import os
import secrets
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from notebook_platform.base.errors import ErrorCode
from notebook_platform.runtime.integrations.patches import Patch, apply_on_import
from notebook_platform.runtime.session import HostError, Session

_SIZES = ("num_cpus", "num_gpus", "object_store_memory", "_memory")
_OF_A_NEW_RAY = (*_SIZES, "resources", "labels", "_system_config", "_temp_dir")
_PLACES = ("_node_ip_address", "dashboard_host", "_temp_dir")
_OBJECT_STORE_SHARE = 0.3
_LEAST_OBJECT_STORE = 80 * 2**20
_LONGEST_FOLDER = 40
"""Ray's sockets lie up to 67 characters below its folder, and a socket's path ends at 107."""
_PRIVATE = {
    # Without clusters, Ray binds everything to loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray reports that its statistics are off, too.
    "RAY_USAGE_STATS_REPORT_URL": "off",
    # Otherwise `uv run nbp` would make the workers start through uv, in another environment.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
}


def install(session: Session, settings: dict[str, Any] | None) -> None:
    """`settings` has the task's size, and is `None` on a cluster."""
    if settings is not None:
        os.environ.pop("RAY_ADDRESS", None)
        os.environ.update(_PRIVATE, RAY_AUTH_TOKEN=secrets.token_hex(32))
        # This Ray never grows, so work that cannot fit would wait for ever. These make it fail.
        for name in ("RAY_enable_infeasible_task_early_exit", "RAY_enable_autoscaler_v2"):
            os.environ.setdefault(name, "1")
    apply_on_import("ray", partial(patches, session, settings))


def patches(session: Session, settings: dict[str, Any] | None) -> Sequence[Patch]:
    if settings is None:
        return [Patch("ray._private.worker", ["init"], _join_cluster)]
    return [
        Patch("ray._private.worker", ["init"], partial(_start_private, session, settings)),
        Patch("ray._private.node:Node", ["start_api_server"], partial(_start_api_server, session)),
        Patch(
            "ray.job_config:JobConfig", ["_serialize"], partial(_with_folders, session, settings)
        ),
    ]


def _without(options: dict[str, Any], names: Sequence[str], reason: str) -> dict[str, Any]:
    if given := [name for name in names if options.get(name) is not None]:
        print(f"ray.init's {', '.join(given)} has no effect: {reason}.", file=sys.stderr)
    return {name: value for name, value in options.items() if name not in names}


def _check_address(address: str | None) -> None:
    if address not in (None, "auto", "local", os.environ.get("RAY_ADDRESS")):
        raise HostError(
            f"ray.init names the address {address}, and a ray task joins its own Ray. Remove the "
            "address, and name the cluster as a compute resource with kind: ray.",
            ErrorCode.INVALID_WORKFLOW,
        )


def _join_cluster(original: Any, address: str | None = None, **options: Any) -> Any:
    _check_address(address)
    return original(**_without(options, _OF_A_NEW_RAY, "the job runs on a cluster"))


def _start_private(
    session: Session,
    settings: dict[str, Any],
    original: Any,
    address: str | None = None,
    **options: Any,
) -> Any:
    import ray

    _check_address(address)
    if ray.is_initialized():
        return original(ignore_reinit_error=options.get("ignore_reinit_error", False))
    options = _without(options, _PLACES, "the task's Ray is private")
    if size := settings["size"]:
        store = max(int(size["memory"] * _OBJECT_STORE_SHARE), _LEAST_OBJECT_STORE)
        options = _without(options, _SIZES, "the task's compute decides its size") | {
            "num_cpus": size["cores"],
            "num_gpus": math.ceil(size["gpu"]),
            "object_store_memory": store,
            "_memory": max(size["memory"] - store, _LEAST_OBJECT_STORE),
        }
    context = original("local", **options, _temp_dir=_short_folder(session))
    # Programs that the script starts join it too.
    os.environ["RAY_ADDRESS"] = context.address_info["gcs_address"]
    if spare := round(math.ceil(size["gpu"]) - size["gpu"], 4) if size else 0:
        # A node has only whole GPUs, so the part that belongs to other tasks is held back.
        ray.util.placement_group([{"GPU": spare}], name="nbp-other-tasks").wait(60)
    return context


def _short_folder(session: Session) -> str:
    assert session.scratch
    folder = Path(session.scratch, "ray")
    folder.mkdir(exist_ok=True)
    if len(os.fsencode(folder)) <= _LONGEST_FOLDER:
        return str(folder)
    link = Path("/tmp", f"nbp-ray-{secrets.token_hex(6)}")
    link.symlink_to(folder)
    atexit.register(link.unlink)
    return str(link)


def _start_api_server(session: Session, original: Any, node: Any, **options: Any) -> None:
    """Starts Ray's dashboard only if the script asks for it, since it takes seconds."""
    node._webui_url = None
    if options["include_dashboard"]:
        # The dashboard asks each cloud's metadata service unless this file describes the cluster.
        Path(str(session.scratch), "ray_bootstrap_config.yaml").write_text("{}")
        with patch.dict(os.environ, HOME=str(session.scratch)):
            original(node, **options)


def _with_folders(session: Session, settings: dict[str, Any], original: Any, config: Any) -> Any:
    """Lets the workers import what the script does. The last folder is searched first."""
    folders = [*reversed(session.import_folders), *reversed(settings["version_folders"])]
    others = [one for one in config._py_driver_sys_path if one not in folders]
    config._py_driver_sys_path[:] = [*others, *folders]
    return original(config)
