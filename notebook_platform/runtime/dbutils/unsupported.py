"""Makes what Databricks has and this platform lacks fail by name."""

from typing import Any


class NotSupported(NotImplementedError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` and feature tests work."""


class Utility:
    """A part of `dbutils` or `dlcutils`."""

    _name: str
    _remedies: dict[str, str] = {}
    """What to do in place of a member that is known to be missing."""

    def __getattr__(self, member: str) -> Any:
        if member.startswith("_"):
            raise AttributeError(member)
        remedy = self._remedies.get(member) or f"It has: {self._members()}."
        raise NotSupported(f"{self._name}.{member} is not supported by Notebook Platform. {remedy}")

    def __repr__(self) -> str:
        return f"<{self._name}: {self._members()}>"

    def help(self, member: str | None = None) -> None:
        """Lists the members, or describes one."""
        print(f"{self._name}.{member}: {getattr(self, member).__doc__}" if member else repr(self))

    def _members(self) -> str:
        return ", ".join(name for name in dir(self) if not name.startswith("_"))
