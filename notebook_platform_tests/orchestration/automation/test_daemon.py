"""One `nbp dev`, with a Git server, a mail server and a webhook, through edits and a restart.

The tests are the steps of one story, and run in order.
"""

import json
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import dagster as dg
import psutil
import pytest

from notebook_platform.access.tokens import owners_token
from notebook_platform.orchestration.automation.status import Status
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.instance import LOCATION_NAME, open_instance
from notebook_platform.registry.loader import load_workflow
from notebook_platform.service import Platform
from notebook_platform_tests.projects import children, free_port, is_alive, wait_for
from notebook_platform_tests.servers.git_server import GitServer, notebook_text
from notebook_platform_tests.servers.inboxes import MailServer, WebhookServer
from notebook_platform_tests.servers.leftovers import processes_of
from notebook_platform_tests.web_ui import WebUi, launch_mutation

NOW = datetime.now(UTC).replace(second=0, microsecond=0)
# Far from now in both directions, so that no daily time comes round during the tests.
LAST_DUE = NOW - timedelta(hours=12)
NOTHING = "{name: check, condition: {left: 1, op: '==', right: 1}}"
NIGHTLY = """
run_as: etl
parameters:
  day: {type: timestamp, formula: "current_timestamp()"}
alerts: [{on: [success, failure], to: [mail, hook]}]
schedules:
  - {name: daily, every: day, at: "%s", parameters: {day: {formula: "minusDays(current_timestamp(), 1)"}}}
tasks:
  - {name: first, notebook: {git: code, path: etl.ipynb}}
"""


class Dev:
    def __init__(self, sandbox, env):
        self.sandbox, self.env, self.port = sandbox, env, free_port()
        self.log = sandbox.root / "dev.log"

    def start(self):
        with self.log.open("w") as log:
            options = {"stdout": log, "stderr": subprocess.STDOUT, "env": self.env}
            self.process = self.sandbox.start("nbp", "dev", "--port", self.port, **options)
        self.ui = WebUi(
            f"http://127.0.0.1:{self.port}", self.process, owners_token(self.sandbox.project)
        )
        self.wait_for(lambda: "Serving http" in self.log.read_text(), "the web UI")

    def wait_for(self, condition, what):
        def checked():
            assert self.process.poll() is None, self.log.read_text()
            return condition()

        return wait_for(checked, what, timeout=400)

    def stop(self, number):
        """Gives the processes that it left."""
        family = psutil.Process(self.process.pid).children(recursive=True)
        self.process.send_signal(number)
        assert self.process.wait() == 0, self.log.read_text()
        return [one for one in family if is_alive(one.pid)]


def write_project(sandbox, git, mail, hook):
    sandbox.write(
        "platform.yaml",
        f"""
        git: {{code: {{url: "{git.url}"}}}}
        accounts: {{etl: {{git: {{code: {{env: CODE_TOKEN}}}}}}}}
        destinations: {{mail: {{url: "{mail.url}"}}, hook: {{url: "{hook.url}"}}}}
        """,
    )
    sandbox.workflow("nightly", NIGHTLY % f"{LAST_DUE:%H:%M}")
    for name, keys in {
        "load": "",
        "follower": "triggers: {after: load, poll: 2s}",
        "windowed": "window: {every: day, start: 2020-01-01}\n"
        f"schedules: {{cron: '44 {LAST_DUE.minute} {LAST_DUE.hour} * * ?'}}",
        "off": f"schedules: {{every: day, at: '{LAST_DUE:%H:%M}'}}",
    }.items():
        sandbox.workflow(name, f"tasks: [{NOTHING}]\n{keys}")
    sandbox.workflow("pinned", f"parameters: {{word: then}}\ntasks: [{NOTHING}]")
    Platform(sandbox.root).workflows.publish("pinned")
    sandbox.workflow(
        "pinned",
        f"parameters: {{word: now}}\ntasks: [{NOTHING.replace('check', 'renamed')}]\n"
        f"schedules: {{every: day, at: '{LAST_DUE:%H:%M}', version: 1}}",
    )


@pytest.fixture(scope="module")
def story(module_sandbox, tmp_path_factory):
    sandbox, project = module_sandbox, module_sandbox.project
    with (
        GitServer(tmp_path_factory.mktemp("served") / "code") as git,
        MailServer() as mail,
        WebhookServer() as hook,
        open_instance(project) as instance,
    ):
        git.commit({"etl.ipynb": notebook_text("dbutils.notebook.exit('old code')")})
        write_project(sandbox, git, mail, hook)
        # As if they had been added then, and the daemon had been down ever since.
        for name in ("nightly", "windowed", "off", "pinned"):
            schedule = load_workflow(project, name).schedules[0]
            Status(project, instance).begin(name, schedule, NOW - timedelta(days=2))
        sandbox.nbp("schedule", "pause", "off")
        dev = Dev(sandbox, {"CODE_TOKEN": git.token})

        def runs(job):
            return instance.get_runs(dg.RunsFilter(job_name=job), ascending=True)

        def finished(job, count):
            def ended():
                return sum(run.is_finished for run in runs(job)) >= count

            dev.wait_for(ended, f"{count} runs of {job}")
            return [run_result(instance, run.run_id) for run in runs(job)]

        try:
            dev.start()
            yield SimpleNamespace(**locals())
        finally:
            if dev.process.poll() is None:
                dev.stop(signal.SIGTERM)


def test_after_an_outage_the_latest_occurrence_runs_as_of_its_due_time(story):
    [run] = story.finished("nightly", 1)
    assert run.state == "SUCCESS", run
    assert run.tasks["first"].exit_value == "old code"
    assert run.parameters == {"day": (LAST_DUE - timedelta(days=1)).isoformat()}


def test_an_alert_arrives_by_mail_and_by_webhook_with_a_link_to_this_port(story):
    story.dev.wait_for(lambda: story.mail.messages and story.hook.titles, "the alerts")
    assert story.hook.titles == ["nightly succeeded"]
    assert f"127.0.0.1:{story.dev.port}/runs/" in str(story.hook.received)


def test_every_missed_window_is_caught_up_one_run_at_a_time(story):
    first, second = story.finished("windowed", 2)
    assert [run.tags["dagster/partition"] for run in story.runs("windowed")] == [
        f"{LAST_DUE - timedelta(days=back):%Y-%m-%d}" for back in (2, 1)
    ]
    assert (first.state, second.state) == ("SUCCESS", "SUCCESS")
    assert first.ended <= second.started


def test_a_schedule_runs_the_workflow_file_of_its_version(story):
    [run] = story.finished("pinned", 1)
    assert (run.state, list(run.tasks), run.parameters) == ("SUCCESS", ["check"], {"word": "then"})


def test_a_scratch_run_from_the_web_ui_touches_no_asset(story):
    # That it fires no trigger shows in the counts of the follower's runs, further down.
    config = json.dumps({"resources": {"load_settings": {"config": {"scratch": True}}}})
    with_config = f"runConfigData: {json.dumps(config)}, selector:"
    story.dev.ui.ask(launch_mutation("load").replace("selector:", with_config))

    [run] = story.finished("load", 1)

    assert run.state == "SUCCESS" and run.scratch
    kinds = {entry.dagster_event_type for entry in story.instance.all_logs(run.run_id)}
    assert not [kind for kind in kinds if kind and "ASSET" in kind.value]


def test_the_web_ui_and_the_command_line_share_one_switch(story):
    place = f'repositoryLocationName: "{LOCATION_NAME}", repositoryName: "__repository__"'
    selector = f'scheduleSelector: {{{place}, scheduleName: "off__default"}}'
    query = f"{{scheduleOrError({selector}) {{... on Schedule {{scheduleState {{status}}}}}}}}"
    assert story.dev.ui.ask(query)["scheduleOrError"]["scheduleState"]["status"] == "STOPPED"

    story.dev.ui.ask(f"mutation {{startSchedule({selector}) {{__typename}}}}")

    assert [row["paused"] for row in story.sandbox.json("schedule", "list", "off")] == [False]


def test_a_trigger_follows_a_run_even_after_the_daemon_was_killed(story):
    next(iter(children(story.dev.process.pid, "dagster._daemon"))).kill()
    story.sandbox.nbp("run", "load")
    assert [run.state for run in story.finished("follower", 1)] == ["SUCCESS"]


def test_a_new_schedule_fires_with_the_new_commit_and_the_new_task(story):
    commit = story.git.commit({"etl.ipynb": notebook_text("dbutils.notebook.exit('new code')")})
    with (story.sandbox.root / "workflows/nightly.yaml").open("a") as file:
        file.write(f"  - {NOTHING}\n")
    due = (datetime.now(UTC) + timedelta(seconds=90)).replace(second=0, microsecond=0)
    story.sandbox.nbp("schedule", "add", "nightly", "--name", "soon", "--once", due.isoformat())

    _, run = story.finished("nightly", 2)

    assert {name: task.state for name, task in run.tasks.items()} == dict.fromkeys(
        ("first", "check"), "SUCCESS"
    )
    assert run.tasks["first"].exit_value == "new code"
    assert story.runs("nightly")[1].tags["nbp/commit.code"] == commit
    assert run.parameters == {"day": due.isoformat()}
    assert run.created >= due


def test_a_second_dev_server_is_refused(story):
    assert "Another `nbp dev`" in story.sandbox.nbp("dev", "-p", free_port(), code=2).stderr


def test_each_event_starts_one_run_across_a_restart(story):
    assert story.dev.stop(signal.SIGINT) == []
    missed = story.sandbox.json("run", "load")["run_id"]
    story.sandbox.notebook(
        "slow.ipynb",
        "open('began', 'w').close()",
        "import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)",
    )
    story.sandbox.workflow(
        "files",
        """
        tasks: [{name: slow, notebook: slow.ipynb}]
        triggers: {file_arrival: {path: landing, settle: 1s}, poll: 1s}
        """,
    )
    story.dev.start()
    story.sandbox.write("landing/orders.csv", "1")

    story.finished("follower", 2)
    story.dev.wait_for((story.sandbox.root / "began").exists, "the file's run")

    assert story.runs("follower")[1].tags["dagster/run_key"] == missed
    counts = {
        job: len(story.runs(job)) for job in ("follower", "nightly", "windowed", "files", "off")
    }
    assert counts == {"follower": 2, "nightly": 2, "windowed": 2, "files": 1, "off": 0}


def test_a_run_goes_on_when_the_server_stops(story):
    assert story.dev.stop(signal.SIGTERM) == []
    assert "files goes on. To stop it: nbp cancel" in story.dev.log.read_text()
    (story.sandbox.root / "go").touch()
    wait_for(lambda: not processes_of(story.sandbox), "the run to end")
    [run] = (run_result(story.instance, run.run_id) for run in story.runs("files"))
    assert (run.state, run.tasks["slow"].attempts) == ("SUCCESS", 1)
    assert "Traceback" not in story.dev.log.read_text()
    assert story.hook.titles == ["nightly succeeded"] * 2
    assert len(story.mail.messages) == 2


def test_history_lists_what_each_schedule_started(story):
    history = story.sandbox.json("schedule", "history", "nightly")
    assert [(row["name"], row["state"]) for row in history] == [
        ("soon", "SUCCESS"),
        ("daily", "SUCCESS"),
    ]
    assert history[1]["due"] == LAST_DUE.isoformat()
