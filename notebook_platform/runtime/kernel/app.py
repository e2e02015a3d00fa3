"""Defines and starts the Jupyter kernel that runs a Python notebook."""

import asyncio
import atexit
import faulthandler
import gc
import logging
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

# Nobody attaches a debugger to a task, and ipykernel does without when it cannot import one.
sys.modules["debugpy"] = sys.modules["_pydevd_bundle"] = None  # type: ignore[assignment]
try:
    import zmq
    from ipykernel import debugger  # noqa: F401
    from ipykernel.ipkernel import IPythonKernel
    from ipykernel.kernelapp import IPKernelApp
    from traitlets import Type
    from traitlets.config import Config

    from notebook_platform.runtime import session
    from notebook_platform.runtime.background import origins, watch
    from notebook_platform.runtime.exits import describe, is_success
    from notebook_platform.runtime.integrations.patches import require
    from notebook_platform.runtime.kernel import streams
    from notebook_platform.runtime.kernel.shell import TaskShell
    from notebook_platform.runtime.shutdown import close_kernel, time_limit
    from notebook_platform.runtime.startup import open_session
finally:
    del sys.modules["debugpy"], sys.modules["_pydevd_bundle"]

QUEUED_MESSAGES = 32

require(IPythonKernel, "shell_class", "execute_request", "do_shutdown", "finish_metadata")
require(IPythonKernel, "_execute_sleep")
require(IPKernelApp, "init_iopub", "log_connection_info", "parse_command_line", "load_config_file")


class TaskKernel(IPythonKernel):
    shell_class = Type(TaskShell)

    async def execute_request(self, stream: Any, ident: Any, parent: Any) -> None:
        try:
            notes = parent["metadata"]
            if "cell" in notes:
                origins.running_cell = origins.Origin(notes["cell"], notes["may_raise"])
            # The wait is made here because the notebook's tasks need this loop to go on.
            for pause in watch.finish(time_limit) if notes.get("is_last") else ():
                await asyncio.sleep(pause)
            await super().execute_request(stream, ident, parent)
        except Exception:
            # ipykernel would log it and never reply, and the step would wait for ever.
            os.write(2, traceback.format_exc().encode(errors="backslashreplace"))
            os._exit(1)

    def do_shutdown(self, restart: bool) -> Any:
        """Fails the task or restarts Python, since only a cell asks for a shutdown."""
        # ipykernel would stop a moment later, in some other cell.
        if not restart:
            session.current().fail("The cell shut its kernel down. Use dbutils.notebook.exit().")
        session.current().restart_python()
        return {"status": "ok", "restart": restart}

    def finish_metadata(self, parent: Any, metadata: Any, reply_content: Any) -> Any:
        """Adds to the reply's metadata how the cell ended, which `ename` and `evalue` leave out."""
        metadata = super().finish_metadata(parent, metadata, reply_content)
        result = self.shell.last_execution_result if self.shell else None
        if result and not result.success:
            error = result.error_before_exec
            if error is None:
                error = result.error_in_exec
            metadata["nbp"] = {"exited": True} if is_success(error) else {"error": describe(error)}
        return metadata


class TaskKernelApp(IPKernelApp):
    def init_iopub(self, context: Any) -> None:
        # A publisher drops messages when its reader falls behind. This one waits.
        context.sockopts.update({zmq.SNDHWM: QUEUED_MESSAGES, zmq.XPUB_NODROP: 1})
        super().init_iopub(context)
        del context.sockopts[zmq.XPUB_NODROP]
        # The sending thread also queues work for itself, and must never wait on its own queue.
        context.sockopts[zmq.SNDHWM] = 0

    def log_connection_info(self) -> None:
        self.parent_handle, silenced = 1, self.parent_handle
        super().log_connection_info()
        self.parent_handle = silenced

    def parse_command_line(self, argv: Any = None) -> None:
        """Skips the parser, which would take a fifth of the start and has no arguments to read."""

    def load_config_file(self, *arguments: Any, **options: Any) -> None:
        """Loads nothing, so that no task depends on the IPython settings of its machine."""


def main(connection_file: str) -> None:
    faulthandler.enable()
    sys.argv = ["ipykernel_launcher.py", "-f", connection_file]
    config = Config()
    config.HistoryManager.hist_file = ":memory:"
    # Libraries look for this section to learn that they are in a notebook.
    config.IPKernelApp.connection_file = connection_file
    config.IPCompleter.use_jedi = False
    # The step sends one request at a time and waits for "idle", so it needs no pause for output.
    config.Kernel._execute_sleep = 0.0
    config.TaskKernelApp.ipython_dir = str(Path(connection_file).parent)
    app = TaskKernelApp.instance(
        config=config,
        kernel_class=TaskKernel,
        outstream_class=f"{streams.__name__}.TaskStream",
        capture_fd_output=False,
        parent_handle=0,
        ignore_cwd=True,
        log_level=logging.ERROR,
    )
    app.initialize([])
    # `close_task` runs the exit functions while the kernel still has to answer.
    for ours in (app.close, app.iopub_thread.stop, TaskShell.instance().atexit_operations):
        atexit.unregister(ours)
    gc.freeze()
    _serve(app)


def _serve(app: TaskKernelApp) -> None:
    # Any handler makes signals wake the loop. Without one, an awaiting cell misses its interrupt.
    asyncio.get_event_loop().add_signal_handler(signal.SIGURG, lambda: None)
    serve = app.start
    while True:
        try:
            serve()
            return
        except SystemExit as error:
            # asyncio lets an exit in a task tear down the loop, which here is also the kernel's.
            serve = app.io_loop.start
            if not is_success(error):
                session.current().call("fail", f"SystemExit: {error.code}")


def open_task(address: str, allow_shell_errors: bool) -> None:
    shell = TaskShell.instance()
    shell.allow_shell_errors = allow_shell_errors
    shell.guard()
    open_session(address, shell)
    watch.start()


def close_task(succeeded: bool) -> None:
    if session.is_active():
        session.current().call("keep", session.current().kept)
    close_kernel(TaskShell.instance(), succeeded)
