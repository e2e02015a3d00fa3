"""What a real cluster does not do at will: outages, lost nodes and long waits."""

import json
import re
import socket
from datetime import UTC, datetime

import pytest
from kubernetes.client import ApiClient, ApiException, Configuration
from werkzeug import Response

from notebook_platform.compute.cluster import Cluster, ClusterError
from notebook_platform.compute.diagnosis import refusal
from notebook_platform.compute.left_pods import active_jobs
from notebook_platform.compute.pod_watch import PodWatch

QUOTA = (
    'Error creating: pods "nbp-t-{}" is forbidden: exceeded quota: nbp, '
    "requested: requests.cpu=2,requests.memory=8Gi, used: requests.cpu=3,requests.memory=12Gi, "
    "limited: requests.cpu=4,requests.memory={}"
)
CONFLICT = 'Operation cannot be fulfilled on resourcequotas "nbp": the object has been modified'
JOB = {"metadata": {"name": "job", "labels": {"nbp/job": "job"}}, "status": {}}


def pod(state, metadata=None, **status):
    return {
        "metadata": {"name": "p", "namespace": "n", "labels": {}, **(metadata or {})},
        "spec": {"containers": [{"name": "task"}]},
        "status": {"containerStatuses": [{"name": "task", "state": state}], **status},
    }


class Scene:
    """A cluster whose objects the test sets, and a watch of it."""

    def __init__(self):
        self.now, self.said, self.found, self.warning = 0, [], [], None
        self.has_job, self.error = False, None
        self.watch = PodWatch(self, JOB, 300, self.said.append, lambda: self.now)
        self.watch.is_gone()

    def is_gone_after(self, seconds):
        self.now += seconds
        return self.watch.is_gone()

    def create_job(self, job):
        self.has_job = True

    def pods(self, labels):
        if self.error:
            raise ClusterError(ApiException(self.error))
        return self.found

    def jobs(self, labels):
        return [JOB] * self.has_job

    def events(self, about):
        return [{"type": "Warning", "message": self.warning}] * bool(self.warning)

    def delete_jobs(self, labels):
        self.has_job = False

    def delete_pods(self, labels, grace):
        pass


@pytest.fixture
def scene():
    return Scene()


def test_a_pod_waits_for_a_busy_quota_says_so_once_and_gives_up(scene):
    for attempt in "abc":
        scene.warning = QUOTA.format(attempt, "16Gi")
        assert not scene.is_gone_after(90)
    assert len(scene.said) == 1 and "exceeded quota" in scene.said[0] and scene.has_job
    assert not scene.is_gone_after(90)
    assert scene.is_gone_after(1) and not scene.has_job
    assert scene.watch.problem.code == "QuotaExceeded"


@pytest.mark.parametrize(
    ("message", "code", "is_transient"),
    [
        (QUOTA.format("a", "4096Mi"), "QuotaExceeded", False),
        ("forbidden: maximum memory usage per Container is 1Gi", "QuotaExceeded", False),
        (
            'forbidden: error looking up service account n/a: "a" not found',
            "PermissionDenied",
            False,
        ),
        ("Internal error occurred: failed calling webhook", "EnvironmentError", True),
        (f"Error creating: {CONFLICT}", "EnvironmentError", True),
        ("Internal error occurred: resource quota evaluation timed out", "EnvironmentError", True),
        ('Internal error occurred: webhook service "a" not found', "EnvironmentError", True),
        ('pods "a" is forbidden: not yet ready to handle request', "EnvironmentError", True),
        ("Unauthorized", "EnvironmentError", True),
    ],
)
def test_only_a_refusal_that_may_pass_is_waited_for(message, code, is_transient):
    assert (refusal(message).code, refusal(message).is_transient) == (code, is_transient)


def test_a_pod_is_not_taken_for_dead_while_the_api_is_down(scene):
    scene.found, scene.error = [pod({"running": {}})], 503
    assert not scene.is_gone_after(1) and not scene.is_gone_after(10_000)
    assert "does not answer" in scene.said[0]
    scene.watch.kill()
    assert scene.is_gone_after(120)


def test_an_outage_does_not_count_toward_the_start_timeout(scene):
    scene.found, scene.error = [pod({"waiting": {"reason": "ContainerCreating"}})], 429
    assert not scene.is_gone_after(10_000)
    scene.error = None
    assert not scene.is_gone_after(1) and scene.has_job


def test_only_a_lasting_denial_ends_the_watch(scene):
    scene.found = [pod({"running": {}})]
    for scene.error in (403, None, 403):
        assert not scene.is_gone_after(100) and scene.has_job
    assert scene.is_gone_after(100) and not scene.has_job


@pytest.mark.parametrize(
    ("message", "waits"),
    [
        ("failed to sync secret cache: timed out waiting for the condition", True),
        ("failed to sync configmap cache: timed out waiting for the condition", True),
        ('secret "absent" not found', False),
        ("couldn't find key password in Secret n/a", False),
    ],
)
def test_a_kubelet_that_is_slow_to_read_a_secret_is_waited_for(scene, message, waits):
    scene.found = [pod({"waiting": {"reason": "CreateContainerConfigError", "message": message}})]
    assert not scene.is_gone_after(1) and scene.has_job == waits


def test_a_refusal_of_several_gpu_slices_names_the_setting(scene):
    message = "Allocate failed: maximum request size for shared resources is 1; found 2"
    scene.found = [pod({}, phase="Failed", reason="UnexpectedAdmissionError", message=message)]
    assert scene.is_gone_after(1) and "gpu_slices" in str(scene.watch.problem)


def test_a_job_is_active_while_any_of_its_pods_runs_or_may_start(scene):
    def active(*pods):
        scene.found = list(pods)
        return active_jobs(scene, "nbp/claim=a") == {"job"}

    own, executor = JOB["metadata"], {"labels": {"nbp/job": "job", "spark-role": "executor"}}
    ended = pod({"terminated": {}}, own)
    assert active() and not active(ended)
    scene.has_job = False
    assert active(ended, pod({"running": {}}, executor))
    assert active(pod({"running": {}}, {**own, "deletionTimestamp": datetime.now(UTC).isoformat()}))
    assert not active(pod({"running": {}}, {**own, "deletionTimestamp": "2020-01-01T00:00:00Z"}))


class ApiServer:
    """Answers the first request for a Job with a fault, before or after it has made the Job."""

    def __init__(self, httpserver, fault, takes_effect):
        self.jobs, self.faults, self.takes_effect = [], [fault], takes_effect
        httpserver.expect_request(re.compile(".*")).respond_with_handler(self.answer)
        self.client = ApiClient(Configuration(host=f"http://127.0.0.1:{httpserver.port}"))

    def answer(self, request):
        if request.method != "POST":
            return Response(json.dumps({"items": self.jobs if "/jobs" in request.path else []}))
        if self.jobs:
            return Response(json.dumps({"reason": "AlreadyExists", "message": "exists"}), 409)
        fault = self.faults.pop() if self.faults else None
        if self.takes_effect or not fault:
            self.jobs.append({**request.json, "metadata": {"uid": "1"}})
        if fault == "dropped":
            request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        if isinstance(fault, int):
            message = CONFLICT if fault == 409 else "forbidden, not found"
            return Response(json.dumps({"message": message}), fault)
        return Response('{"kind": "J' if fault else "{}")


FAULTS = [(401, False), (409, False), (429, False), (502, False), (504, True), ("cut", True)]
FAULTS += [("dropped", False), ("dropped", True)]


@pytest.mark.parametrize(("fault", "takes_effect"), FAULTS)
def test_a_task_gets_one_job_despite_a_passing_error(httpserver, fault, takes_effect):
    server, seconds = ApiServer(httpserver, fault, takes_effect), iter(range(1000))
    watch = PodWatch(Cluster(server.client, "n"), JOB, 300, print, seconds.__next__)
    assert not any(watch.is_gone() for _ in range(4))
    assert len(server.jobs) == 1 and watch.problem is None


@pytest.mark.parametrize(("fault", "takes_effect"), FAULTS)
def test_a_run_gets_one_job_despite_a_passing_error(httpserver, monkeypatch, fault, takes_effect):
    monkeypatch.setattr("notebook_platform.compute.cluster._RETRY_SECONDS", 0)
    server = ApiServer(httpserver, fault, takes_effect)
    Cluster(server.client, "n", patience=300).create_job(JOB)
    assert len(server.jobs) == 1


def test_a_pod_on_a_lost_node_does_not_hang_the_run(scene):
    lost = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}
    deleting = {"deletionTimestamp": "then", "deletionGracePeriodSeconds": 30}
    scene.found = [pod({"running": {}}, deleting, conditions=[lost])]
    assert not scene.is_gone_after(1) and not scene.is_gone_after(30)
    assert scene.is_gone_after(90)
    assert "DeletionByTaintManager" in str(scene.watch.problem)


def test_a_task_is_not_gone_until_its_executors_are(scene):
    driver = pod({"terminated": {"reason": "OOMKilled"}})
    scene.found = [pod({"running": {}}, {"labels": {"spark-role": "executor"}}), driver]
    assert not scene.is_gone_after(1)
    scene.found = [driver]
    assert scene.is_gone_after(1) and scene.watch.problem.code == "OutOfMemory"


def test_a_pod_that_crashes_at_its_start_gives_its_last_line(scene):
    ended = {"exitCode": 1, "message": "Traceback\nModuleNotFoundError: dagster\n"}
    scene.found = [pod({"terminated": ended})]
    assert scene.is_gone_after(1)
    assert "code 1" in str(scene.watch.problem)
    assert "ModuleNotFoundError: dagster" in str(scene.watch.problem)
