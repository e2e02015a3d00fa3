"""An occurrence is one time at which a schedule or a trigger was due."""

from datetime import datetime

from pydantic import BaseModel


class Occurrence(BaseModel, frozen=True, defer_build=True):
    due: datetime
    state: str
    """This is the run's state, or `EXCLUDED` or `ERROR` where no run was started."""
    run_id: str | None = None
    window: str | None = None
    started: datetime | None = None
    ended: datetime | None = None
    message: str | None = None
