"""With no cluster, a Ray task has a Ray of its own."""

import pytest

from notebook_platform_tests.projects import children, free_port, is_alive, kill, wait_for
from notebook_platform_tests.servers.ray_server import require_ray

pytestmark = pytest.mark.service
JOB = """
import json, os, pathlib, subprocess, sys, time
import psutil, ray
import helper, shared

@ray.remote(num_gpus=float(sys.argv[1]))
def work(number):
    return helper.double(number) + shared.OFFSET, os.environ.get("CUDA_VISIBLE_DEVICES")

ray.init(address="auto", num_cpus=64)
# Both tasks' Rays are up at this point.
pathlib.Path(f"up-{sys.argv[1]}").touch()
while len(list(pathlib.Path().glob("up-*"))) < 2:
    time.sleep(0.1)
results = ray.get([work.remote(number) for number in range(int(dbutils.widgets.get("n")))])
family = psutil.Process().children(recursive=True)
own = {os.getpid(), *(one.pid for one in family)}
dbutils.jobs.taskValues.set("seen", {
    "results": results,
    "nodes": [node["NodeID"] for node in ray.nodes()],
    "cpus": ray.cluster_resources()["CPU"],
    "held": [one["bundles"] for one in ray.util.placement_group_table().values()],
    "hosts": sorted({one.laddr.ip for one in psutil.net_connections() if one.status == "LISTEN" and one.pid in own}),
    "dashboard": any("dashboard/dashboard.py" in " ".join(one.cmdline()) for one in family if one.status() != "zombie"),
    "pids": list(own),
})
if "NBP_location" in os.environ:
    pathlib.Path(os.environ["NBP_location"], "a.csv").write_text("id\\n1\\n")
"""


@pytest.fixture(autouse=True)
def _ray():
    require_ray()


def test_two_at_once_are_sized_private_and_apart(sandbox):
    sandbox.write("platform.yaml", "compute: {here: {cu: 4, gpu: 1}}")
    sandbox.write("scripts/job.py", JOB)
    sandbox.write("scripts/helper.py", "def double(number):\n    return 2 * number\n")
    sandbox.write("shared.py", "OFFSET = 1\n")
    sandbox.workflow(
        "w",
        """
        parameters: {n: 2}
        tasks:
          - {name: cpu, ray: scripts/job.py, arguments: ["0"], compute: {size: medium}, outputs: [Ids]}
          - {name: gpu, ray: scripts/job.py, arguments: ["0.25"], compute: {size: small, gpu: 0.25}}
        """,
    )
    run = sandbox.json("run", "w", env={"RAY_ADDRESS": "127.0.0.1:1"})
    cpu, gpu = (run["tasks"][name]["values"]["seen"] for name in ("cpu", "gpu"))
    assert (cpu["results"], cpu["cpus"], cpu["held"]) == ([[1, ""], [3, ""]], 2, [])
    assert (gpu["results"], gpu["cpus"], gpu["held"]) == (
        [[1, "0"], [3, "0"]],
        1,
        [{"0": {"GPU": 0.75}}],
    )
    assert len(cpu["nodes"]) == len(gpu["nodes"]) == 1 and cpu["nodes"] != gpu["nodes"]
    assert {*cpu["hosts"], *gpu["hosts"]} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not cpu["dashboard"]
    assert not any(map(is_alive, cpu["pids"] + gpu["pids"]))
    assert sandbox.json("outputs", "show", "Ids")["rows"] == 1


def test_a_workers_error_and_work_that_cannot_fit_fail_the_task(sandbox):
    sandbox.write(
        "job.py",
        """
        import ray

        @ray.remote
        def divide():
            return 1 / 0

        try:
            ray.get(divide.options(num_cpus=99).remote())
        except ray.exceptions.TaskUnschedulableError:
            ray.get(divide.remote())
        """,
    )
    sandbox.write("away.py", "import ray\nray.init('ray://127.0.0.1:1')")
    sandbox.workflow(
        "w", "tasks: [{name: t, ray: job.py, compute: {size: small}}, {name: away, ray: away.py}]"
    )
    long_folder = sandbox.root.parent / ("t" * max(1, 55 - len(str(sandbox.root.parent))))
    long_folder.mkdir()
    tasks = sandbox.json("run", "w", code=1, env={"TMPDIR": str(long_folder)})["tasks"]
    assert tasks["t"]["message"].startswith("line 10: RayTaskError(ZeroDivisionError)")
    assert "kind: ray" in tasks["away"]["message"]


def test_workers_have_a_versions_modules_and_the_whole_one_of_two_gpus(sandbox):
    sandbox.write("platform.yaml", "compute: {here: {cu: 4, gpu: 2}}")
    module = sandbox.write("scripts/helper.py", "EDITION = 1\n")
    sandbox.write(
        "scripts/job.py",
        """
        import os, ray
        from ray.util.state import list_nodes

        @ray.remote(num_gpus=1)
        def work():
            import helper
            return helper.EDITION, os.environ["CUDA_VISIBLE_DEVICES"]

        ray.init(include_dashboard=True, dashboard_port=int(os.environ["PORT"]))
        dbutils.jobs.taskValues.set("seen", [*ray.get(work.remote()), len(list_nodes())])
        """,
    )
    sandbox.workflow(
        "w", "tasks: [{name: t, ray: scripts/job.py, compute: {size: small, gpu: 1.5}}]"
    )
    sandbox.nbp("publish", "w")
    module.write_text("EDITION = 2\n")
    run = sandbox.json("run", "w", "--version", "1", env={"PORT": str(free_port())})
    assert run["tasks"]["t"]["values"]["seen"] == [1, "0", 1]


def test_ray_ends_with_a_killed_run(sandbox):
    sandbox.write(
        "job.py",
        "import pathlib, time, ray\nray.get(ray.remote(lambda: 1).remote())\npathlib.Path('up').touch()\ntime.sleep(600)",
    )
    sandbox.workflow("w", "tasks: [{name: t, ray: job.py, compute: {size: small}}]")
    with sandbox.start("nbp", "run", "w") as run:
        wait_for((sandbox.root / "up").exists, "Ray")
        family = children(run.pid, recursive=True)
        assert any("raylet" in command for command in family.values())
        kill([*children(run.pid, "nbp run"), run])
    wait_for(lambda: not any(is_alive(one.pid) for one in family), "Ray to end")
