"""The options of a run, a repair and a backfill, as the API takes them in a request's body."""

import datetime
import json
from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, Field, model_validator

from notebook_platform.service.base import ServiceModel


class Request(ServiceModel):
    """A request refuses a key that it does not know, since a mistyped one would change the run."""

    model_config = ConfigDict(
        extra="forbid",
        from_attributes=False,
        use_attribute_docstrings=True,
        populate_by_name=True,
        defer_build=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _is_text(cls, data: Any) -> Any:
        # JSON can spell half of a surrogate pair, which no file or database can hold.
        try:
            json.dumps(data, ensure_ascii=False, default=str, skipkeys=True).encode()
        except UnicodeEncodeError:
            raise ValueError("It holds half of a character") from None
        return data


class RunRequest(Request):
    parameters: Mapping[str, Any] = {}
    tasks: list[str] = []
    """The only tasks to run. By default all."""
    date: str | datetime.date | None = None
    """The window to run. By default the last that closed."""
    environment: str | None = None
    compute: Mapping[str, Any] = {}
    """Changes by `[TASK.]KEY`, as in `{"size": "large"}`."""
    version: str | int | None = None
    """A published version, or a Git tag or commit."""
    scratch: bool = False
    """Read the real data, and publish, trigger and alert nothing."""
    afresh: bool = False
    """Have ingestions take everything again, once."""


class RepairRequest(Request):
    parameters: Mapping[str, Any] = {}
    current_packages: bool = False
    """Install what a new run would, not what the run had."""


class BackfillRequest(Request):
    first: str | datetime.date = Field(alias="from")
    """The first date or hour."""
    last: str | datetime.date = Field(alias="to")
    """The last one, included."""
    parameters: Mapping[str, Any] = {}
    environment: str | None = None
    missing: bool = False
    """Leave out windows whose last whole run succeeded."""
    dry_run: bool = False
    """List the windows, and run nothing."""
