"""Times requests to `nbp serve`, and the same ones to Dagster's own web server."""

import sqlite3
import statistics
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import requests
import yaml

from benchmarks.measuring import Command, once
from benchmarks.projects import Bench
from notebook_platform.orchestration.state.instance import LOCATION_NAME, default_settings
from notebook_platform_tests.projects import free_port, wait_for

PAGE = 20
_TOKEN = uuid.uuid4().hex
# It gets our faster SQLite storage too, so that only the gate differs.
_STOCK = (
    "from notebook_platform.dagster_compat import speedups; speedups.apply(); "
    "from dagster_webserver.cli import main; main()"
)
RUNS_PAGE = """{runsFeedOrError(limit: 30, view: ROOTS) {... on RunsFeedConnection {results {
  id runStatus creationTime startTime endTime jobName tags {key value} ... on Run {canTerminate}
}}}}"""
_LAUNCH = f"""mutation {{launchRun(executionParams: {{selector: {{jobName: "served",
  repositoryLocationName: "{LOCATION_NAME}", repositoryName: "__repository__"}}}}) {{
  ... on LaunchRunSuccess {{run {{id status}}}}}}}}"""


class Client:
    """Keeps a connection open, and is signed in with a cookie as a browser is."""

    def __init__(self, port: int) -> None:
        self._url, self._session = f"http://127.0.0.1:{port}", requests.Session()
        self._session.trust_env = False
        wait_for(self._is_ready, "the server")

    def _is_ready(self) -> bool:
        with suppress(OSError):
            self.send("GET", f"/?token={_TOKEN}")
            query = "{repositoriesOrError {... on RepositoryConnection {nodes {jobs {name}}}}}"
            return "served" in self.ask(query)
        return False

    def send(self, method: str, path: str, body: object = None) -> str:
        answer = self._session.request(method, self._url + path, json=body)
        answer.raise_for_status()
        return answer.text

    def ask(self, query: str) -> str:
        return self.send("POST", "/graphql", {"query": query})

    def launch(self) -> None:
        assert "QUEUED" in self.ask(_LAUNCH)


@contextmanager
def serving(bench: Bench) -> Iterator[tuple[Client, Client]]:
    """Yields ours and Dagster's, on one instance that has some real runs and starts no more."""
    bench.workflow("served", 5)
    settings = default_settings()
    settings["run_queue"]["max_concurrent_runs"] = 0
    (bench.folder / "home" / "dagster.yaml").write_text(yaml.safe_dump(settings))
    for _ in range(PAGE + 1):
        once(bench.command("nbp", "run", "served"))
    ports = free_port(), free_port()
    commands = [
        Command(bench.folder, ("nbp", "serve", "-p", str(ports[0])), {"NBP_TOKEN": _TOKEN}),
        bench.command("python", "-c", _STOCK, "-m", LOCATION_NAME, "-p", str(ports[1])),
    ]
    servers = [command.start() for command in commands]
    try:
        yield Client(ports[0]), Client(ports[1])
    finally:
        for server in servers:
            server.terminate()
            server.wait()


def in_turns(calls: Sequence[Callable[[], object]], times: int) -> list[float]:
    """Returns each call's median time, in seconds."""

    def timed(call: Callable[[], object]) -> float:
        began = time.perf_counter()
        call()
        return time.perf_counter() - began

    rounds = [[timed(call) for call in calls] for _ in range(times)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def fill_history(bench: Bench, total: int) -> None:
    """Copies the first run's rows, as older runs, until the history has that many."""
    with closing(sqlite3.connect(bench.folder / "home/history/runs.db", timeout=60)) as db, db:
        count, lowest = db.execute("SELECT count(*), min(id) FROM runs").fetchone()
        columns = "pipeline_name, status, run_body, create_timestamp, update_timestamp"
        [(first,)] = db.execute("SELECT run_id FROM runs WHERE id = 1")
        copies = [(lowest - n, str(uuid.uuid4()), first) for n in range(1, total - count + 1)]
        db.executemany(
            f"INSERT INTO runs (id, run_id, {columns}) SELECT ?, ?, {columns} FROM runs "
            "WHERE run_id = ?",
            copies,
        )
        tags = db.execute("SELECT key, value FROM run_tags WHERE run_id = ?", [first]).fetchall()
        rows = ((run_id, *tag) for _, run_id, _ in copies for tag in tags)
        db.executemany("INSERT INTO run_tags (run_id, key, value) VALUES (?, ?, ?)", rows)
