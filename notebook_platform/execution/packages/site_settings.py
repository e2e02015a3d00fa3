"""Finds the `pip.conf` that belongs to an environment."""

import sys
from collections.abc import Iterable
from pathlib import Path

SITE_FILE = "pip.conf"


def site_file(programs: Iterable[Path]) -> Path:
    """Returns the first one beside these `bin` folders, or else the platform's."""
    files = (folder.parent / SITE_FILE for folder in programs)
    return next(filter(Path.is_file, files), Path(sys.prefix, SITE_FILE))
