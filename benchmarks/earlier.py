"""Runs a command with the code of an earlier commit."""

import subprocess
from dataclasses import replace
from pathlib import Path

from benchmarks.measuring import BIN, Command


def at_commit(command: Command, commit: str) -> Command:
    source = command.folder.with_name(commit)
    source.mkdir()
    archive = ("git", "-C", Path(__file__).parent.parent, "archive", commit)
    files = subprocess.check_output([*archive, "notebook_platform"])
    subprocess.run(["tar", "-x", "-C", source], input=files, check=True)
    subprocess.run([BIN / "python", "-m", "compileall", "-q", source], check=True)
    return replace(command, variables={"PYTHONPATH": str(source)})
