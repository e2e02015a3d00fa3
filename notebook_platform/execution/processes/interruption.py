"""Interrupts a task's processes in such a way that none goes on to its next step."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from notebook_platform.execution.processes import process_tree

_SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "csh", "tcsh", "fish", "busybox"}


def interrupt(program: int, stop_file: Path) -> None:
    """Interrupts the program and what it has started so far, but not what its clean-up starts."""
    parents = process_tree.parent_ids(process_tree.beside(program))
    with suppress(OSError):
        stop_file.touch()
    with suppress(OSError):
        os.kill(program, signal.SIGINT)
    shells = [process for process in parents if _is_shell(process)]
    deadline = time.monotonic() + process_tree.TERMINATION_GRACE
    waiting, asked, spared = list(parents), set[psutil.Process](), set[int]()
    while waiting:
        # A shell that saw its command end would run the next one, so it has to go first.
        held = {shell.pid for shell in process_tree.living(shells)}
        for process in list(waiting):
            with suppress(psutil.Error, OSError):
                if parents[process] in spared:
                    spared.add(process.pid)
                elif parents[process] in held:
                    held.add(process.pid)
                    continue
                elif process.pid in held:
                    if time.monotonic() > deadline + 1:
                        return
                    if time.monotonic() > deadline or process_tree.ignores(process, signal.SIGTERM):
                        process.kill()
                    elif process not in asked:
                        asked.add(process)
                        process.terminate()
                    continue
                elif _is_helper(process, parents[process], program):
                    spared.add(process.pid)
                else:
                    is_deaf = process_tree.ignores(process, signal.SIGINT)
                    process.send_signal(signal.SIGTERM if is_deaf else signal.SIGINT)
            waiting.remove(process)
        time.sleep(0.005)


def _is_shell(process: psutil.Process) -> bool:
    # A script with a #! line has its own name, and the shell's executable.
    with suppress(psutil.Error):
        return Path(process.exe()).name in _SHELLS
    return False


def _is_helper(process: psutil.Process, parent: int, program: int) -> bool:
    """Returns whether clean-up may need a process that Ctrl-C would not end, as Spark's JVM."""
    if os.getpgid(process.pid) != program:
        return process_tree.listens(process)
    is_deaf = process_tree.ignores(process, signal.SIGINT)
    return is_deaf and (parent == program or process_tree.listens(process))
