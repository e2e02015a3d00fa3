"""What a real cluster does not do at will: outages, lost nodes and long waits."""

import pytest
from kubernetes.client import ApiException

from notebook_platform.compute.cluster import ClusterError
from notebook_platform.compute.diagnosis import refusal
from notebook_platform.compute.pod_watch import PodWatch

QUOTA = (
    'Error creating: pods "nbp-t-{}" is forbidden: exceeded quota: nbp, '
    "requested: requests.cpu=2,requests.memory=8Gi, used: requests.cpu=3,requests.memory=12Gi, "
    "limited: requests.cpu=4,requests.memory={}"
)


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
        self.has_job, self.error = True, None
        self.watch = PodWatch(self, "job", 300, self.said.append, lambda: self.now)

    def is_gone_after(self, seconds):
        self.now += seconds
        return self.watch.is_gone()

    def pods(self, labels):
        if self.error:
            raise ClusterError(ApiException(self.error))
        return self.found

    def jobs(self, labels):
        return [{"status": {}}] * self.has_job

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
