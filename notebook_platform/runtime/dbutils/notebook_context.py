"""Implements `dbutils.notebook.entry_point.getDbutils().notebook().getContext()`."""

import getpass
import json
from collections.abc import Callable
from typing import Any

from notebook_platform.runtime.dbutils.unsupported import Utility
from notebook_platform.runtime.session import Session


class Option(Utility):
    """Imitates Scala's `Option`, which the context's members return."""

    _name = "Option"

    def __init__(self, member: str, value: Any = None) -> None:
        self._member = member
        self._value = value

    def get(self) -> Any:
        if self._value is None:
            raise LookupError(f"The notebook's context has no {self._member} in Notebook Platform.")
        return self._value

    def getOrElse(self, default: Any) -> Any:
        return default if self._value is None else self._value

    def isDefined(self) -> bool:
        return self._value is not None

    def isEmpty(self) -> bool:
        return self._value is None

    value = x = get
    nonEmpty = isDefined

    def toString(self) -> str:
        return "None" if self._value is None else f"Some({self._value})"

    __repr__ = toString


class Tags(Utility):
    """Imitates the Scala `Map` that holds the context's tags."""

    _name = "getContext().tags()"

    def __init__(self, tags: dict[str, str]) -> None:
        self._tags = tags

    def get(self, name: str) -> Option:
        return Option(f"tag {name}", self._tags.get(name))

    def apply(self, name: str) -> Any:
        return self.get(name).get()

    def getOrElse(self, name: str, default: Any) -> Any:
        return self._tags.get(name, default)

    def contains(self, name: str) -> bool:
        return name in self._tags


class Context(Utility):
    _name = "getContext()"

    def __init__(self, session: Session) -> None:
        path, facts = session.path.with_suffix(""), session.facts
        inside = path.relative_to(session.root) if path.is_relative_to(session.root) else path
        self._path = f"/{str(inside).lstrip('/')}"
        job = {} if session.alone else facts
        tags = {
            "user": _user(),
            "jobId": job.get("workflow"),
            "jobName": job.get("workflow"),
            "taskKey": job.get("task"),
            **dict.fromkeys(("runId", "jobRunId", "multitaskParentRunId"), facts.get("run_id")),
            "browserHostName": facts.get("url", "").partition("://")[2].partition("/")[0],
        }
        self._tags = {name: value for name, value in tags.items() if value}

    def notebookPath(self) -> Option:
        return Option("notebookPath", self._path)

    def tags(self) -> Tags:
        return Tags(self._tags)

    def extraContext(self) -> Tags:
        return Tags({"notebook_path": self._path})

    def toJson(self) -> str:
        run = {"id": self._tags["runId"]} if "runId" in self._tags else None
        extra = {"notebook_path": self._path}
        return json.dumps(
            {"currentRunId": run, "rootRunId": run, "tags": self._tags, "extraContext": extra}
        )

    def safeToJson(self) -> str:
        return json.dumps({"attributes": {**self._tags, "notebook_path": self._path}})

    def __getattr__(self, member: str) -> Any:
        if member in _TAG_OF_MEMBER:
            return lambda: Option(member, self._tags.get(_TAG_OF_MEMBER[member]))
        return super().__getattr__(member)


_TAG_OF_MEMBER = {
    "userName": "user",
    **dict.fromkeys(("currentRunId", "rootRunId"), "runId"),
    **{name: name for name in ("jobId", "jobName", "runId", "jobRunId", "taskKey")},
    "browserHostName": "browserHostName",
    # These have no value here, which code that uses getOrElse copes with.
    **{name: name for name in ("apiToken", "apiUrl", "clusterId", "workspaceId", "notebookId")},
}


class EntryPoint(Utility):
    """Stands for each link of the chain that leads to the context."""

    _name = "dbutils.notebook.entry_point"

    def __init__(self, session: Session, bindings: Callable[[], dict[str, str]]) -> None:
        self._session = session
        self._bindings = bindings

    def getDbutils(self) -> "EntryPoint":
        return self

    notebook = getDbutils

    def getContext(self) -> Context:
        return Context(self._session)

    def getCurrentBindings(self) -> dict[str, str]:
        return self._bindings()


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container's user often has no name.
        return None
