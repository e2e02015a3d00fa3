"""The contract with dagster-k8s, against a stand-in for the API server that refuses the Job."""

import fcntl
import json
import re

import dagster as dg
import pytest

from notebook_platform.compute.ledger import Claim
from notebook_platform.orchestration.state import worker_locks
from notebook_platform.orchestration.state.run_pods import has_pods


@pytest.fixture
def home(sandbox, httpserver):
    httpserver.expect_request(re.compile(".*"), method="GET").respond_with_json({"items": []})
    kubeconfig = sandbox.write(
        "kubeconfig",
        f"""
        current-context: test
        contexts: [{{name: test, context: {{cluster: test}}}}]
        clusters: [{{name: test, cluster: {{server: "http://127.0.0.1:{httpserver.port}"}}}}]
        """,
    )
    instance = sandbox.write(
        "home/dagster.yaml",
        f"""
        run_launcher:
          module: notebook_platform.orchestration.kubernetes_launcher
          class: NotebookK8sRunLauncher
          config:
            load_incluster_config: false
            kubeconfig_file: {kubeconfig}
            job_image: launcher-image
            service_account_name: nbp
            instance_config_map: nbp-instance
            resources: {{limits: {{memory: 1Gi}}}}
        """,
    )
    return str(instance.parent)


def test_monitoring_judges_a_run_that_has_no_job_by_its_workers_lock(sandbox, home, monkeypatch):
    monkeypatch.setenv("NBP_PROJECT", str(sandbox.root))
    with dg.DagsterInstance.from_config(home) as instance:
        run = instance.add_run(dg.DagsterRun(job_name="w"))
        path = worker_locks.lock_file(sandbox.project, run.run_id)
        with sandbox.write(path, "").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            assert instance.run_launcher.check_run_worker_health(run).status.name == "RUNNING"
        assert instance.run_launcher.check_run_worker_health(run).status.name == "NOT_FOUND"


@pytest.mark.parametrize(("status", "health"), [(429, "RUNNING"), (404, "UNKNOWN")])
def test_monitoring_takes_no_passing_error_for_a_missing_job(
    sandbox, httpserver, home, monkeypatch, status, health
):
    monkeypatch.setenv("NBP_PROJECT", str(sandbox.root))
    httpserver.expect_oneshot_request(re.compile(".*/status")).respond_with_json({}, status=status)
    with dg.DagsterInstance.from_config(home) as instance:
        run = instance.add_run(dg.DagsterRun(job_name="w"))
        instance.report_dagster_event(dg.DagsterEvent("PIPELINE_STARTING", "w"), run.run_id)
        assert instance.run_launcher.check_run_worker_health(run).status.name == health


def test_a_claims_pods_count_while_unseen_and_are_ended_once_its_run_is_over(httpserver, home):
    jobs = "/apis/batch/v1/namespaces/team/jobs"
    job = {"metadata": {"labels": {"nbp/job": "j"}}, "status": {}}
    httpserver.expect_request(re.compile(".*"), method="DELETE").respond_with_json({})

    def deletes():
        return [request.path for request, _ in httpserver.log if request.method == "DELETE"]

    def counts(times, status=200):
        for _ in range(times):
            httpserver.expect_oneshot_request(jobs, "GET").respond_with_json(
                {"items": [job]}, status
            )
        return has_pods(instance, claim)

    with dg.DagsterInstance.from_config(home) as instance:
        run = instance.add_run(dg.DagsterRun(job_name="w"))
        claim = Claim("h", run.run_id, "w", "t", "cluster", 1, 0, 1, "", True, namespace="team")
        assert counts(1) and counts(1, 403) and not deletes()
        instance.report_run_failed(run)
        assert counts(1, 503) and not counts(1, 403)
        assert counts(2) and deletes() == [jobs, "/api/v1/namespaces/team/pods"]
        httpserver.expect_oneshot_request(jobs, "DELETE").respond_with_json({}, 403)
        assert counts(2), "a pod that may not be deleted still runs"
        assert not counts(0)


def test_a_step_becomes_a_job_with_its_settings_over_the_launchers(sandbox, httpserver, home):
    jobs = "/apis/batch/v1/namespaces/team/jobs"
    refusal = {"message": 'jobs.batch is forbidden: User "nbp" cannot create resource "jobs"'}
    httpserver.expect_request(jobs, method="POST").respond_with_json(refusal, status=403)
    sandbox.write(
        "platform.yaml",
        """
        compute:
          cluster:
            kind: kubernetes
            cu: 8
            namespace: team
            pod: {tolerations: [{key: gpu, operator: Exists, tolerationSeconds: 5}]}
        """,
    )
    sandbox.notebook("n.ipynb", "pass")
    sandbox.workflow("w", "tasks: [{name: Größe 1, notebook: n.ipynb, compute: cluster}]")

    run = sandbox.json("run", "w", code=1, env={"DAGSTER_HOME": home})

    task = run["tasks"]["Größe 1"]
    assert task["error_code"] == "PermissionDenied" and refusal["message"] in task["message"]
    job = next(json.loads(request.data) for request, _ in httpserver.log if request.data)
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert job["metadata"]["name"] == job["metadata"]["labels"]["nbp/job"]
    assert (container["image"], container["args"][-1]) == ("launcher-image", "execute_step")
    assert container["resources"]["limits"] == {"cpu": "4000m", "memory": "16384Mi"}
    assert {"name": "NBP_PROJECT", "value": str(sandbox.root)} in container["env"]
    assert pod["tolerations"] == [{"key": "gpu", "operator": "Exists", "tolerationSeconds": 5}]
    assert pod["automountServiceAccountToken"] is False
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in container["env"]
    assert {"name": "nbp-shm", "mountPath": "/dev/shm"} in container["volumeMounts"]
    assert {"name": "nbp-shm", "emptyDir": {"medium": "Memory"}} in pod["volumes"]
    assert "nbp/claim" in job["spec"]["template"]["metadata"]["labels"]
