"""Applies deployments/kubernetes to a cluster that is named explicitly, and drives it as a user.

NBP_TEST_KUBECONFIG names the cluster, and NBP_TEST_IMAGE an image from deployments/Dockerfile.
For a node that is this machine and has no such image, NBP_TEST_HOST_PATHS lists the folders that
make up for it. Pods then use the host's network, and PostgreSQL runs beside the tests.
"""

import io
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from notebook_platform.orchestration.state.instance import LOCATION_NAME
from notebook_platform_tests.postgres_server import postgres_server
from notebook_platform_tests.projects import require, wait_for
from notebook_platform_tests.spark.sessions import QUICK_JAVA_OPTIONS

MANIFESTS = Path(__file__).parents[2] / "deployments" / "kubernetes"
LIGHT = {"requests": {"cpu": "10m", "memory": "256Mi"}, "limits": {"memory": "2Gi"}}
LIGHT_SERVER = {**LIGHT, "limits": {"memory": "6Gi"}}


def kubectl_command(*arguments):
    given = os.environ.get("NBP_TEST_KUBECONFIG")
    require(given, "Set NBP_TEST_KUBECONFIG to a cluster that may be used for tests")
    require(shutil.which("kubectl"), "kubectl is not installed")
    return ["kubectl", "--kubeconfig", given, *map(str, arguments)]


def kubectl(*arguments, stdin=None, codes=(0,)):
    done = subprocess.run(kubectl_command(*arguments), input=stdin, capture_output=True)
    assert done.returncode in codes, done.stdout.decode() + done.stderr.decode()
    return done.stdout.decode()


def slowly(condition, what):
    """Each look is a request to a server that shares the cores with the pods."""
    return wait_for(lambda: condition() or time.sleep(1), what, timeout=480)


def apply(objects, *options):
    return kubectl("apply", *options, "-f", "-", stdin=yaml.safe_dump_all(objects).encode())


@contextmanager
def manifests():
    """The manifests as shipped, by kind and name, in a namespace of their own."""
    namespace = f"nbp-test-{secrets.token_hex(3)}"
    text = re.sub(r"\bnotebooks$", namespace, kubectl("kustomize", MANIFESTS), flags=re.MULTILINE)
    objects = {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(text)}
    apply([objects["Namespace", namespace]])
    try:
        yield namespace, objects
    finally:
        kubectl("delete", "namespace", namespace, "--wait=false")


@dataclass
class Deployment:
    namespace: str
    token: str
    stack: ExitStack
    url: str = ""

    def connect(self):
        """Waits for the server's pod, and forwards a port to it."""
        slowly(lambda: any(map(_is_ready, self.get("pods", "app=nbp-server"))), "the server")
        self.url = self.stack.enter_context(_forwarded(self.namespace))

    def kubectl(self, *arguments, **options):
        return kubectl("-n", self.namespace, *arguments, **options)

    def get(self, kind, labels=""):
        return json.loads(self.kubectl("get", kind, "-l", labels, "-o", "json"))["items"]

    def inside(self, *command, **options):
        return self.kubectl("exec", "-i", "deploy/nbp-server", "--", *command, **options)

    def json(self, *arguments):
        return json.loads(self.inside("nbp", *arguments, "--json", codes=(0, 1)))

    def fetch(self, path, body=None):
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.token}"}
        request = urllib.request.Request(self.url + path, body, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.read().decode()

    def api(self, path, **body):
        return json.loads(
            self.fetch(f"/api/v1/{path}", json.dumps(body).encode() if body else None)
        )

    def graphql(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        (answer,) = json.loads(self.fetch("/graphql", body))["data"].values()
        return answer

    def jobs(self):
        query = (
            "{ repositoriesOrError { ... on RepositoryConnection { nodes { jobs { name } } } } }"
        )
        return {
            job["name"] for node in self.graphql(query).get("nodes", []) for job in node["jobs"]
        }

    def launch(self, workflow, compute=None):
        """As the Launchpad does."""
        selector = {
            "repositoryLocationName": LOCATION_NAME,
            "repositoryName": "__repository__",
            "jobName": workflow,
        }
        config = {"resources": {f"{workflow}_settings": {"config": {"compute": compute}}}}
        answer = self.graphql(
            """mutation($run: ExecutionParams!) { launchRun(executionParams: $run) {
                 __typename ... on LaunchRunSuccess { run { id } } ... on Error { message } } }""",
            run={"selector": selector, "runConfigData": config if compute else {}},
        )
        assert "run" in answer, answer
        return answer["run"]["id"]

    def messages(self, run_id):
        query = """query($id: ID!) { logsForRun(runId: $id) {
                     ... on EventConnection { events { ... on MessageEvent { message } } } } }"""
        return [event.get("message", "") for event in self.graphql(query, id=run_id)["events"]]

    def result(self, run_id):
        query = "query($id: ID!) { runOrError(runId: $id) { ... on Run { endTime } } }"
        slowly(lambda: self.graphql(query, id=run_id)["endTime"], f"run {run_id}")
        return self.api(f"runs/{run_id}")


@contextmanager
def deployed(project_root, **access):
    """`access` has the server's own secret variables, besides its token."""
    image = os.environ.get("NBP_TEST_IMAGE")
    with ExitStack() as stack:
        namespace, objects = stack.enter_context(manifests())
        require(image, "Set NBP_TEST_IMAGE to an image built from deployments/Dockerfile")
        instance = objects["ConfigMap", "nbp-instance"]["data"]
        settings = yaml.safe_load(instance["dagster.yaml"])
        launcher = settings["run_launcher"]["config"]
        launcher["resources"] = LIGHT
        settings["run_monitoring"]["poll_interval_seconds"] = 3
        objects["ConfigMap", "nbp-settings"]["data"]["NBP_IMAGE"] = image
        objects["PersistentVolumeClaim", "nbp-project"]["spec"]["accessModes"] = ["ReadWriteOnce"]
        _server_pod(objects)["containers"][0] |= {"image": image, "resources": LIGHT_SERVER}
        password = secrets.token_hex(12)
        if paths := os.environ.get("NBP_TEST_HOST_PATHS"):
            postgres = stack.enter_context(postgres_server())
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nbp-volume-")))
            _borrow_the_host(namespace, objects, launcher, paths.split(":"), postgres, folder)
            stack.callback(kubectl, "delete", "pv", namespace, "--wait=false")
            password = postgres.password
        instance["dagster.yaml"] = yaml.safe_dump(settings)
        deployment = Deployment(namespace, secrets.token_hex(32), stack)
        for name, content in {
            "nbp-postgres": {"postgresql-password": password},
            "nbp-access": {"NBP_TOKEN": deployment.token, **access},
        }.items():
            objects["Secret", name] = {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": name, "namespace": namespace},
                "stringData": content,
            }
        stack.callback(deployment.kubectl, "delete", "deploy,job,pod", "--all", "--now")
        apply(objects.values())
        deployment.connect()
        _upload(deployment, project_root)
        expected = {file.stem for file in (project_root / "workflows").iterdir()}
        slowly(lambda: deployment.jobs() >= expected, "the code server to notice the project")
        yield deployment


def _server_pod(objects):
    return objects["Deployment", "nbp-server"]["spec"]["template"]["spec"]


def _is_ready(pod):
    return any(container["ready"] for container in pod["status"].get("containerStatuses", []))


def _upload(deployment, root):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path in root.iterdir():
            tar.add(path, path.name)
    deployment.inside("tar", "-x", "-C", "/project", stdin=archive.getvalue())


@contextmanager
def _forwarded(namespace):
    command = kubectl_command("-n", namespace, "port-forward", "service/nbp-server", ":3000")
    with tempfile.NamedTemporaryFile("r") as log, subprocess.Popen(command, stdout=log) as process:
        try:
            said = Path(log.name).read_text
            yield "http://" + wait_for(lambda: re.search(r"127\.0\.0\.1:\d+", said()), "a port")[0]
        finally:
            process.terminate()


def _borrow_the_host(namespace, objects, launcher, paths, postgres, folder):
    folder.chmod(0o755)
    (folder / "project").mkdir()
    (folder / "project").chmod(0o777)
    (folder / "passwd").write_text("nbp:x:1000:1000::/tmp:/bin/sh\n")
    shared = {**{path: path for path in paths}, "/etc/passwd": str(folder / "passwd")}
    volumes = [{"name": f"h{n}", "hostPath": {"path": at}} for n, at in enumerate(shared.values())]
    mounts = [{"name": f"h{n}", "mountPath": at, "readOnly": True} for n, at in enumerate(shared)]

    objects["Namespace", namespace]["metadata"]["labels"] = {}
    del objects["StatefulSet", "nbp-postgres"]
    objects["ConfigMap", "nbp-settings"]["data"] |= {
        "NBP_PG_HOST": "127.0.0.1",
        "NBP_PG_PORT": str(postgres.port),
        "HOME": "/tmp",
        "NBP_SPARK_CACHE": f"{sys.prefix}/spark",
        "PATH": f"{Path(sys.executable).parent}:/usr/bin",
        "JAVA_TOOL_OPTIONS": QUICK_JAVA_OPTIONS,
    }
    claim = objects["PersistentVolumeClaim", "nbp-project"]["spec"]
    claim |= {"storageClassName": "", "volumeName": namespace}
    objects["PersistentVolume", namespace] = {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": namespace},
        "spec": {
            "accessModes": claim["accessModes"],
            "capacity": claim["resources"]["requests"],
            "hostPath": {"path": str(folder / "project")},
        },
    }
    pod = _server_pod(objects)
    pod |= {"hostNetwork": True, "volumes": pod["volumes"] + volumes}
    (container,) = pod["containers"]
    container["volumeMounts"] += mounts
    container["args"] = [word.replace("0.0.0.0", "127.0.0.1") for word in container["args"]]
    container["readinessProbe"]["httpGet"]["host"] = "127.0.0.1"
    launcher["run_k8s_config"]["pod_spec_config"]["hostNetwork"] = True
    launcher["volumes"] += volumes
    launcher["volume_mounts"] += mounts
