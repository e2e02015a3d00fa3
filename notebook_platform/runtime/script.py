"""Runs a plain Python script as `python script.py` would, within a session."""

import atexit
import linecache
import os
import sys
import time
import traceback
from contextlib import nullcontext
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from notebook_platform.runtime import session
from notebook_platform.runtime.background import verdict, watch
from notebook_platform.runtime.exits import compile_guarded, describe, is_success
from notebook_platform.runtime.shutdown import await_writers, flush_files, give_up, run_finishers
from notebook_platform.runtime.startup import open_session


def main(address: str, content: str, *arguments: str) -> None:
    program = sys.modules["__main__"] = ModuleType("__main__")
    process = os.getpid()
    # As the first to be registered, it runs last.
    atexit.register(_last_wait, process)
    try:
        open_session(address, None)
        watch.start()
        program.__file__ = session.current().program or str(session.current().path)
        sys.argv = [program.__file__, *arguments]
        source = Path(content).read_bytes()
        # Tracebacks must show the text that ran, even if the file has been edited since.
        lines = decode_source(source).splitlines(keepends=True)
        linecache.cache[program.__file__] = (len(source), None, lines, program.__file__)
        code = compile_guarded(source, program.__file__)
        try:
            exec(code, vars(program))
        except SystemExit as error:
            if not is_success(error):
                raise
        if os.getpid() == process:
            # The interpreter would do these too, but after the finishers, and ignoring errors.
            for pause in watch.finish(nullcontext):
                time.sleep(pause)
            flush_files()
            run_finishers(not verdict.is_final())
    except BaseException as error:
        # A child made with os.fork ends here too, and its status is for the script to judge.
        if os.getpid() != process:
            raise
        give_up()
        _report(address, error)
        run_finishers(False)
        raise SystemExit(1) from None


def _last_wait(process: int) -> None:
    if os.getpid() == process and not verdict.is_final():
        await_writers()


def _report(address: str, error: BaseException) -> None:
    frames = error.__traceback__ and error.__traceback__.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    if not isinstance(error, SystemExit):
        sys.stderr.write(text)
    elif isinstance(error.code, str):
        print(error.code, file=sys.stderr)
    script = getattr(sys.modules["__main__"], "__file__", None)
    lines = [
        line for frame, line in traceback.walk_tb(frames) if frame.f_code.co_filename == script
    ]
    session.call_host(address, "raised", describe(error), text, lines[-1] if lines else None)
