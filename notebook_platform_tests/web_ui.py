"""Starts `nbp dev` for a test, and asks its web server."""

import json
import subprocess
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from urllib.request import ProxyHandler, Request, build_opener

from notebook_platform.orchestration.state.instance import LOCATION_NAME
from notebook_platform_tests.projects import free_port, wait_for


@dataclass
class WebUi:
    url: str
    process: subprocess.Popen

    def ask(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=120) as answer:
            return json.load(answer)["data"]

    def send(self, method, path, body=None, **headers):
        """Returns the status, headers and text of the answer to a request with just these headers."""
        with closing(HTTPConnection(self.url.removeprefix("http://"), timeout=120)) as connection:
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request(method, path, body, named)
            answer = connection.getresponse()
            return answer.status, answer.headers, answer.read().decode()

    def job_names(self):
        assert self.process.poll() is None, "nbp dev has ended"
        query = "{repositoriesOrError {... on RepositoryConnection {nodes {jobs {name}}}}}"
        with suppress(OSError):
            repositories = self.ask(query)["repositoriesOrError"]["nodes"]
            return [job["name"] for one in repositories for job in one["jobs"]]
        return []


def launch_mutation(job):
    selector = f'repositoryLocationName: "{LOCATION_NAME}", repositoryName: "__repository__", jobName: "{job}"'
    return f"mutation Launch {{launchRun(executionParams: {{selector: {{{selector}}}}}) {{__typename}}}}"


@contextmanager
def serving(sandbox, program="nbp", env=None):
    port = free_port()
    with (sandbox.root / "dev.log").open("a") as log:
        process = sandbox.start(program, "dev", "--port", port, env=env, stdout=log, stderr=log)
    try:
        ui = WebUi(f"http://127.0.0.1:{port}", process)
        wait_for(ui.job_names, "the web UI", timeout=400)
        yield ui
    finally:
        process.terminate()
        process.wait()
