"""Connects dagstermill's notebook API to the running task, once a notebook imports it.

dagstermill would load the whole job again in every kernel, and write the run's and the instance's
config into the notebook to do so. Here its Manager builds a context only when a notebook asks.
"""

import json
import logging
import pickle
import sys
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import quote

from notebook_platform.runtime.integrations.patches import after_import, require
from notebook_platform.runtime.session import Session


def install(session: Session, settings: dict[str, Any]) -> None:
    # The import warns of dagstermill's own beta classes, in the notebook's first cell.
    warnings.filterwarnings("ignore", module=r"dagstermill\.")

    def bind(dagstermill: Any) -> None:
        names = require(dagstermill, "get_context", "yield_result", "yield_event")
        api = _TaskApi(session, settings, dagstermill)
        for name in names:
            setattr(dagstermill, name, getattr(api, name))

    after_import("dagstermill", bind)


class _RunLog(logging.Handler):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def emit(self, record: logging.LogRecord) -> None:
        self._session.call("dagstermill_log", record.levelno, self.format(record))


class _TaskApi:
    def __init__(self, session: Session, settings: dict[str, Any], dagstermill: Any) -> None:
        self._session = session
        self._settings = settings
        self._dagster: Any = sys.modules["dagster"]
        self._new_manager = dagstermill.manager.Manager
        self._manager = self._new_manager()

    def get_context(self, op_config: Any = None, *arguments: Any, **options: Any) -> Any:
        """Returns dagstermill's context for this run. The task's `config` outranks `op_config`."""
        if self._manager.context is None or arguments or options:
            given = self._settings["op_config"]
            if isinstance(given, dict) and isinstance(op_config, dict):
                given = op_config | given
            self._manager = manager = self._new_manager()
            manager.get_context(op_config if given is None else given, *arguments, **options)
            # This is the call in dagstermill's teardown cell.
            self._session.finishers.append(lambda succeeded: manager.teardown_resources())
            self._attach_to_run(manager.context)
        return self._manager.context

    def _attach_to_run(self, context: Any) -> None:
        """Replaces the made-up run, job and op of an interactive context with the task's."""
        dagster, settings, plan = self._dagster, self._settings, context._job_context
        job_name, op_name = settings["job_name"], settings["op_name"]
        run = dagster.DagsterRun(job_name, settings["run_id"], tags=settings["tags"])
        plan._plan_data = plan._plan_data._replace(dagster_run=run)
        # dagstermill looks here for a config that is false, such as {} or 0.
        configs = context.resolved_run_config.ops
        configs[op_name] = configs[context.op_name]._replace(config=context._op_config)
        op = context.op_def.with_replaced_properties(op_name)
        graph = dagster.GraphDefinition(job_name, node_defs=[op])
        context._job_def = graph.to_job(resource_defs=context.job_def.resource_defs)
        context.op_name, context.node_handle = op_name, context.node_handle._replace(name=op_name)
        context.log.handlers[:] = [_RunLog(self._session)]

    def yield_result(self, value: Any, output_name: str = "result") -> None:
        """Sets a task value. A value that is not JSON is pickled, and its path is set instead."""
        # dagstermill's own raises in any asset job.
        try:
            self._session.set_value(output_name, value)
        except TypeError:
            file = Path(self._settings["folder"], f"result-{quote(output_name, safe='')}.pickle")
            file.write_bytes(pickle.dumps(value))
            self._session.set_value(output_name, str(file))

    def yield_event(self, dagster_event: Any) -> None:
        """Sends an event that dagstermill accepts to the step, or ends the notebook on it."""
        # dagstermill would act on a Failure only after the last cell.
        dagster, event = self._dagster, self._manager.yield_event(dagster_event)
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
