"""Runs `!command` and `%pip`, which fail the cell when they fail."""

import codecs
import os
import re
import select
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO

from notebook_platform.runtime.integrations.vendor_modules import REPLACED_PACKAGES
from notebook_platform.runtime.startup import load_path_files, overlay_packages


class ShellCommandError(subprocess.CalledProcessError):
    def __init__(self, returncode: int, cmd: str, last_line: str) -> None:
        super().__init__(returncode, cmd)
        self.args = (returncode, cmd, last_line)
        self.last_line = last_line

    def __str__(self) -> str:
        said = f": {self.last_line}" if self.last_line else "."
        return f"`{self.cmd}` exited with status {self.returncode}{said}"


def run_command(command: str, write: Callable[[str], object]) -> tuple[int, str]:
    """Runs a command, passes its output to `write`, and returns its status and its last line."""
    shell = "/bin/bash" if Path("/bin/bash").exists() else "/bin/sh"
    process = subprocess.Popen(
        [shell, "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert process.stdout
    pipe = process.stdout
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    tail = ""
    waiting = select.poll()
    waiting.register(pipe, select.POLLIN)
    while True:
        # Looked at before reading, so that all that it wrote is read.
        ended = process.poll() is not None
        if waiting.poll(0 if ended else 100):
            if not (data := os.read(pipe.fileno(), 1 << 20)):
                pipe.close()
                break
            text = decode(data)
            write(text)
            tail = (tail + text)[-100_000:]
        if ended:
            # What it started in the background may hold the pipe for ever.
            threading.Thread(target=_forward, args=(pipe, write), daemon=True).start()
            break
    lines = tail.strip().splitlines()
    return process.wait(), lines[-1] if lines else ""


def _forward(pipe: IO[bytes], write: Callable[[str], object]) -> None:
    with pipe:
        while data := os.read(pipe.fileno(), 1 << 16):
            write(data.decode(errors="replace"))


def pip(line: str) -> None:
    """Runs pip in this task's private virtualenv."""
    __tracebackhide__ = True
    # No shell reads the line, so `%pip install pandas>=2` is a requirement, not a redirection.
    arguments = [os.path.expandvars(word) for word in shlex.split(re.sub(r"\s#.*", "", line))]
    # The overlay is already the task's own, and pip refuses --user in one.
    arguments = [word for word in arguments if word != "--user"]
    if arguments[:1] == ["uninstall"]:
        arguments.append("--yes")
    replaced = [word for word in arguments if _is_replaced(word)]
    if replaced and "install" in arguments:
        print(f"Left out {', '.join(replaced)}: the task has its own Spark, and no workspace.")
        # pip refuses an empty list, but takes an empty file.
        arguments = [*(word for word in arguments if word not in replaced), "-r", os.devnull]
    command = shlex.join([sys.executable, "-m", "pip", *arguments])
    status, last_line = run_command(command, sys.stdout.write)
    if status:
        raise ShellCommandError(status, f"%pip {line}", last_line)
    notice_new_packages()


def _is_replaced(requirement: str) -> bool:
    name = re.split(r"[^\w.-]", requirement)[0]
    return re.sub(r"[-_.]+", "-", name).lower() in REPLACED_PACKAGES


def notice_new_packages() -> None:
    packages = overlay_packages()
    # A requirements file, another package or a shell's pip may have brought one in.
    installed = (found.name.partition("-")[0] for found in packages.glob("*.dist-info"))
    if replaced := list(filter(_is_replaced, installed)):
        pip_uninstall = [sys.executable, "-m", "pip", "uninstall", "--yes", "--quiet"]
        subprocess.run([*pip_uninstall, *replaced], check=True)
    load_path_files(str(packages))
