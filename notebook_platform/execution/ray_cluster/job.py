"""Submits a script to a Ray cluster, answers its calls, and sees the job to its end."""

import json
import os
import secrets
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution import host
from notebook_platform.execution.deadline import POLL_INTERVAL
from notebook_platform.execution.failures import Exit, Failure, one_line
from notebook_platform.execution.ray_cluster.bundle import OWN_FOLDER, bundle_of
from notebook_platform.execution.ray_cluster.job_log import JobLog, LogParser
from notebook_platform.execution.ray_cluster.jobs_api import JobsApi, Unreachable, stopped_if_killed
from notebook_platform.execution.running_attempt import API_EXTENSION, RunningAttempt
from notebook_platform.execution.script_task import ScriptEnd, requirements_of
from notebook_platform.runtime import ray_relay
from notebook_platform.runtime.dbutils.storage import task_folders
from notebook_platform.runtime.integrations import ray

_STATUS_SECONDS = 0.5
_STOP_SECONDS = 6
"""Ray kills a job three seconds after it has asked it to stop."""
_ENDED = ("SUCCEEDED", "FAILED", "STOPPED")


class ClusterJob:
    """One attempt's job. `run` takes the place of the program that runs a script here."""

    def __init__(self, api: JobsApi, start_timeout: float) -> None:
        self._api, self._start_timeout = api, start_timeout
        self._token = secrets.token_hex(12)
        self.id = f"nbp-{secrets.token_hex(8)}"
        self._ended: tuple[int | None, str | None] | None = None
        self._replies: list[tuple[int, str]] = []

    def run(self, running: RunningAttempt) -> None:
        self._running, end = running, ScriptEnd(running)
        self._handlers = running.session_handlers() | self._own_handlers()
        with stopped_if_killed(self._api, self.id):
            try:
                self._submit()
                status = self._follow()
            except BaseException:
                self._stop()
                raise
        if self._ended is None:
            raise self._failure(status)
        exit_status, unseen = self._ended
        if unseen:
            raise Failure(
                ErrorCode.ENVIRONMENT_ERROR,
                f'The Ray cluster "{self._api.resource}" does not see {unseen}. For managed '
                "outputs and inputs, mount the project on its nodes at the same path.",
            )
        end.judge(Exit(exit_status))

    def _own_handlers(self) -> dict[str, Callable[..., Any]]:
        def refuse(*arguments: Any) -> None:
            message = "A job on a Ray cluster cannot run notebooks. Make that a task of its own."
            raise TaskError(ErrorCode.INVALID_WORKFLOW, message)

        def note_end(status: int | None, unseen: str | None) -> None:
            self._ended = status, unseen

        return {"start": self._settings, "ended": note_end, "run_notebook": refuse}

    @property
    def _import_folders(self) -> list[str]:
        source = self._running.attempt.source
        return [str(folder.relative_to(source.root)) for folder in source.import_folders]

    def _variables(self, *, with_secrets: bool) -> dict[str, str]:
        attempt = self._running.attempt
        own = {name: attempt.env[name] for name in attempt.task.env}
        own = {
            name: text for name, text in own.items() if with_secrets or text not in attempt.redacted
        }
        return {f"NBP_{name}": text for name, text in attempt.system_parameters.items()} | own

    def _settings(self) -> dict[str, Any]:
        attempt, settings = self._running.attempt, self._running.session_settings(None)
        api = settings["extensions"][API_EXTENSION]
        variables = self._variables(with_secrets=True)
        return {
            "settings": settings | {"extensions": {API_EXTENSION: api, ray.__name__: None}},
            "script": attempt.source.label,
            "arguments": attempt.arguments,
            "env": {name: text for name, text in variables.items() if name != "PYTHONPATH"},
            "import_folders": self._import_folders,
            "folders": list(map(str, task_folders(attempt.system_parameters))),
            "attempt_folder": str(attempt.folder),
        }

    def _submit(self) -> None:
        running, package = self._running, ray_relay.package_name(secrets.token_hex(12), "code")
        bundle = bundle_of(running, requirements_of(running))
        version = self._api.request("GET", "version")["ray_version"]
        self._api.upload(package, bundle.content)
        # Whoever may list the cluster's jobs can read these, so only the driver gets secrets.
        variables = self._variables(with_secrets=False)
        # A worker starts in the bundle's folder.
        folders = self._import_folders
        variables["PYTHONPATH"] = os.pathsep.join(
            [*folders, *filter(None, [variables.get("PYTHONPATH")])]
        )
        environment: dict[str, Any] = {"working_dir": f"gcs://{package}"}
        environment["env_vars"] = {"RAY_USAGE_STATS_ENABLED": "0", **variables}
        if bundle.requirements:
            environment["pip"] = {"packages": bundle.requirements, "pip_check": False}
        start = f"{OWN_FOLDER}/notebook_platform/runtime/start.py"
        request = {
            "submission_id": self.id,
            "entrypoint": f"python {start} {ray_relay.__name__} '' {self._token}",
            "runtime_env": environment,
            "metadata": {key: str(text) for key, text in running.attempt.facts.items()},
        }
        running.deadline.check()
        self._api.request("POST", "jobs/", json=request)
        running.outcome.links["Ray job"] = self._api.url(f"#/jobs/{self.id}")
        running.notice(f"Submitted the job {self.id} to Ray {version} at {self._api.address}.")

    def _follow(self) -> dict[str, Any]:
        """Passes on the log until the job has ended, and returns Ray's last word on it."""
        parser = LogParser(ray_relay.marker(self._token))
        began = answered = time.monotonic()
        asked = beaten = 0.0
        with closing(JobLog(self._api, self.id)) as log:
            while True:
                self._running.deadline.check()
                self._take(parser, text := log.read())
                now = time.monotonic()
                try:
                    self._send_replies()
                    if now - beaten > ray_relay.LEASE_SECONDS / 12:
                        self._api.upload(ray_relay.package_name(self._token, "beat"), b"1")
                        beaten = now
                    if text or now - asked < (POLL_INTERVAL if self._ended else _STATUS_SECONDS):
                        continue
                    asked, status = now, self._api.request("GET", f"jobs/{self.id}")
                    if status["status"] in _ENDED:
                        self._take(parser, "" if self._ended else log.remainder())
                        self._running.log.write("stdout", parser.rest())
                        return dict(status)
                except Unreachable:
                    if now - answered > ray_relay.LEASE_SECONDS:
                        raise
                    time.sleep(_STATUS_SECONDS)
                    continue
                answered = now
                if status["status"] == "PENDING" and 0 < self._start_timeout < now - began:
                    raise Failure(
                        ErrorCode.UNSCHEDULABLE,
                        f"The Ray job did not start in {self._start_timeout:g} s, the resource's "
                        f"start_timeout. Ray said: {status['message']}",
                    )

    def _take(self, parser: LogParser, text: str) -> None:
        for part in parser.feed(text):
            if isinstance(part, str):
                self._running.log.write("stdout", part)
                continue
            number, name, arguments = part
            reply = host.reply_to(json.dumps([name, arguments]).encode(), self._handlers)
            if name not in ray_relay.ONE_WAY:
                self._replies.append((number, reply))
            elif error := json.loads(reply).get("error"):
                raise Failure(ErrorCode.NOTEBOOK_ERROR, one_line(error))

    def _send_replies(self) -> None:
        while self._replies:
            number, reply = self._replies[0]
            self._api.upload(ray_relay.package_name(self._token, number), reply.encode())
            del self._replies[0]

    def _stop(self) -> None:
        """Stops the job, and waits so that its share of the quota is not given away early."""
        give_up = time.monotonic() + _STOP_SECONDS
        with suppress(TaskError):
            self._api.stop(self.id)
            while time.monotonic() < give_up:
                if self._api.request("GET", f"jobs/{self.id}")["status"] in _ENDED:
                    return
                time.sleep(POLL_INTERVAL)

    def _failure(self, status: dict[str, Any]) -> Failure:
        """Returns the failure of a job that ended without its script's last word."""
        said = self._running.secrets.in_output.text(status.get("message") or "")
        if status.get("error_type") == "RUNTIME_ENV_SETUP_FAILURE":
            errors = [line for line in said.splitlines() if "ERROR" in line] or [said[-500:]]
            message = f"The cluster could not install the requirements: {' '.join(errors)}"
            return Failure(ErrorCode.ENVIRONMENT_ERROR, one_line(message), said)
        how = "was stopped on the cluster" if status["status"] == "STOPPED" else "ended early"
        return Failure(ErrorCode.KERNEL_DIED, one_line(f"The Ray job {how}. {said[:500]}"), said)
