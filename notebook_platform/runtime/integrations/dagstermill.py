"""Connects dagstermill's notebook API to the running task, once a notebook imports it.

dagstermill would load the whole job again in every kernel, and write the run's and the instance's
config into the notebook to do so. Here its own context is built only when a notebook asks for one.
"""

import json
import logging
import pickle
import sys
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import quote

from notebook_platform.runtime.integrations.patches import after_import
from notebook_platform.runtime.session import Session


def install(session: Session, settings: dict[str, Any]) -> None:
    # The import warns of dagstermill's own beta classes, in the notebook's first cell.
    warnings.filterwarnings("ignore", module=r"dagstermill\.")
    after_import("dagstermill", lambda module: _Api(session, settings, module).bind())


class _RunLog(logging.Handler):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def emit(self, record: logging.LogRecord) -> None:
        self._session.call("dagstermill_log", record.levelno, self.format(record))


class _Api:
    def __init__(self, session: Session, settings: dict[str, Any], dagstermill: Any) -> None:
        self._session = session
        self._settings = settings
        self._dagstermill = dagstermill
        self._dagster: Any = sys.modules["dagster"]
        self._stock_context = dagstermill.get_context
        self._stock_event = dagstermill.yield_event
        self._context: Any = None

    def bind(self) -> None:
        for name in ("get_context", "yield_result", "yield_event"):
            setattr(self._dagstermill, name, getattr(self, name))

    def get_context(self, op_config: Any = None, *arguments: Any, **options: Any) -> Any:
        """The task's `config` outranks `op_config`, which is the notebook's own default."""
        if self._context is None or arguments or options:
            given = self._settings["op_config"]
            if isinstance(given, dict) and isinstance(op_config, dict):
                given = op_config | given
            context = self._stock_context(
                op_config if given is None else given, *arguments, **options
            )
            context.__class__ = type("TaskContext", (type(context),), self._facts(context))
            self._context = context
        return self._context

    def _facts(self, context: Any) -> dict[str, Any]:
        settings, tags = self._settings, self._settings["tags"]
        log = logging.Logger("dagstermill")
        log.addHandler(_RunLog(self._session))
        run = self._dagster.DagsterRun(settings["job_name"], settings["run_id"], tags=tags)
        context.op_name = settings["op_name"]
        return {
            "run_id": settings["run_id"],
            "job_name": settings["job_name"],
            "run": run,
            "log": log,
            "op_config": property(lambda context: context._op_config),
            "op_def": context.job_def.all_node_defs[0],
            "has_tag": staticmethod(tags.__contains__),
            "get_tag": staticmethod(tags.get),
        }

    def yield_result(self, value: Any, output_name: str = "result") -> None:
        """A result is a task value. One that is not JSON is pickled, and the value is its path."""
        try:
            self._session.set_value(output_name, value)
        except TypeError:
            file = Path(self._settings["folder"], f"result-{quote(output_name, safe='')}.pickle")
            file.write_bytes(pickle.dumps(value))
            self._session.set_value(output_name, str(file))

    def yield_event(self, dagster_event: Any) -> None:
        dagster, event = self._dagster, self._stock_event(dagster_event)
        if isinstance(event, dagster.RetryRequested):
            self._session.call("dagstermill_retry", event.max_retries, event.seconds_to_wait)
            self._session.fail("the notebook asked for a retry")
        if isinstance(event, dagster.Failure):
            self._session.fail(event.description or "the notebook yielded a Failure")
        if isinstance(event, dagster.TypeCheck):
            event = dagster.ExpectationResult(
                event.success, "type_check", event.description, event.metadata
            )
        self._session.call("dagstermill_event", json.loads(dagster.serialize_value(event)))
