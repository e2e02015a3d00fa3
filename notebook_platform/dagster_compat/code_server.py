"""Runs `dagster code-server start` so that it recovers when the process with the code dies."""

import os
import socket
import sys
import threading
from typing import Any

from dagster._cli import main

from notebook_platform.runtime.integrations.patches import Patch, apply

_PROXY = "dagster._grpc.proxy_server:DagsterProxyApiServicer"
_RETRY_SECONDS = 10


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
            is_current = worker and worker is proxy._client and not proxy._load_error
            if is_current and not _listens(worker.socket):
                print("The code server's worker has died.", file=sys.stderr, flush=True)
                os._exit(1)
            raise

    apply(Patch(_PROXY, ["_query"], query))


def retry_crashed_loads() -> None:
    """Makes the server start another worker after one that died while it was loading.

    Dagster's would report that error until someone reloads it. A mistake in the code is no such
    death: the worker stays, and tells it.
    """

    def retry(proxy: Any) -> None:
        while not proxy._shutdown_once_executions_finish_event.wait(_RETRY_SECONDS):
            with proxy._reload_lock:
                if proxy._load_error:
                    # A reload that failed has ended the old worker, but still calls it.
                    if proxy._client_heartbeat_shutdown_event:
                        proxy._client_heartbeat_shutdown_event.set()
                    proxy._client = None
                    proxy._reload_location()

    def start(stock: Any, proxy: Any, *arguments: Any, **options: Any) -> None:
        stock(proxy, *arguments, **options)
        threading.Thread(target=retry, args=(proxy,), daemon=True).start()

    apply(Patch(_PROXY, ["__init__"], start))


def _listens(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(path) == 0


def run_code_server() -> None:
    end_with_worker()
    retry_crashed_loads()
    sys.argv[1:1] = ["code-server", "start"]
    main()
