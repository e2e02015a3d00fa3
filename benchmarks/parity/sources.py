"""Lists the pinned notebooks, and unpacks them from clones of their repositories."""

import subprocess
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.measuring import BIN

HERE = Path(__file__).parent
SOURCES = HERE / "sources.toml"


@dataclass(frozen=True)
class Case:
    source: str
    tree: Path
    path: Path
    """The notebook's path in the tree. It runs in a fresh copy of its own folder."""
    documented: str | None = None
    """A part of the error, or of the first difference, that docs/papermill.md explains."""

    @property
    def name(self) -> str:
        return f"{self.source}/{self.path.with_suffix('')}"


def sources() -> dict[str, Any]:
    return tomllib.loads(SOURCES.read_text())


def pinned_cases(work: Path) -> Iterator[Case]:
    for name, source in sources().items():
        tree = unpacked(work, name, source["commit"])
        for path in source["notebooks"]:
            yield Case(name, tree, Path(path), source.get("documented", {}).get(path))


def unpacked(work: Path, repository: str, commit: str) -> Path:
    """Returns the files of a commit, from the repository's clone in the work folder."""
    clone, tree = work / "clones" / repository, work / "sources" / f"{repository}@{commit[:7]}"
    if not tree.exists():
        if not clone.exists():
            raise SystemExit(f"Clone the GitHub repository {repository} to {clone}, and run again.")
        subprocess.run(["git", "clone", "-q", "--shared", "--no-checkout", clone, tree], check=True)
        # A clone may have been made without its large data files.
        subprocess.run(["git", "-C", tree, "checkout", "-q", commit, "--", "."], check=False)
    return tree


def make_environment(work: Path) -> Path:
    """Returns the virtualenv of requirements.txt, which has nothing of the platform."""
    environment, uv = work / "env", [BIN / "uv", "--quiet"]
    if not environment.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, environment], check=True)
    sync = ["pip", "sync", "--compile-bytecode", "--python", environment, HERE / "requirements.txt"]
    subprocess.run([*uv, *sync], check=True)
    return environment
