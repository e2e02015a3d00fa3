"""The Python API. Its calls return models, print nothing, and raise `NbpError` for bad input."""

from notebook_platform.base.errors import NbpError
from notebook_platform.service.platform import Platform

__all__ = ["NbpError", "Platform"]
