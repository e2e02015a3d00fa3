"""Runs a released commit's code, taken from Git's history, on a test's project."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent

from notebook_platform_tests.projects import REPOSITORY, Sandbox, require

FORMAT_1 = "4209ded668103a5c2926b88d95047cdb1918608a"
"""The release whose stored records all carry `"format": 1`, or no format."""

_JOURNAL = "journal.jsonl"


@dataclass
class ReleaseSandbox(Sandbox):
    """A project whose `nbp` is the release's."""

    source: Path

    def start(self, program, *arguments, env=None, **options):
        assert program == "nbp"
        # The installed `nbp` names the current code's entry point, which the release may lack.
        command = ("python", "-P", "-m", "notebook_platform", *arguments)
        env = {**(env or {}), "PYTHONPATH": str(self.source)}
        return super().start(*command, env=env, **options)


@contextmanager
def released(sandbox, commit):
    """Gives the project under the commit's code, and removes that code afterwards as an upgrade does.

    It also checks that the commit's code, and no other, ran every task in the journal.
    """
    git = ["git", "-C", REPOSITORY]
    has_commit = shutil.which("git") and not (
        subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode
    )
    require(has_commit, f"This clone lacks the release {commit[:7]}. Run `git fetch --unshallow`.")
    with TemporaryDirectory(dir=sandbox.root.parent) as folder:
        source = Path(folder)
        archive = subprocess.check_output([*git, "archive", commit, "notebook_platform"])
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", source], check=True)
        yield ReleaseSandbox(sandbox.root, source)
    assert {entry["platform"] for entry in _entries(sandbox)} == {folder}


def journaled_notebook(sandbox, path, code):
    """Writes a notebook in which `note(value)` adds to the journal, and `get` reads a parameter."""
    prelude = f"""
        import json, os, pathlib
        import notebook_platform

        get, keep = dbutils.widgets.get, dbutils.jobs.taskValues.set

        def note(value):
            platform = str(pathlib.Path(notebook_platform.__file__).parent.parent)
            with open({str(sandbox.root / _JOURNAL)!r}, "a") as file:
                file.write(json.dumps(dict(value=value, platform=platform)) + "\\n")
    """
    sandbox.notebook(path, dedent(prelude), code)


def journal(sandbox):
    """What the notebooks have noted, oldest first."""
    return [entry["value"] for entry in _entries(sandbox)]


def _entries(sandbox):
    file = sandbox.root / _JOURNAL
    # What follows the last line break is still being written.
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [json.loads(line) for line in lines]


def rows(sandbox, query):
    return [tuple(row.values()) for row in sandbox.json("outputs", "query", query)["rows"]]


def shared_with(then, now):
    """The current JSON without the keys that were added since the release printed its own."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: shared_with(then[key], now[key]) for key in then if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(shared_with, then, now))
    return now
