import json
import subprocess

import dagster as dg
import pytest

from notebook_platform.base.errors import NbpError
from notebook_platform.orchestration.compute_resource import ComputeAllocator
from notebook_platform.registry.loader import load_workflow
from notebook_platform_tests.projects import states, wait_for

PLATFORM = """
compute:
  shared: {cu: 4, gpu: 2, memory_per_cu: 512MB}
  cluster: {kind: kubernetes, cu: 8}
"""
PROBE = """
import os, time
from pathlib import Path
import numpy, threadpoolctl
(blas,) = threadpoolctl.threadpool_info()
dbutils.jobs.taskValues.set("blas", blas["num_threads"])
dbutils.jobs.taskValues.set("threads", os.environ.get("OMP_NUM_THREADS"))
dbutils.jobs.taskValues.set("gpus", os.environ.get("CUDA_VISIBLE_DEVICES"))
"""
MEET = """
import time
from pathlib import Path
group, name, count = dbutils.widgets.get("meet").split()
Path(f"{group}-{name}").touch()
while len(list(Path().glob(f"{group}-*"))) < int(count):
    time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def project(module_sandbox):
    module_sandbox.write("platform.yaml", PLATFORM)
    module_sandbox.notebook("probe.ipynb", PROBE)
    module_sandbox.notebook("meet.ipynb", MEET)
    module_sandbox.notebook("both.ipynb", PROBE, MEET)
    return module_sandbox


@pytest.fixture(scope="module")
def sized(project):
    project.notebook("greedy.ipynb", "import time; hoard = b'x' * 2**30; time.sleep(300)")
    project.workflow("inner", "tasks: [{name: whole, notebook: probe.ipynb, compute: shared}]")
    project.workflow(
        "sized",
        """
        compute: {resource: shared, size: small}
        tasks:
          - {name: half, notebook: both.ipynb, parameters: {meet: gpu a 3},
             compute: {size: small, gpu: 0.5}}
          - {name: quarter, notebook: both.ipynb, parameters: {meet: gpu b 3},
             compute: {size: small, gpu: 0.25}}
          - {name: whole, notebook: both.ipynb, parameters: {meet: gpu c 3},
             compute: {size: small, gpu: 1}}
          - {name: plain, notebook: probe.ipynb, depends_on: whole}
          - {name: changed, notebook: probe.ipynb, depends_on: whole}
          - {name: greedy, notebook: greedy.ipynb, depends_on: whole}
          - {name: child, workflow: inner, depends_on: whole}
          - name: loop
            notebook: both.ipynb
            depends_on: whole
            for_each: {inputs: [a, b], concurrency: 4}
            parameters: {meet: "loop {{input}} 2"}
            compute: {size: small, gpu: 1}
        """,
    )
    return project.json("run", "sized", "--compute", "changed.size=medium", code=1)["tasks"]


def test_threads_follow_the_size_and_other_gpus_are_hidden(sized):
    assert sized["plain"]["values"] == {"blas": 1, "threads": "1", "gpus": ""}


def test_a_launch_changes_the_size_of_the_process(sized):
    assert sized["changed"]["values"]["threads"] == "2"


def test_fractions_share_a_gpu_and_a_whole_one_is_exclusive(sized):
    gpus = [sized[task]["values"]["gpus"] for task in ("half", "quarter", "whole")]
    assert gpus == ["0", "0", "1"]


def test_each_iteration_of_a_loop_has_its_own_gpu(sized):
    assert sorted(sized["loop"]["values"]["gpus"]) == ["0", "1"]


def test_a_task_past_its_memory_ends_with_out_of_memory(sized):
    assert sized["greedy"]["error_code"] == "OutOfMemory"


def test_a_child_workflow_can_take_the_whole_quota(sized):
    assert sized["child"]["state"] == "SUCCESS"


def test_a_launch_that_can_never_fit_runs_nothing(project):
    project.workflow(
        "big",
        """
        tasks:
          - {name: first, notebook: probe.ipynb}
          - {name: big, notebook: probe.ipynb, depends_on: first,
             compute: {resource: shared, size: xlarge}}
        """,
    )
    said = 'needs 8 CU, but the maximum of compute "shared" is 4 CU'
    reported = project.nbp("validate", code=2)
    assert said in reported.stdout + reported.stderr
    tasks = project.json("run", "big", code=1)["tasks"]
    assert {(task["error_code"], task["attempts"]) for task in tasks.values()} == {
        ("QuotaExceeded", 0)
    }
    assert said in tasks["big"]["message"]
    alone = project.json("run", "big", "--task", "first")["tasks"]["first"]
    assert alone["values"]["gpus"] == "", "a task without compute: sees no GPU either"


@pytest.mark.parametrize(
    ("platform", "env", "is_refused"),
    [
        (PLATFORM, "CUDA_VISIBLE_DEVICES: '0'", True),
        (PLATFORM, "CUDA_DEVICE_ORDER: FASTEST_FIRST", True),
        (PLATFORM, "CUDA_VISIBLE_DEVICES: ''", False),
        ("compute: {shared: {cu: 4}}", "CUDA_VISIBLE_DEVICES: '0'", False),
    ],
)
def test_env_cannot_choose_gpus_that_are_under_a_quota(sandbox, platform, env, is_refused):
    sandbox.write("platform.yaml", platform)
    sandbox.workflow("w", f"tasks: [{{name: t, script: t.py, env: {{{env}}}}}]")
    if is_refused:
        with pytest.raises(NbpError, match="around the quota"):
            load_workflow(sandbox.project, "w")
    else:
        assert load_workflow(sandbox.project, "w").tasks[0].env


def test_kubernetes_without_its_run_launcher_names_the_remedy(project):
    project.workflow("remote", "tasks: [{name: t, notebook: probe.ipynb, compute: cluster}]")
    assert "no K8sRunLauncher" in project.json("run", "remote", code=1)["tasks"]["t"]["message"]


def test_the_json_form_goes_out_is_edited_and_comes_back_through_run_config(project):
    project.workflow("form", "tasks: [{name: t, notebook: probe.ipynb, compute: shared}]")
    form = json.dumps(project.json("compute", "show", "form", "t")).replace("large", "medium")
    compute = {"tasks": {"t": json.loads(form)}}
    config = {"resources": {"form_settings": {"config": {"compute": compute}}}}
    project.write("config.yaml", json.dumps(config))
    home = {"DAGSTER_HOME": str(project.write("home/dagster.yaml", "").parent)}
    target = ("-m", "notebook_platform.definitions", "-j", "form", "-c", "config.yaml")
    project.call("dagster", "job", "execute", *target, env=home)
    (run,) = project.json("runs", "form", env=home)
    task = project.json("runs", "show", run["run_id"], env=home)["tasks"]["t"]
    assert task["values"]["threads"] == "2"


def test_a_run_waits_for_another_runs_share_and_gets_it_when_that_is_killed(project):
    project.workflow(
        "holder",
        "tasks: [{name: t, notebook: meet.ipynb, compute: shared, parameters: {meet: hold a 2}}]",
    )
    project.workflow("waiter", "tasks: [{name: t, notebook: probe.ipynb, compute: shared}]")
    with project.start("nbp", "run", "holder") as holder:
        try:
            wait_for((project.root / "hold-a").exists, "the holder's task")
            waiter = project.start("nbp", "run", "waiter", "--json")
            ledger = project.root / ".nbp" / "compute" / "ledger.json"
            wait_for(lambda: "waiter" in ledger.read_text(), "the waiter")
            shared, _ = project.json("compute")
            table = project.nbp("compute").stdout
        finally:
            holder.kill()
        out, progress = waiter.communicate()
    assert shared["cu"] == {"quota": 4, "used": 4, "free": 0}
    assert [task["workflow"] for task in shared["running"] + shared["waiting"]] == [
        "holder",
        "waiter",
    ]
    assert table.splitlines()[1].split() == ["shared", "local", "4", "4", "0", "2", "0", "2"]
    assert "0 of 4 CU free" in progress
    assert states(json.loads(out)) == {"t": "SUCCESS"}


TEAM = """
import os, time
from pathlib import Path
import dagster as dg
from notebook_platform.orchestration.compute_resource import ComputeAllocator

@dg.asset
def train(context: dg.AssetExecutionContext, compute: ComputeAllocator):
    with compute.allocate(context) as grant:
        seen = [grant.cores, grant.memory >> 20, os.environ["CUDA_VISIBLE_DEVICES"]]
        Path("team-asset").write_text(str(seen))
        while not Path("team-done").exists():
            time.sleep(0.05)
    assert "CUDA_VISIBLE_DEVICES" not in os.environ

compute = ComputeAllocator(resource="shared", size="large", gpu=2)
dg.materialize([train], resources={"compute": compute})
"""


def test_a_teams_asset_and_a_task_share_one_quota(project):
    project.workflow("after", "tasks: [{name: t, notebook: probe.ipynb, compute: shared}]")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": None}
    with project.start("python", project.write("team.py", TEAM), **quiet) as team:
        try:
            wait_for((project.root / "team-asset").exists, "the team's asset")
            task = project.start("nbp", "run", "after", "--json")
            wait_for(lambda: project.json("compute")[0]["waiting"], "the task to wait")
            shared, _ = project.json("compute")
        finally:
            (project.root / "team-done").touch()
        out, progress = task.communicate()
    assert team.returncode == 0
    assert (project.root / "team-asset").read_text() == "[4, 2048, '0,1']"
    assert [one["task"] for one in shared["running"] + shared["waiting"]] == ["train", "t"]
    assert "0 of 4 CU free" in progress
    assert states(json.loads(out)) == {"t": "SUCCESS"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"resource": "shared", "size": "xlarge"}, 'the maximum of compute "shared" is 4 CU'),
        ({"resource": "cluster"}, 'not on the kubernetes resource "cluster"'),
        ({"resource": "shared", "size": "huge"}, 'size is "huge"'),
    ],
)
def test_a_teams_asset_is_refused_what_it_could_never_get(project, settings, message):
    @dg.asset
    def train(context: dg.AssetExecutionContext, compute: ComputeAllocator):
        with compute.allocate(context):
            pytest.fail("It was allocated.")

    compute = ComputeAllocator(project=str(project.root), **settings)
    with pytest.raises(NbpError, match=message):
        dg.materialize([train], resources={"compute": compute})
