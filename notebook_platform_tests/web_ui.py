"""Starts a server for a test, and asks it as its owner or with another token."""

import subprocess
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from http.client import HTTPConnection
from urllib.parse import urlsplit

import requests

from notebook_platform.access.tokens import owners_token
from notebook_platform.orchestration.state.instance import LOCATION_NAME
from notebook_platform_tests.projects import free_port, wait_for

REPOSITORY = {"repositoryLocationName": LOCATION_NAME, "repositoryName": "__repository__"}


@dataclass(frozen=True)
class WebUi:
    url: str
    process: subprocess.Popen
    token: str | None

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    @property
    def link(self):
        """The address that signs a browser in."""
        return f"{self.url}/?token={self.token}"

    def holding(self, token):
        return replace(self, token=token)

    def with_role(self, name, role, **limits):
        made = self.api("POST", "/tokens", {"name": name, "role": role, **limits})
        assert made.status_code == 201, made.text
        return self.holding(made.json()["token"])

    def request(self, method, path, body=None, headers=None, **options):
        with requests.Session() as session:
            session.trust_env = False
            headers = self.headers | (headers or {})
            return session.request(
                method, self.url + path, json=body, headers=headers, timeout=300, **options
            )

    def api(self, method, path, body=None, **options):
        return self.request(method, f"/api/v1{path}", body, **options)

    def get(self, path, **query):
        answer = self.api("GET", path, params=query)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def start(self, workflow, **body):
        answer = self.api("POST", f"/workflows/{workflow}/runs", body)
        assert answer.status_code == 201, answer.text
        return answer.json()["run_id"]

    def ended(self, run_id):
        return wait_for(lambda: (run := self.get(f"/runs/{run_id}"))["ended"] and run, "the run")

    def graphql(self, query, **variables):
        return self.request("POST", "/graphql", {"query": query, "variables": variables})

    def ask(self, query, **variables):
        answer = self.graphql(query, **variables)
        assert answer.status_code == 200, answer.text
        return answer.json()["data"]

    def send(self, method, path, body=None, **headers):
        """Returns the status, headers and text of the answer to a request with just these headers."""
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=120)) as connection:
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request(method, path, body, self.headers | named)
            answer = connection.getresponse()
            return answer.status, answer.headers, answer.read().decode(errors="replace")

    def job_names(self):
        assert self.process.poll() is None, "The server has ended"
        query = "{repositoriesOrError {... on RepositoryConnection {nodes {jobs {name}}}}}"
        with suppress(OSError):
            if (answer := self.graphql(query)).ok:
                repositories = answer.json()["data"]["repositoriesOrError"]["nodes"]
                return [job["name"] for one in repositories for job in one["jobs"]]
        return []


def launch_mutation(job):
    selector = f'repositoryLocationName: "{LOCATION_NAME}", repositoryName: "__repository__", jobName: "{job}"'
    return f"mutation Launch {{launchRun(executionParams: {{selector: {{{selector}}}}}) {{__typename}}}}"


@contextmanager
def serving(sandbox, program="nbp", env=None, command="dev", port=None):
    port = port or free_port()
    with (sandbox.root / "dev.log").open("a") as log:
        process = sandbox.start(program, command, "--port", port, env=env, stdout=log, stderr=log)
    try:
        token = (env or {}).get("NBP_TOKEN") or owners_token(sandbox.project)
        ui = WebUi(f"http://127.0.0.1:{port}", process, token)
        wait_for(ui.job_names, "the web UI", timeout=400)
        yield ui
    finally:
        process.terminate()
        process.wait()
