"""Gives the kernel's classes the names by which code recognises a notebook."""

from typing import TypeVar

_Class = TypeVar("_Class", bound=type)


def named_as_its_base(ours: _Class) -> _Class:
    """Passes the usual test, `type(get_ipython()).__name__ == "ZMQInteractiveShell"`."""
    (base,) = ours.__bases__
    ours.__name__ = ours.__qualname__ = base.__name__
    ours.__module__ = base.__module__
    return ours
