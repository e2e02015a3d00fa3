"""Runs `dagster code-server start`, and ends it when the process that holds the code has died."""

import os
import socket
import sys
from typing import Any

from dagster._cli import main

from notebook_platform.runtime.integrations.patches import Patch, apply


def end_with_worker() -> None:
    """Makes the server exit once its worker is gone, so that whoever started it starts it again.

    Dagster's would stay, pass its health checks, and fail every tick from then on.
    """

    def query(stock: Any, proxy: Any, *arguments: Any, **options: Any) -> Any:
        worker = proxy._client
        try:
            return stock(proxy, *arguments, **options)
        except Exception:
            # A reload ends the old worker on purpose.
            is_current = worker is proxy._client and not proxy._load_error
            if is_current and not _listens(worker.socket):
                print("The code server's worker has died.", file=sys.stderr, flush=True)
                os._exit(1)
            raise

    apply(Patch("dagster._grpc.proxy_server:DagsterProxyApiServicer", ["_query"], query))


def _listens(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(path) == 0


def run_code_server() -> None:
    end_with_worker()
    sys.argv[1:1] = ["code-server", "start"]
    main()
