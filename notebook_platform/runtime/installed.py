"""Tells installed code from the project's own, since an environment may lie inside the project."""

import os

_STANDARD_LIBRARY = os.__file__.removesuffix("os.py")


def is_installed(path: object) -> bool:
    """Returns whether a file or a folder belongs to an installed package or to Python itself."""
    text = f"{path}/"
    return "/site-packages/" in text or text.startswith(_STANDARD_LIBRARY)
