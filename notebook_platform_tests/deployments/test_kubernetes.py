import json
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import replace
from urllib.error import HTTPError

import nbformat
import pytest

from notebook_platform.orchestration.state.instance import LOCATION_NAME
from notebook_platform_tests.deployments.cluster import apply, deployed, kubectl, manifests, slowly
from notebook_platform_tests.projects import free_port, states

pytestmark = pytest.mark.kubernetes

PLATFORM = """
compute:
  cluster: {kind: kubernetes, cu: 64, gpu: 4}
  light: {kind: kubernetes, cu: 4, cores_per_cu: 0.9, memory_per_cu: 1GB}
  thin: {kind: kubernetes, cu: 4, gpu: 2, cores_per_cu: 0.45, memory_per_cu: 1GB}
  cramped: {kind: kubernetes, cu: 1, memory_per_cu: 64MB, cores_per_cu: 0.5}
  huge: {kind: kubernetes, cu: 16, cores_per_cu: 100}
  nowhere: {kind: kubernetes, cu: 1, start_timeout: 5s, pod: {nodeSelector: {pool: absent}}}
connections: {shop: "sqlite:///shop.db"}
accounts:
  reporting: {service_account: reporting}
"""
OIDC_SECRET = "known-to-the-server-alone"
LIMITS = """
import os
from pathlib import Path
files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
limit = next(int(Path(file).read_text()) for file in files if Path(file).exists())
dbutils.jobs.taskValues.set("memory", limit)
dbutils.jobs.taskValues.set("threads", os.environ["OMP_NUM_THREADS"])
dbutils.jobs.taskValues.set("devices", os.environ.get("NVIDIA_VISIBLE_DEVICES"))
shared = os.statvfs("/dev/shm")
assert shared.f_blocks * shared.f_frsize >= limit
"""


def write_project(sandbox):
    # No provider listens there, which must stop neither the server nor a run.
    oidc = f"issuer: 'http://127.0.0.1:{free_port()}', client_id: nbp, client_secret: {{env: OIDC_SECRET}}"
    sandbox.write("platform.yaml", PLATFORM + f"access: {{oidc: {{{oidc}}}}}")
    sandbox.notebook(
        "extract.ipynb",
        LIMITS,
        "Path(location_orders, 'orders.csv').write_text('total\\n3\\n4\\n')",
        "dbutils.jobs.taskValues.set('rows', 2)",
    )
    sandbox.notebook("check.ipynb", "assert dbutils.widgets.get('mended') == 'yes', 'not mended'")
    sandbox.notebook(
        "page.ipynb",
        LIMITS,
        "dbutils.notebook.exit(dbutils.widgets.get('rows') + ' ' + "
        "Path(input_orders, 'orders.csv').read_text().split()[-1])",
    )
    sandbox.workflow(
        "sales",
        """
        run_as: reporting
        parameters: {mended: "no"}
        compute: {resource: light, size: small}
        tasks:
          - {name: extract, notebook: extract.ipynb, outputs: [Orders],
             compute: {resource: cluster, size: small, gpu: 0.5}}
          - {name: check, notebook: check.ipynb, depends_on: extract}
          - name: page
            notebook: page.ipynb
            depends_on: [extract, check]
            run_if: ONE_FAILED
            inputs: [Orders]
            parameters: {rows: "{{tasks.extract.values.rows}}"}
          - {name: publish, workflow: publish, depends_on: check}
        """,
    )
    sandbox.write("publish.py", "print('published')")
    sandbox.workflow("publish", "tasks: [{name: upload, script: publish.py}]")
    sandbox.notebook("greedy.ipynb", "hoard = [b'x' * 2**28 for _ in range(8)]")
    sandbox.workflow(
        "troubles",
        """
        tasks:
          - {name: refused, notebook: check.ipynb, compute: huge}
          - {name: unplaced, notebook: check.ipynb, compute: nowhere}
          - {name: cramped, notebook: check.ipynb, compute: cramped}
          - {name: greedy, notebook: greedy.ipynb, compute: {resource: light, size: small}}
        """,
    )
    sandbox.notebook(
        "sleep.ipynb",
        "import os, time; print(os.path.exists('/var/run/secrets/kubernetes.io'))",
        "open('/project/asleep-' + os.environ['NBP_POD_NAME'], 'w').close(); time.sleep(900)",
    )
    sandbox.workflow("sleepy", "tasks: [{name: nap, notebook: sleep.ipynb}]")
    sandbox.notebook(
        "spread.ipynb",
        """
        import os, time
        def where(_):
            from pyspark import TaskContext
            return os.environ["NBP_POD_NAME"], TaskContext.get().resources()["gpu"].addresses
        places = spark.sparkContext.parallelize(range(4), 4).map(where).collect()
        dbutils.jobs.taskValues.set("places", dict(places))
        """,
        """
        while not os.path.exists("/project/seen"):
            time.sleep(0.2)
        """,
    )
    sandbox.workflow(
        "spread",
        """
        tasks:
          - name: spread
            notebook: spread.ipynb
            compute: {resource: thin, size: medium, executors: 2, executor_gpu: 0.5}
        """,
    )
    sandbox.write("landing/a.csv", "total\n3\n")
    with closing(sqlite3.connect(sandbox.root / "shop.db")) as shop:
        shop.execute("CREATE TABLE t AS SELECT 1 AS id")
    (sandbox.root / "wheels").mkdir()
    with zipfile.ZipFile(sandbox.root / "wheels/tool-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tool.py", "import os\ndef main(): assert 'NBP_POD_NAME' in os.environ")
        wheel.writestr("tool-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tool\nVersion: 1")
        wheel.writestr("tool-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tool-1.dist-info/RECORD", "")
    sandbox.write(
        "job.py",
        "import ray\ndbutils.jobs.taskValues.set('two', ray.get(ray.remote(lambda: 2).remote()))",
    )
    sandbox.workflow(
        "types",
        """
        compute: {resource: light, size: small}
        tasks:
          - {name: table, ingest: {connection: shop, table: t, cursor: id}, outputs: [Ids]}
          - {name: files, ingest: {files: landing}, outputs: [Totals], depends_on: table}
          - {name: wheel, wheel: {package: wheels/tool-1-py3-none-any.whl, entry_point: main}}
          - {name: ray, ray: job.py, depends_on: [files, wheel], compute: {resource: cluster, size: small}}
        """,
    )


@pytest.fixture(scope="module")
def fake_gpus():
    node = json.loads(kubectl("get", "nodes", "-o", "json"))["items"][0]
    if "nvidia.com/gpu" in node["status"]["capacity"]:
        yield
        return

    def patch(count):
        change = json.dumps({"status": {"capacity": {"nvidia.com/gpu": count}}})
        kubectl("patch", "node", node["metadata"]["name"], "--subresource=status", "-p", change)

    patch("2")
    yield
    patch(None)


@pytest.fixture(scope="module")
def cluster(module_sandbox, fake_gpus):
    write_project(module_sandbox)
    with deployed(module_sandbox.root, OIDC_SECRET=OIDC_SECRET) as deployment:
        deployment.kubectl("create", "serviceaccount", "reporting")
        yield deployment


def pods_by_task(cluster, run_id):
    pods = cluster.get("pods", f"dagster/run-id={run_id}")
    return {pod["metadata"]["labels"].get("nbp/task"): pod["spec"] for pod in pods}


def sizes(pod):
    resources = pod["containers"][0]["resources"]
    assert resources["requests"] == resources["limits"]
    return resources["limits"]


def test_the_api_server_accepts_the_manifests_under_the_restricted_policy():
    with manifests() as (_, objects):
        said = apply(
            objects.values(), "--dry-run=server", "--validate=strict", "--warnings-as-errors"
        )
    assert said.count("server dry run") == len(objects)


@pytest.fixture(scope="module")
def sales(cluster):
    return cluster.result(cluster.launch("sales", {"tasks": {"page": {"size": "medium"}}}))


def test_conditions_values_and_outputs_work_across_pods(cluster, sales):
    assert sales["state"] == "FAILED"
    assert states(sales) == {
        "extract": "SUCCESS",
        "check": "FAILED",
        "page": "SUCCESS",
        "publish": "UPSTREAM_FAILED",
    }
    assert "not mended" in sales["tasks"]["check"]["message"]
    assert sales["tasks"]["page"]["exit_value"] == "2 4"
    published = sales["tasks"]["extract"]["outputs"]["Orders"]
    assert cluster.inside("cat", f"{published}/orders.csv") == "total\n3\n4\n"


def test_each_pod_has_the_size_that_was_asked_for(cluster, sales):
    pods = pods_by_task(cluster, sales["run_id"])
    assert set(pods) == {None, "extract", "check", "page"}
    assert sizes(pods["extract"]) == {"cpu": "1", "memory": "4Gi", "nvidia.com/gpu": "1"}
    assert sizes(pods["check"]) == {"cpu": "900m", "memory": "1Gi"}
    assert sizes(pods["page"]) == {"cpu": "1800m", "memory": "2Gi"}
    with_gpu, without = (sales["tasks"][name]["values"] for name in ("extract", "page"))
    assert with_gpu.pop("devices") != "void" and without["devices"] == "void"
    assert with_gpu == {"memory": 4 << 30, "threads": "1", "rows": 2}
    assert without["memory"] == 2 << 30


def test_run_as_is_the_service_account_of_the_tasks(cluster, sales):
    pods = pods_by_task(cluster, sales["run_id"])
    assert {task: pod["serviceAccountName"] for task, pod in pods.items()} == {
        None: "nbp",
        **dict.fromkeys(["extract", "check", "page"], "reporting"),
    }


def test_the_web_ui_shows_a_notebook_that_a_pod_executed(cluster, sales):
    path = sales["tasks"]["check"]["notebook"]
    assert "not mended" in cluster.fetch(f"/notebook?path={path}&repoLocName={LOCATION_NAME}")


def test_a_repair_starts_pods_only_for_what_is_left(cluster, sales):
    repair = cluster.json("repair", sales["run_id"], "-p", "mended=yes")
    assert (repair["state"], states(repair)["page"]) == ("SUCCESS", "EXCLUDED")
    pods = pods_by_task(cluster, repair["run_id"])
    assert set(pods) == {"check"}
    assert "NBP_TOKEN" not in str(pods), "this worker is in the server's pod, and has the token"
    assert cluster.get("pods", "nbp/task=upload"), "a child workflow's task has a pod too"


def test_ingestion_a_wheel_and_ray_run_in_pods(cluster):
    run = cluster.result(run_id := cluster.launch("types"))
    assert run["state"] == "SUCCESS", run["tasks"]
    assert {name: task["values"] for name, task in run["tasks"].items()} == {
        "table": {"rows": 1},
        "files": {"rows": 1, "files": 1},
        "wheel": {},
        "ray": {"two": 2},
    }
    assert pods_by_task(cluster, run_id).keys() >= run["tasks"].keys()


def test_refused_unschedulable_and_killed_pods_are_reported_as_that(cluster):
    run = cluster.result(cluster.launch("troubles"))
    assert {name: task["error_code"] for name, task in run["tasks"].items()} == {
        "refused": "QuotaExceeded",
        "unplaced": "Unschedulable",
        "cramped": "OutOfMemory",
        "greedy": "OutOfMemory",
    }
    assert "exceeded quota" in run["tasks"]["refused"]["message"]
    assert "node affinity/selector" in run["tasks"]["unplaced"]["message"]
    assert any(
        "cannot be scheduled" in text and "Waiting" in text
        for text in cluster.messages(run["run_id"])
    )
    assert all(resource["cu"]["used"] == 0 for resource in cluster.json("compute"))


def test_the_server_is_closed_without_its_token(cluster):
    stranger = replace(cluster, token="wrong")
    for ask in (stranger.jobs, lambda: stranger.api("workflows/sleepy/runs", parameters={})):
        with pytest.raises(HTTPError, match="401") as refusal:
            ask()
        refusal.value.close()


def once_asleep(cluster, run_id):
    slowly(lambda: f"asleep-nbp-nap-{run_id[:8]}" in cluster.inside("ls", "/project"), "the nap")
    return run_id


def wait_until_no_task_pod_is_left(cluster, run_id):
    slowly(lambda: not cluster.get("pods", f"dagster/run-id={run_id},nbp/job"), "the pods to go")


@pytest.fixture(scope="module")
def napping(cluster):
    """A run that the next three tests share. The last one ends it."""
    return once_asleep(cluster, cluster.api("workflows/sleepy/runs", parameters={})["run_id"])


def test_a_run_from_the_api_gets_pods_without_the_servers_secrets(cluster, napping):
    pods = cluster.get("pods", f"dagster/run-id={napping}")
    assert len(pods) == 2, "the run's and the task's"
    private = ("NBP_TOKEN", cluster.token, OIDC_SECRET)
    assert all(text in cluster.inside("env") for text in private)
    for pod in pods:
        variables = cluster.kubectl("exec", pod["metadata"]["name"], "--", "env")
        assert "NBP_PROJECT=" in variables
        assert not [text for text in private if text in variables + json.dumps(pod)]
    assert not cluster.inside(
        "grep", "-rlF", *(f"-e{text}" for text in private[1:]), "/project", codes=(1,)
    )


def test_a_run_outlives_the_server(cluster, napping):
    def running():
        pods = cluster.get("pods", f"dagster/run-id={napping}")
        return {pod["metadata"]["uid"] for pod in pods if pod["status"]["phase"] == "Running"}

    before = running()
    cluster.kubectl("scale", "deploy/nbp-server", "--replicas=0")
    slowly(lambda: not cluster.get("pods", "app=nbp-server"), "the server to stop")
    cluster.kubectl("scale", "deploy/nbp-server", "--replicas=1")
    cluster.connect()
    assert cluster.api(f"runs/{napping}")["state"] == "RUNNING"
    assert len(before) == 2 and running() == before


def test_cancelling_ends_the_pod_and_keeps_the_notebook(cluster, napping):
    run_id = napping
    cluster.inside("nbp", "cancel", run_id)
    run = cluster.result(run_id)
    assert (run["state"], states(run)) == ("CANCELED", {"nap": "CANCELED"})
    wait_until_no_task_pod_is_left(cluster, run_id)
    notebook = nbformat.reads(cluster.inside("cat", run["tasks"]["nap"]["notebook"]), 4)
    printed = [out.get("text") for cell in notebook["cells"] for out in cell.get("outputs", [])]
    assert "False\n" in printed, "a plain task's pod has no token"


def test_a_killed_run_worker_leaves_no_pod_and_no_share(cluster):
    run_id = once_asleep(cluster, cluster.launch("sleepy", {"resource": "light", "size": "medium"}))
    assert [resource["cu"]["used"] for resource in cluster.json("compute")] == [0, 2, 0, 0, 0, 0]
    (worker,) = cluster.get("pods", f"dagster/run-id={run_id},!nbp/job")

    def used():
        return sum(resource["cu"]["used"] for resource in cluster.json("compute"))

    # While nobody may delete the task's pod, it outlives its run.
    roles = cluster.get("roles")
    kept = json.dumps({"apiVersion": "v1", "kind": "List", "items": roles})
    cluster.kubectl("replace", "-f", "-", stdin=kept.replace("deletecollection", "get").encode())
    try:
        cluster.kubectl("delete", "pod", worker["metadata"]["name"], "--now")
        assert cluster.result(run_id)["state"] == "FAILED"
        assert used() == 2
    finally:
        for role in roles:
            rules = json.dumps({"rules": role["rules"]})
            cluster.kubectl("patch", "role", role["metadata"]["name"], "-p", rules)
    slowly(lambda: used() == 0, "the share")
    wait_until_no_task_pod_is_left(cluster, run_id)
    assert all(resource["cu"]["used"] == 0 for resource in cluster.json("compute"))


def test_a_distributed_task_gets_executor_pods_of_its_size(cluster):
    run_id = cluster.launch("spread")

    def executors():
        assert not any("failed" in text for text in cluster.messages(run_id)[-3:])
        pods = cluster.get("pods", f"dagster/run-id={run_id},spark-role=executor")
        return pods if len(pods) == 2 else None

    pods = slowly(executors, "two executors")
    cluster.inside("touch", "/project/seen")
    task = cluster.result(run_id)["tasks"]["spread"]
    assert task["state"] == "SUCCESS", task["message"]
    for pod in pods:
        assert sizes(pod["spec"]) == {"cpu": "450m", "memory": "1Gi", "nvidia.com/gpu": "1"}
    assert task["values"]["places"] == {pod["metadata"]["name"]: ["0"] for pod in pods}
    assert not cluster.get("pods", "spark-role")
