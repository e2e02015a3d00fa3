"""The API and the commands that use it, on a real server with SQLite."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from notebook_platform.server.gate import MAX_API_BYTES
from notebook_platform.server.refusals import TRIES_PER_MINUTE
from notebook_platform_tests.projects import Sandbox, free_port, states, wait_for
from notebook_platform_tests.server.team import write_project
from notebook_platform_tests.web_ui import serving

pytestmark = pytest.mark.service


@pytest.fixture(scope="module")
def ui(module_sandbox):
    write_project(module_sandbox, "accounts: {robot: {}}\n")
    module_sandbox.write(
        "twice.py",
        """
        import os, sys, time
        open(f'ran-{sys.argv[1]}', 'a').write('x')
        while os.path.exists('hold'): time.sleep(0.2)
        sys.exit(int(sys.argv[1]) % 2)
        """,
    )
    module_sandbox.workflow(
        "many",
        """
        run_as: robot
        max_concurrent_runs: 4
        parameters: {n: {type: integer}}
        tasks: [{name: a, script: twice.py, arguments: ["{{job.parameters.n}}"]}]
        """,
    )
    with serving(module_sandbox) as served:
        yield served


@pytest.fixture
def job(ui, tmp_path):
    """A CI job: an empty folder, and the two variables."""
    variables = {"NBP_URL": ui.url, "NBP_TOKEN": ui.token, "NO_PROXY": "*"}

    class Job(Sandbox):
        def start(self, *arguments, env=None, **options):
            return super().start(*arguments, env=variables | (env or {}), **options)

    return Job(tmp_path)


def test_a_job_with_no_checkout_runs_reads_and_repairs(ui, job, module_sandbox):
    ended = job.nbp("run", "sales", "-p", "n=0", "--env", "prod", "--date", "2024-01-02", code=1)
    assert "AssertionError: n is too small" in ended.stdout and "count  FAILED" in ended.stderr
    [failed] = job.json("runs", "sales", "--limit", 1)
    short = failed["run_id"][:8]
    repair = job.json("repair", short, "-p", "n=5")
    assert (repair["state"], repair["window"], repair["repairs"]) == (
        "SUCCESS",
        "2024-01-02",
        failed["run_id"],
    )
    assert "nothing to repair" in job.nbp("repair", short, code=2).stderr
    assert ui.get("/outputs/sales_rows/rows", environment="prod")["rows"] == [{"n": 5}]
    assert job.json("logs", short) == ui.get(f"/runs/{short}/logs")
    assert "printed in prod" in ui.get(f"/runs/{short}/logs")[0]["text"]
    assert "n is too small" in job.root.joinpath(job.json("report", short)["file"]).read_text()
    for path, command in {
        f"/runs/{repair['run_id']}": ("runs", "show", repair["run_id"]),
        "/runs": ("runs",),
        "/schedules": ("schedule", "list"),
        "/outputs/sales_rows?environment=prod": ("outputs", "show", "sales_rows", "--env", "prod"),
        "/workflows": ("list",),
        "/validation": ("validate",),
    }.items():
        assert ui.get(path) == module_sandbox.json(*command, code=None), path
    assert ui.get(f"/runs/{repair['run_id']}") == repair


def test_a_job_follows_a_log_and_cancels_its_run_when_it_is_stopped(ui, job):
    with job.start("nbp", "run", "wages", "-p", "n=99", "--json") as running:
        run_id = running.stderr.readline().rpartition("/")[2].strip()
        with job.start("nbp", "logs", run_id, "--follow") as following:
            assert any("printed in dev" in line for line in following.stdout)
            running.send_signal(signal.SIGTERM)
            assert "CANCELED" in following.stdout.read()
        assert (json.loads(running.stdout.read())["state"], running.wait()) == ("CANCELED", 1)
    assert "already ended" in job.nbp("cancel", run_id, code=2).stderr


def test_a_job_changes_schedules(job, module_sandbox):
    before = (module_sandbox.root / "workflows/wages.yaml").read_text()
    added = job.nbp(
        "schedule", "add", "wages", "--name", "leap", "--cron", "0 9 29 2 *", "--env", "dev"
    )
    assert "in workflows/wages.yaml" in added.stdout
    assert (
        job.json("schedule", "edit", "wages", "leap", "--tz", "Asia/Tokyo")["timezone"]
        == "Asia/Tokyo"
    )
    assert job.json("schedule", "pause", "wages", "leap")[0]["paused"]
    assert job.json("schedule", "next", "wages", "leap", "--from", "2030-01-01", "-n", 1) == [
        "2032-02-29T09:00:00+09:00"
    ]
    assert 'the schedule "leap"' in job.nbp("schedule", "delete", "wages", "leap").stdout
    assert (module_sandbox.root / "workflows/wages.yaml").read_text() == before


def test_a_job_never_falls_back_to_its_own_folder(ui, job):
    (job.root / "workflows").mkdir()
    for arguments, env, words in [
        (("run", "sales"), {"NBP_TOKEN": ""}, "NBP_TOKEN is empty"),
        (("run", "sales"), {"NBP_URL": ""}, "NBP_URL is empty"),
        (("runs",), {"NBP_URL": ui.url.replace("http", "https")}, "does not speak TLS"),
        (("run", "sales"), {"NBP_URL": f"http://127.0.0.1:{free_port()}"}, "does not answer"),
        (("run", "notebooks/a.ipynb"), {}, "only its workflows"),
        (("outputs", "rollback", "sales_rows"), {}, "nbp -C . outputs"),
    ]:
        assert words in job.nbp(*arguments, env=env, code=2).stderr
    assert (
        "NBP_TOKEN is empty"
        in Sandbox(job.root).nbp("runs", env={"NBP_URL": ui.url}, code=2).stderr
    )
    assert job.json("-C", ".", "list") == []


def test_a_retried_start_gives_the_same_run(ui):
    def start(key, n=0, sender=ui):
        return sender.api(
            "POST",
            "/workflows/many/runs",
            {"parameters": {"n": n}},
            headers={"Idempotency-Key": key},
        )

    with ThreadPoolExecutor(8) as threads:
        [run_id] = {answer.json()["run_id"] for answer in threads.map(start, ["nightly-1"] * 8)}
    assert ui.ended(run_id)["state"] == "SUCCESS"
    assert start("nightly-1").json()["state"] == "SUCCESS"
    assert (start("nightly-1", n=2).status_code, len(ui.get("/runs", workflow="many"))) == (409, 1)
    assert len(ui.get("/audit", target=run_id)) == 1
    tags = ui.ask(
        "query($id: ID!) {runOrError(runId: $id) {... on Run {tags {key value}}}}", id=run_id
    )
    found = {one["key"]: one["value"] for one in tags["runOrError"]["tags"]}
    assert (found["user"], found["nbp/run_as"]) == ("owner", "robot")
    others = start("nightly-1", 1000, ui.with_role("other", "operator")).json()["run_id"]
    assert ui.ended(others)["parameters"] == {"n": "1000"}


def test_a_number_that_no_float_holds_arrives_whole(ui):
    run = ui.ended(ui.start("wages", parameters={"n": 10**400}, scratch=True))
    assert (run["parameters"], bool(run["scratch"])) == ({"n": str(10**400)}, True)


def test_an_operator_runs_a_published_version_and_a_start_sees_the_latest_file(ui):
    file = ui.get("/workflows/wages/file")
    version = ui.api("POST", "/workflows/wages/versions").json()["version"]
    text = file["text"].replace("name: count,", "name: renamed,")
    saved = ui.api(
        "PUT", "/workflows/wages/file", {"text": text, "revision": file["revision"]}
    ).json()
    operator = ui.with_role("pinned", "operator")
    runs = [operator.start("wages", version=version), operator.start("wages")]
    ended = [states(ui.ended(run)) for run in runs]
    assert ui.api(
        "PUT", "/workflows/wages/file", {"text": file["text"], "revision": saved["revision"]}
    ).ok
    assert ended == [{"count": "SUCCESS"}, {"renamed": "SUCCESS"}]


def test_errors_have_a_code_a_place_and_a_remedy(ui, module_sandbox):
    def refusal(method, path, body=None, **options):
        answer = ui.api(method, path, body, **options)
        problem = answer.json()
        assert problem["message"] and problem["remedy"]
        return answer.status_code, problem["code"], problem["place"].removeprefix("/api/v1")

    start = "/workflows/sales/runs"
    assert refusal("GET", "/workflows/sale") == (404, "NotFound", "/workflows/sale")
    assert ui.api("GET", "/workflows/sale").json()["remedy"] == 'Did you mean "sales"?'
    assert refusal("POST", "/workflows/count.ipynb/runs")[0] == 404
    assert refusal("POST", start, {"parameter": {}}) == (422, "BadInput", "body.parameter")
    assert refusal("POST", start, {"parameters": {"m": 1}}) == (422, "InvalidParameter", start)
    assert refusal("POST", start, {"compute": {"json": "platform.yaml"}})[0] == 422
    assert refusal("POST", start, data={"environment": "prod"}) == (422, "BadInput", "body")
    assert refusal("PUT", start)[0] == 405
    assert refusal("POST", start, {"version": "\ud800"})[0] == 422
    assert refusal("GET", "/runs/a%0Ab")[0] == 404
    large = json.dumps({"parameters": {"n": "1" * MAX_API_BYTES}}).encode()
    kind = {"Content-Type": "application/json"}
    for body in (large, iter([large[:10], large[10:]])):
        assert refusal("POST", start, data=body, headers=kind)[:2] == (413, "TooLarge")

    file = ui.get("/workflows/sales/file")
    edit = {"text": file["text"].replace("notebook:", "notebok:"), "revision": file["revision"]}
    assert refusal("PUT", "/workflows/sales/file", edit)[:2] == (422, "InvalidWorkflow")
    assert (
        ui.api("PUT", "/workflows/sales/file", edit)
        .json()["place"]
        .startswith("workflows/sales.yaml:10:")
    )
    assert (
        refusal("PUT", "/workflows/sales/file", {"text": file["text"] + "#", "revision": "old"})[0]
        == 409
    )
    assert (
        refusal("PUT", "/workflows/other/file", {"text": "name: sales\n" + file["text"]})[0] == 422
    )
    assert ui.get("/workflows/sales/file") == file and len(ui.get("/workflows")) == 3


def test_a_backfill_runs_in_its_environment_and_then_misses_nothing(ui):
    asked = {
        "from": "2024-01-01",
        "to": "2024-01-02",
        "environment": "prod",
        "parameters": {"n": 7},
        "missing": True,
    }
    started = ui.api("POST", "/workflows/wages/backfills", asked).json()
    assert (started["state"], started["windows"]) == ("QUEUED", ["2024-01-01", "2024-01-02"])
    path = f"/backfills/{started['backfill_id']}"
    ended = wait_for(
        lambda: (now := ui.get(path))["state"] not in ("QUEUED", "RUNNING") and now,
        "the backfill",
        400,
    )
    assert (ended["state"], [run["parameters"] for run in ended["runs"]]) == (
        "SUCCESS",
        [{"n": "7"}] * 2,
    )
    assert ui.get("/outputs/wages_rows/rows", environment="prod")["rows"] == [{"n": 7}] * 2
    assert ui.api("POST", "/workflows/wages/backfills", asked).json()["windows"] == []


@pytest.mark.timeout(3000)
def test_two_hundred_runs_submitted_at_once_all_end_rightly(ui, module_sandbox):
    """The oldest `NBP_TEST_RUNS` execute. The rest are canceled, the last while the queue moves."""
    executed = int(os.environ.get("NBP_TEST_RUNS", 4))
    hold = module_sandbox.write("hold", "")
    with ThreadPoolExecutor(200) as threads:
        numbers = range(100, 300)
        ids = dict(
            zip(
                threads.map(lambda n: ui.start("many", parameters={"n": n}), numbers),
                numbers,
                strict=True,
            )
        )
        assert len(ids) == 200
        listed, answer = [], ui.api("GET", "/runs?workflow=many&limit=70")
        while listed.extend(one["run_id"] for one in answer.json()) or "next" in answer.links:
            answer = ui.request("GET", answer.links["next"]["url"])
        assert len(listed) == len(set(listed)) and ids.keys() <= set(listed)
        dropped = listed[: 200 - executed]

        def cancel(run_id):
            return ui.api("POST", f"/runs/{run_id}/cancel").status_code

        statuses = set(threads.map(cancel, dropped[:-8]))
        hold.unlink()
        ui.ended(listed[199])
        statuses |= set(threads.map(cancel, dropped[-8:]))
    assert statuses <= {200, 409}
    for run_id in reversed(listed[:200]):
        run, mark = ui.ended(run_id), module_sandbox.root / f"ran-{ids[run_id]}"
        if run["state"] == "CANCELED":
            assert run_id in dropped and (run["started"] or not mark.exists())
        else:
            assert (run["state"], mark.read_text()) == (
                "FAILED" if ids[run_id] % 2 else "SUCCESS",
                "x",
            ), run
    assert "database is locked" not in (module_sandbox.root / "dev.log").read_text()


def test_repeated_bad_tokens_are_cut_short_and_lock_no_one_out(ui):
    stranger = ui.holding("nbp_guess")
    statuses = [stranger.api("GET", "/me").status_code for _ in range(3 * TRIES_PER_MINUTE + 1)]
    assert statuses[0] == 401 and set(statuses) == {401, 429}
    assert len(ui.get("/audit", action="session.bad_token")) == statuses.count(401)
