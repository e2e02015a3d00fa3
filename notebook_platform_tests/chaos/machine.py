"""The project with its servers, on a small disk of its own, and what can be seen of it."""

import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.service import Platform
from notebook_platform_tests.chaos.checks import Alert, Run
from notebook_platform_tests.chaos.project import OUTPUTS, write_project
from notebook_platform_tests.postgres_server import postgres_server
from notebook_platform_tests.projects import Sandbox, free_port
from notebook_platform_tests.servers.git_server import GitServer
from notebook_platform_tests.servers.inboxes import WebhookServer


class Machine:
    def __init__(self, folder, stack, storage):
        self.folder, self.disk = folder, folder / "disk"
        stack.enter_context(_small_disk(self.disk))
        self.git = stack.enter_context(GitServer(folder / "served" / "code"))
        self.hook = stack.enter_context(WebhookServer())
        self.postgres = stack.enter_context(postgres_server()) if storage == "postgresql" else None
        self.sandbox = Sandbox(self.disk / "project")
        write_project(self.sandbox, self.git, self.hook)
        if self.postgres:
            settings = f"storage: {{postgres: {{postgres_url: '{self.postgres.url}'}}}}"
            self.sandbox.write(".nbp/dagster/dagster.yaml", settings)
        self.instance = stack.enter_context(open_instance(self.sandbox.project))
        self.platform = Platform(self.sandbox.root)
        self.log = folder / "server.log"
        self.server = None
        self._port, self._log_start = free_port(), 0
        self._ended = {}

    def keep_serving(self):
        """Starts `nbp dev` whenever it has ended, as a service manager would."""
        if self.server is None or self.server.poll() is not None:
            with self.log.open("a") as log:
                self._log_start = log.tell()
                self.server = self.sandbox.start(
                    "nbp", "dev", "--port", self._port, stdout=log, stderr=subprocess.STDOUT
                )

    @property
    def is_serving(self):
        said = self.log.read_bytes()[self._log_start :]
        return self.server.poll() is None and b"Serving" in said and b"Stopping" not in said

    def runs(self):
        records = self.instance.get_runs(ascending=True)
        for record in records:
            if record.is_finished and record.run_id not in self._ended:
                self._ended[record.run_id] = self._describe(record)
        return [self._ended.get(record.run_id) or self._describe(record) for record in records]

    def forget_runs(self):
        self._ended.clear()

    def _describe(self, record):
        result, name = run_result(self.instance, record.run_id), record.job_name
        first = record.root_run_id or record.run_id
        details = tags.gathered(record.tags, tags.TRIGGER_DETAILS)
        events, key = [], first
        if name == "load":
            events = [Path(file).name for file in details["file_arrival"]["files"]]
        elif name == "follow":
            events = [details["after"]["run_id"]]
        elif name == "summary":
            events = [str(details["table_update"]["version"])]
        elif name == "audit":
            key = result.parameters.get("load")
        else:
            events = [minute_of(datetime.fromisoformat(record.tags[tags.TRIGGER_TIME]))]
        green = {
            task: [f"k-{one}" for one in (events if task == "copy" else [key])]
            for task, ended in result.tasks.items()
            if ended.state == "SUCCESS"
        }
        return Run(record.run_id, name, str(result.state), bool(result.repairs), events, green)

    def rows(self):
        published = {one.name for one in self.platform.outputs.list() if one.version}
        query = self.platform.outputs.query
        return {
            name: query(f"SELECT key, n FROM {name}", limit=10**6).values
            for name in published & set(OUTPUTS.values())
        }

    def versions(self, output):
        with suppress(NbpError):
            return [str(one.version) for one in self.platform.outputs.show(output).versions]
        return []

    def alerts(self):
        return [Alert(one["id"], one["title"], one["message"]) for one in self.hook.received]

    def shares(self):
        return [
            claim for one in self.platform.compute.usage() for claim in one.running + one.waiting
        ]

    def has_seen_triggers(self):
        states = self.instance.all_instigator_state()
        return sum(bool(getattr(one.instigator_data, "cursor", None)) for one in states) >= 3

    def resumed_runs(self):
        starts = (
            self.instance.all_logs(run_id, of_type=dg.DagsterEventType.RUN_START)
            for run_id in self.instance.get_run_ids()
        )
        return sum(len(one) > 1 for one in starts)


def minute_of(moment):
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M}"


@contextmanager
def machine_in(folder, storage):
    with ExitStack() as stack:
        yield Machine(folder, stack, storage)


@contextmanager
def _small_disk(folder):
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=512m", "chaos", folder], check=True)
    try:
        yield
    except BaseException:
        subprocess.run(["cp", "-a", folder / "project", folder.parent], check=False)
        raise
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
