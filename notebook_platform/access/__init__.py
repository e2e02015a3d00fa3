"""Says who may do what, and keeps the tokens, the sign-ins and the audit log."""

from contextvars import ContextVar
from typing import Literal

Via = Literal["ui", "api", "cli", "python"]
local_via: ContextVar[Via] = ContextVar("local_via", default="python")
"""Tells the audit log how this process's own user is acting."""
