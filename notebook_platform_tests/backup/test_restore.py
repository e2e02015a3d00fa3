"""A project is backed up in the middle of a triggered run, and its copy goes on from there."""

import json
import shutil
from collections import Counter

from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.instance import (
    default_settings,
    instance_folder,
    open_instance,
)
from notebook_platform.service import Platform
from notebook_platform_tests.backup.copies import stamps
from notebook_platform_tests.backup.daemons import daemons, runs_by_job
from notebook_platform_tests.outputs.publishers import catalog_of, query
from notebook_platform_tests.projects import Sandbox, states, wait_for
from notebook_platform_tests.tables.stored import Warehouse
from notebook_platform_tests.web_ui import serving

NOTHING = "tasks: [{name: t, condition: {left: 1, op: '==', right: 1}}]\n"
LOAD = """
max_concurrent_runs: 1
triggers: {file_arrival: {path: landing, settle: 0}}
tasks:
  - {name: take, script: take.py, arguments: ["{{job.trigger.file_arrival.files}}"], outputs: [{name: Taken, mode: append}]}
  - {name: hold, script: hold.py, depends_on: [take], compute: small}
"""
TAKE = """
import json, os, pathlib, sys
rows = [pathlib.Path(file).read_text() for file in json.loads(sys.argv[1])]
pathlib.Path(os.environ["NBP_location"], "rows.csv").write_text("\\n".join(["n", *rows]))
"""
HOLD = """
import os, time
open("holding", "w").close()
while os.path.exists("hold"):
    time.sleep(0.1)
"""
FOLLOWERS = {
    "follower": "after: [load, canceled], run_if: ONE_DONE",
    "reader": "output_update: Taken",
    "counter": "table_update: numbers",
    "canceled": "file_arrival: {path: other, settle: 0}",
    "off": "after: load",
}


def write_project(sandbox):
    sandbox.write("platform.yaml", "compute: {small: {cu: 1}}")
    sandbox.write("take.py", TAKE)
    sandbox.write("hold.py", HOLD)
    sandbox.workflow("load", LOAD)
    for name, trigger in FOLLOWERS.items():
        sandbox.workflow(name, f"{NOTHING}triggers: {{{trigger}, poll: 2s}}")
    sandbox.workflow("nightly", f"{NOTHING}schedules: {{cron: '0 0 29 2 *'}}")
    # That a trigger has made a run is all that counts, and each that starts costs seconds.
    queue = default_settings()["run_queue"]
    queue["tag_concurrency_limits"] += [
        {"key": tags.WORKFLOW, "value": name, "limit": 0} for name in FOLLOWERS
    ]
    launcher = {
        "module": "notebook_platform.orchestration.run_launcher",
        "class": "NotebookRunLauncher",
    }
    (home := instance_folder(sandbox.project)).mkdir(exist_ok=True)
    with (home / "dagster.yaml").open("a") as settings:
        settings.write(f"\nrun_queue: {json.dumps(queue)}\nrun_launcher: {json.dumps(launcher)}")
    for name in ("off", "nightly"):
        Platform(sandbox.root).schedules.pause(name)


def shares(sandbox):
    return sum(one.cu.used for one in Platform(sandbox.root).compute.usage())


def test_a_copy_repairs_goes_on_and_fires_nothing_twice(sandbox, databases, tmp_path, monkeypatch):
    write_project(sandbox)
    hold, file, url = sandbox.write("hold", ""), tmp_path / "project.tar", databases()
    with daemons(sandbox) as daemon:
        daemon.tick()
        Warehouse(sandbox).write("numbers", {"n": [1]})
        sandbox.write("landing/1.txt", "1")
        sandbox.write("other/a", "")
        daemon.tick()
        daemon.launch()
        try:
            wait_for((sandbox.root / "holding").exists, "the load to publish")
            [run] = (one for one in daemon.instance.get_runs() if one.job_name == "canceled")
            daemon.instance.report_run_canceled(run)
            sandbox.write("landing/2.txt", "2")
            fired = Counter(load=2, follower=1, reader=1, counter=1, canceled=1)
            assert daemon.tick() == fired
            assert sandbox.json("backup", file)["runs"] == fired.total()
            options = {"postgres_url": url, "dagster_home": tmp_path / "new"} if url else {}
            restored = Platform.restore(file, tmp_path / "copy", **options)
            assert shares(sandbox) == 1
        finally:
            hold.unlink()
        cut, waiting = (one for one in restored.unfinished_runs if one.workflow == "load")
        assert (cut.state, waiting.state) == ("FAILED", "QUEUED")
        wait_for(lambda: not any(sandbox.root.glob(".nbp/workers/*")), "the original's run")
        assert daemon.instance.get_run_by_id(cut.run_id).is_success
    shutil.rmtree(sandbox.root / "landing")

    with open_instance(sandbox.project) as original:
        before = stamps(sandbox.root), original.get_runs()
        monkeypatch.setenv("DAGSTER_HOME", str(restored.dagster_home))
        copy = Sandbox(restored.folder)
        assert shares(copy) == 0
        (copy.root / "hold").unlink()
        with daemons(copy) as daemon:
            # The failure of the run that was cut short is the one new event.
            assert daemon.tick() == daemon.tick() == fired + Counter(follower=1)
            assert states(copy.json("repair", cut.run_id)) == {"take": "SUCCESS", "hold": "SUCCESS"}
            Warehouse(copy).write("numbers", {"n": [2]})
            expected = Counter(load=3, follower=4, reader=2, counter=2, canceled=1)
            if url:
                daemon.launch()
                wait_for(lambda: not any(copy.root.glob(".nbp/workers/*")), "the queued run")
                daemon.tick()
            else:
                # A whole server costs as much as all the rest, so one database has it.
                with serving(copy):
                    wait_for(lambda: runs_by_job(daemon.instance) >= expected, "the copy's runs")
            assert runs_by_job(daemon.instance) == expected
            assert daemon.instance.get_run_by_id(waiting.run_id).is_success
        paused = {one.workflow for one in Platform(copy.root).schedules.list() if one.paused}
        assert paused == {"off", "nightly"}
        assert query(catalog_of(copy), "SELECT n FROM t ORDER BY n", "Taken") == [(1,), (2,)]
        assert (stamps(sandbox.root), original.get_runs()) == before
