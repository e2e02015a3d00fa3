"""The model of a task's `wheel` key."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from notebook_platform.registry.models.base import Model, Name
from notebook_platform.registry.models.sources import CodePath, GitRef

_EXTRAS = re.compile(r"\[[\w, -]*\]$")
_PATH = re.compile(r"(?![^/]*(@|://)).*([/\\].*|\.(whl|tar\.gz|zip))|\.\.?")
_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*\s*(\[[^\]]*\])?\s*([<>=!~@(;].*)?")


class Wheel(Model):
    """A function in a Python package."""

    package: Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")]
    """A wheel file, a source folder such as `./shop`, or a requirement such as `shop==1.2`."""
    entry_point: Name
    """An entry point of any group, a function of the top module, or `module:function`."""
    package_name: Name | None = None
    """The distribution or module that has the entry point. By default, that of `package`."""
    git: Name | None = None
    """The connection under `git` in platform.yaml whose repository holds the file or the folder."""
    ref: GitRef | None = None
    """The branch, tag or commit. By default, the connection's branch."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.ref and not self.git:
            raise ValueError("ref: applies only to a package in Git. Add git: with the connection.")
        if not (self.location or _REQUIREMENT.fullmatch(self.package)):
            raise ValueError(
                f'"{self.package}" is neither a path nor a requirement. Write it like ./shop, '
                'shop==1.2 or "shop @ https://example.com/shop-1.2-py3-none-any.whl".'
            )
        return self

    @property
    def location(self) -> CodePath | None:
        """The file or the folder, unless the package is a requirement."""
        path = self.package.removesuffix(self.extras)
        if not (self.git or _PATH.fullmatch(path)):
            return None
        return CodePath(path=path, git=self.git, ref=self.ref)

    @property
    def extras(self) -> str:
        found = _EXTRAS.search(self.package)
        return found[0] if found else ""

    def __str__(self) -> str:
        return f"{self.entry_point} of {self.location or self.package}"
