"""Keeps what a run's attempts used, by content, for as long as the run's folder lasts."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from notebook_platform.base.atomic import write_file
from notebook_platform.registry.project import Project


class KeptFiles:
    def __init__(self, project: Project, run_id: str) -> None:
        self._folder = project.run_folder(run_id) / "kept"

    def add(self, content: bytes) -> str:
        """Stores a content once, however many attempts use it, and returns its digest."""
        digest = digest_of(content)
        if not self.has(digest):
            write_file(self._folder / digest, content)
        return digest

    def has(self, digest: str) -> bool:
        return (self._folder / digest).exists()

    def read(self, digest: str) -> bytes | None:
        """Returns a content, or `None` once `nbp clean` has deleted the run's folder."""
        try:
            return (self._folder / digest).read_bytes()
        except FileNotFoundError:
            return None


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def code_in(file: Path) -> bytes:
    """Returns a file's content, without the outputs that a Jupyter notebook was saved with."""
    content = file.read_bytes()
    if file.suffix.lower() == ".ipynb":
        # A file that is no notebook of today's format is kept as it is.
        with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            notebook = json.loads(content)
            for cell in notebook["cells"]:
                if cell.get("cell_type") == "code":
                    cell.update(outputs=[], execution_count=None)
            return json.dumps(notebook).encode()
    return content
