"""Each role tries each action, in the web UI's GraphQL and in the API, on a real server.

Its queue starts nothing, so a launch costs no worker.
"""

import json
from dataclasses import dataclass
from itertools import count
from urllib.parse import urlencode

import dagster as dg
import pytest
from dagster_graphql.schema import create_schema
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from notebook_platform.access.roles import Action
from notebook_platform.dagster_compat.backfills import BulkActionStatus
from notebook_platform.orchestration.state.instance import LOCATION_NAME, open_instance
from notebook_platform.server.ui.mutations import HARMLESS, MUTATIONS
from notebook_platform.service import Platform
from notebook_platform.service.audit import AuditFilter
from notebook_platform_tests.server.team import write_project
from notebook_platform_tests.web_ui import REPOSITORY, WebUi, serving

pytestmark = pytest.mark.service

ROLES = ["viewer", "operator", "editor", "admin"]
NAMES = count()


@dataclass
class Team:
    """The server, as its owner, and the runs that it began with."""

    ui: WebUi
    instance: dg.DagsterInstance
    platform: Platform
    runs: dict

    def queued(self, workflow="sales", environment="prod"):
        return self.ui.start(workflow, environment=environment)

    def canceled(self, workflow="sales", environment="prod"):
        run = self.instance.get_run_by_id(self.queued(workflow, environment))
        self.instance.report_run_canceled(run)
        return run.run_id

    def backfill(self, status=BulkActionStatus.REQUESTED, environment="prod"):
        body = {"from": "2024-01-01", "to": "2024-01-01", "environment": environment}
        made = self.ui.api("POST", "/workflows/sales/backfills", body).json()["backfill_id"]
        self.instance.update_backfill(self.instance.get_backfill(made).with_status(status))
        return made

    def state_id(self, name):
        query = "query($s: InstigationSelector!) {instigationStateOrError(instigationSelector: $s) {... on InstigationState {id}}}"
        return self.ui.ask(query, s={**REPOSITORY, "name": name})["instigationStateOrError"]["id"]

    def new_schedule(self):
        body = {
            "workflow": "sales",
            "name": f"s{next(NAMES)}",
            "cron": "0 5 29 2 *",
            "environment": "prod",
        }
        assert self.ui.api("POST", "/schedules", body).ok
        return {key: body[key] for key in ("workflow", "name")}

    def new_token(self):
        self.ui.with_role(name := f"t{next(NAMES)}", "viewer")
        return name

    def same_file(self):
        file = self.ui.get("/workflows/sales/file")
        return {key: file[key] for key in ("text", "revision")}

    def logged(self, user):
        return self.platform.audit.list(AuditFilter(user=f"token:{user}"), limit=1000)


@pytest.fixture(scope="module")
def team(module_sandbox):
    write_project(module_sandbox, starts_runs=False)
    places = [("sales", "dev"), ("sales", "prod"), ("wages", "dev")]
    runs = {(name, env): module_sandbox.json("run", name, "--env", env) for name, env in places}
    with serving(module_sandbox) as ui, open_instance(module_sandbox.project) as instance:
        yield Team(ui, instance, Platform(module_sandbox.root), runs)


@pytest.fixture(scope="module")
def people(team):
    return {role: team.ui.with_role(role, role) for role in ROLES} | {
        "dev_admin": team.ui.with_role("dev_admin", "admin", environments=["dev"]),
        "wages_admin": team.ui.with_role("wages_admin", "admin", workflows=["wages"]),
        "prod_sales_admin": team.ui.with_role(
            "prod_sales_admin", "admin", workflows=["sales"], environments=["prod"]
        ),
        "dev_operator": team.ui.with_role(
            "dev_operator", "operator", environments=["dev"], workflows=["sales"]
        ),
    }


def config(environment="prod", workflow="sales", **more):
    return {"resources": {f"{workflow}_settings": {"config": {"environment": environment, **more}}}}


def tags(**given):
    return [{"key": key, "value": value} for key, value in given.items()]


def execution(job="sales", run_config=None, metadata=None, assets=None, **given):
    selector = {**REPOSITORY, "jobName": job, "assetSelection": assets}
    metadata = {"tags": tags(**{"dagster/partition": "2024-01-01"}, **given), **(metadata or {})}
    return {
        "selector": selector,
        "runConfigData": run_config or config(),
        "executionMetadata": metadata,
    }


def again(run_id, **more):
    return {"parentRunId": run_id, "strategy": "ALL_STEPS", **more}


def job_backfill(run_config=None, **more):
    selector = {"partitionSetName": "sales_partition_set", "repositorySelector": REPOSITORY}
    return {
        "selector": selector,
        "partitionNames": ["2024-01-02"],
        "runConfigData": run_config or config(),
        **more,
    }


SCHEMA = create_schema().graphql_schema


def mutate(ui, name, **arguments):
    """Returns `allowed`, `refused`, or the answer if it is neither."""
    field = SCHEMA.mutation_type.fields[name]
    declared = ", ".join(f"${key}: {field.args[key].type}" for key in arguments)
    used = ", ".join(f"{key}: ${key}" for key in arguments)
    shown = "" if str(field.type) == "Boolean!" else "{__typename}"
    if name == "launchMultipleRuns":
        shown = (
            "{__typename ... on LaunchMultipleRunsResult {launchMultipleRunsResult {__typename}}}"
        )
    answer = ui.graphql(
        f"mutation{f'({declared})' * bool(used)} {{{name}{f'({used})' * bool(used)} {shown}}}",
        **arguments,
    )
    if answer.status_code == 403 or "UnauthorizedError" in answer.text:
        return "refused"
    is_good = answer.ok and not any(
        word in answer.text for word in ('Error"', 'Invalid"', 'Failure"')
    )
    return "allowed" if is_good else answer.text


def outcome(answer):
    return "allowed" if answer.ok else "refused" if answer.status_code == 403 else answer.text


SCHEDULE = {**REPOSITORY, "scheduleName": "sales__in_prod"}
SENSOR = {**REPOSITORY, "sensorName": "sales__files"}
TASK = {"path": ["sales", "count"]}
SELECTED = {"workflow": "sales", "name": "in_prod"}
RANGE = {"from": "2024-01-01", "to": "2024-01-02", "environment": "prod"}

# Each is done to "sales" in "prod". `wide` ones reach further, so a role limited to that fails.
UI = [
    ("operator", "launchRun", lambda t: {"executionParams": execution()}),
    ("operator", "launchPipelineExecution", lambda t: {"executionParams": execution()}),
    ("operator", "launchRun", lambda t: {"executionParams": execution("__ASSET_JOB", assets=[TASK])}),
    ("operator", "launchMultipleRuns", lambda t: {"executionParamsList": [execution()]}),
    ("operator", "launchRunReexecution", lambda t: {"reexecutionParams": again(t.canceled())}),
    ("operator", "launchPipelineReexecution", lambda t: {"reexecutionParams": again(t.canceled())}),
    ("operator", "terminateRun", lambda t: {"runId": t.queued()}),
    ("operator", "terminatePipelineExecution", lambda t: {"runId": t.queued()}),
    ("operator", "terminateRuns", lambda t: {"runIds": [t.queued()]}),
    ("operator", "launchPartitionBackfill", lambda t: {"backfillParams": job_backfill()}),
    ("operator", "launchPartitionBackfill", lambda t: {"backfillParams": job_backfill(selector=None, assetSelection=[TASK])}),
    ("operator", "cancelPartitionBackfill", lambda t: {"backfillId": t.backfill()}),
    ("operator", "resumePartitionBackfill", lambda t: {"backfillId": t.backfill(BulkActionStatus.FAILED)}),
    ("operator", "reexecutePartitionBackfill", lambda t: {"reexecutionParams": again(t.backfill(BulkActionStatus.FAILED))}),
    ("operator", "stopRunningSchedule", lambda t: {"id": t.state_id("sales__in_prod")}),
    ("operator", "startSchedule", lambda t: {"scheduleSelector": SCHEDULE}),
    ("operator", "resetSchedule", lambda t: {"scheduleSelector": SCHEDULE}),
    ("operator", "scheduleDryRun", lambda t: {"selectorData": SCHEDULE, "timestamp": 1709179200}),
    ("operator", "stopSensor", lambda t: {"id": t.state_id("sales__files")}),
    ("operator", "startSensor", lambda t: {"sensorSelector": SENSOR}),
    ("operator", "resetSensor", lambda t: {"sensorSelector": SENSOR}),
    ("operator", "sensorDryRun", lambda t: {"selectorData": SENSOR, "cursor": None}),
    ("editor", "setSensorCursor", lambda t: {"sensorSelector": SENSOR}),
    ("editor wide", "reportRunlessAssetEvents", lambda t: {"eventParams": {"eventType": "ASSET_OBSERVATION", "assetKey": {"path": ["outside"]}}}),
    ("editor wide", "reportAssetCheckEvaluations", lambda t: {"eventParams": {"assetKey": {"path": ["outside"]}, "checkName": "a", "passed": True}}),
    ("admin", "deleteRun", lambda t: {"runId": t.canceled()}),
    ("admin", "deletePipelineRun", lambda t: {"runId": t.canceled()}),
    ("admin wide", "wipeAssets", lambda t: {"assetPartitionRanges": [{"assetKey": {"path": ["outside"]}}]}),
    ("admin wide", "setAutoMaterializePaused", lambda t: {"paused": True}),
    ("admin wide", "startSensor", lambda t: {"sensorSelector": {**REPOSITORY, "sensorName": "nbp_upkeep"}}),
]  # fmt: skip
API = [
    ("viewer", "GET /runs/{run}", lambda t: {"run": t.runs["sales", "prod"]["run_id"]}),
    ("viewer", "GET /runs/{run}/logs", lambda t: {"run": t.runs["sales", "prod"]["run_id"]}),
    ("viewer", "GET /runs/{run}/log?task=count&attempt=attempt-1", lambda t: {"run": t.runs["sales", "prod"]["run_id"]}),
    ("viewer", "GET /runs/{run}/report", lambda t: {"run": t.runs["sales", "prod"]["run_id"]}),
    ("viewer", "GET /backfills/{backfill}", lambda t: {"backfill": t.backfill()}),
    ("viewer", "GET /outputs/{name}?environment=prod", lambda t: {"name": "sales_rows"}),
    ("viewer", "GET /outputs/{name}/rows?environment=prod", lambda t: {"name": "sales_rows"}),
    ("viewer", "GET /schedules/next?workflow=sales&name=in_prod", lambda t: {}),
    ("viewer", "GET /schedules/history?workflow=sales&name=in_prod", lambda t: {}),
    ("operator", "POST /workflows/{name}/runs", lambda t: {"body": {"environment": "prod"}}),
    ("operator", "POST /runs/{run}/repair", lambda t: {"run": t.canceled()}),
    ("operator", "POST /runs/{run}/cancel", lambda t: {"run": t.queued()}),
    ("operator", "POST /workflows/{name}/backfills", lambda t: {"body": RANGE}),
    ("operator", "POST /backfills/{backfill}/cancel", lambda t: {"backfill": t.backfill()}),
    ("operator", "POST /schedules/pause", lambda t: {"body": SELECTED}),
    ("operator", "POST /schedules/resume", lambda t: {"body": SELECTED}),
    ("editor", "POST /schedules", lambda t: {"body": {"workflow": "sales", "cron": "0 6 29 2 *", "environment": "prod"}}),
    ("editor", "PATCH /schedules", lambda t: {"body": {**SELECTED, "cron": "0 7 29 2 *"}}),
    ("editor", "DELETE /schedules?{query}", lambda t: {"query": urlencode(t.new_schedule())}),
    ("editor", "POST /outputs/{name}/rollback", lambda t: {"name": "sales_rows", "body": {"to": 1, "environment": "prod"}}),
    ("editor wide", "PUT /workflows/{name}/file", lambda t: {"body": t.same_file()}),
    ("editor wide", "POST /workflows/{name}/versions", lambda t: {}),
    ("editor wide", "POST /schedules/clone", lambda t: {"body": {"workflow": "sales"}}),
    ("admin", "DELETE /runs/{run}", lambda t: {"run": t.canceled()}),
    ("admin wide", "GET /tokens", lambda t: {}),
    ("admin wide", "POST /tokens", lambda t: {"body": {"name": f"t{next(NAMES)}", "role": "admin"}}),
    ("admin wide", "DELETE /tokens/{name}", lambda t: {"name": t.new_token()}),
    ("admin wide", "GET /audit", lambda t: {}),
]  # fmt: skip
LISTS = ["/me", "/workflows", "/runs", "/schedules", "/outputs", "/compute", "/validation"]
DEFINITIONS = ["", "/file", "/versions", "/compute"]
TRIED = [*ROLES, "dev_admin", "wages_admin", "prod_sales_admin"]


def try_each(team, people, needs, prepare, attempt, *, is_logged):
    role, *wide = needs.split()
    allowed = ROLES[ROLES.index(role) :] + ([] if wide else ["prod_sales_admin"])
    expected = {name: "allowed" if name in allowed else "refused" for name in TRIED}
    found, logged, given = {}, {}, None
    for name in TRIED:
        given = given or prepare(team)
        before = len(team.logged(name))
        found[name] = attempt(people[name], dict(given))
        entries = team.logged(name)
        logged[name] = [one.outcome for one in entries[: len(entries) - before]]
        if (
            name == "viewer"
            and is_logged
            and not wide
            and not given.keys() & {"backfillParams", "reexecutionParams"}
        ):
            assert entries[0].workflows == ["sales"] or "__ASSET_JOB" in entries[0].workflows
        given = given if found[name] == "refused" or role == "viewer" else None
    assert found == expected
    if is_logged:
        assert logged == {name: [one] for name, one in expected.items()}


@pytest.mark.parametrize(("needs", "name", "prepare"), UI, ids=[row[1] for row in UI])
def test_each_role_tries_each_mutation(team, people, needs, name, prepare):
    def attempt(ui, arguments):
        return mutate(ui, name, **arguments)

    try_each(team, people, needs, prepare, attempt, is_logged="DryRun" not in name)


def test_a_limited_reader_sees_only_its_own_runs_in_the_ui(team, people):
    ui, own = people["dev_operator"], team.runs["sales", "dev"]["run_id"]
    query = """query($id: ID!) {
      runOrError(runId: $id) {__typename}
      runGroupOrError(runId: $id) {__typename}
      logsForRun(runId: $id) {... on EventConnection {events {... on MessageEvent {message}}}}
    }"""
    lists = """{
      runsOrError {... on Runs {results {id}}}
      runIdsOrError {... on RunIds {results}}
      runsFeedOrError(limit: 1, view: RUNS) {... on RunsFeedConnection {results {id}}}
      runTagsOrError(tagKeys: ["user"]) {... on RunTags {tags {values}}}
      partitionBackfillsOrError {... on PartitionBackfills {results {id}}}
      repositoriesOrError {... on RepositoryConnection {nodes {jobs {name runs {id}} schedules {name}}}}
      assetNodes {
        latest: assetMaterializations(limit: 1) {runId}
        assetMaterializations {runId metadataEntries {label}}
        latestMaterializationByPartition(partitions: ["2024-01-03"]) {runId}
      }
      assetsLatestInfo(assetKeys: [{path: ["sales", "count"]}, {path: ["wages", "count"]}]) {
        latestRun {id} latestMaterialization {runId}
      }
    }"""
    seen, everything = ui.ask(lists), json.dumps(people["viewer"].ask(lists))
    assert seen["runsOrError"]["results"] == seen["runsFeedOrError"]["results"] == [{"id": own}]
    assert seen["partitionBackfillsOrError"]["results"] == seen["runTagsOrError"]["tags"] == []
    assert "wages" not in json.dumps(seen["repositoriesOrError"]) and own in json.dumps(
        seen["assetNodes"]
    )
    assert [one["latest"] for one in seen["assetNodes"] if one["latest"]] == [[{"runId": own}]] * 2
    assert seen["repositoriesOrError"]["nodes"][0]["schedules"] == [{"name": "sales__in_dev"}]
    for run in team.runs.values():
        run_id, is_own = run["run_id"], run["run_id"] == own
        assert run_id in everything and (run_id in json.dumps(seen)) == is_own
        answer = ui.ask(query, id=run_id)
        kinds = [answer[field]["__typename"] for field in ("runOrError", "runGroupOrError")]
        assert (kinds == ["Run", "RunGroup"]) == bool(answer["logsForRun"]) == is_own
        [log] = (team.platform.root / ".nbp/dagster/storage" / run_id).rglob("*.out")
        key = [run_id, "compute_logs", log.stem]
        captured = ui.graphql(
            "query($key: [String!]!) {capturedLogs(logKey: $key) {stdout}}", key=key
        )
        assert ("printed in" in captured.text) == is_own
        notebook = run["tasks"]["count"]["notebook"]
        for path in (
            f"/logs/{'/'.join(key)}/out",
            f"/download_debug/{run_id}",
            f"/notebook?{urlencode({'path': notebook, 'repoLocName': LOCATION_NAME})}",
        ):
            assert ui.send("GET", path)[0] == (200 if is_own else 403), path
        if not is_own:
            assert ui.send("GET", f"/logs/{own}/../{'/'.join(key)}/out")[0] == 403
            around = notebook.replace(run_id, f"{own}/../{run_id}")
            assert ui.send("GET", f"/notebook?{urlencode({'path': around})}")[0] == 403
        with socket_of(ui) as socket:
            follow = 'subscription {pipelineRunLogs(runId: "%s") {__typename}}'
            socket.send(
                json.dumps({"type": "start", "id": "1", "payload": {"query": follow % run_id}})
            )
            assert ("SubscriptionSuccess" in socket.recv()) == is_own


def test_a_limited_reader_sees_only_its_own_in_the_apis_lists(team, people):
    ui = people["dev_operator"]
    assert [one["run_id"] for one in ui.get("/runs", limit=1)] == [
        team.runs["sales", "dev"]["run_id"]
    ]
    assert [one["name"] for one in ui.get("/workflows")] == ["sales"]
    assert [one["name"] for one in ui.get("/outputs")] == ["sales_rows"]
    assert [(one["workflow"], one["name"]) for one in ui.get("/schedules")] == [("sales", "in_dev")]
    assert all(people["viewer"].get(path) and ui.get(path) for path in LISTS)
    for path in DEFINITIONS:
        statuses = [
            ui.api("GET", f"/workflows/{name}{path}").status_code for name in ("sales", "wages")
        ]
        assert statuses == [403 if path == "/file" else 200, 403]
    assert [one.request("GET", "/metrics").status_code for one in (people["viewer"], ui)] == [
        200,
        403,
    ]


def test_only_admins_see_the_instances_settings_and_viewers_get_no_buttons(people):
    query = "{instance {info} permissions {permission value}}"
    answers = {role: people[role].ask(query) for role in ROLES}
    assert [role for role in ROLES if answers[role]["instance"]["info"]] == ["admin"]
    enabled = [sum(one["value"] for one in answers[role]["permissions"]) for role in ROLES]
    assert enabled[0] == 0 and enabled == sorted(set(enabled))


def test_a_switch_outside_a_role_is_greyed_out(people):
    query = "query($s: InstigationSelector!) {instigationStateOrError(instigationSelector: $s) {... on InstigationState {hasStartPermission hasStopPermission}}}"
    for name, is_enabled in (("sales__in_dev", True), ("sales__in_prod", False)):
        [state] = people["dev_operator"].ask(query, s={**REPOSITORY, "name": name}).values()
        assert list(state.values()) == [is_enabled] * 2


def test_a_launch_cannot_get_round_its_limits(team, people):
    ui, prod = people["dev_operator"], team.runs["sales", "prod"]["run_id"]
    dev = team.canceled(environment="dev")
    family = {"parentRunId": prod, "rootRunId": prod}
    both = config("dev") | {
        "resources": config("dev")["resources"] | config("dev", "wages")["resources"]
    }
    launches = {
        "as YAML text": execution(
            run_config="resources: {sales_settings: {config: {environment: prod}}}"
        ),
        "by a workflow's tag": execution(
            "wages", config("dev", "wages"), **{"nbp/workflow": "sales"}
        ),
        "with another's assets": execution(
            "__ASSET_JOB", both, assets=[TASK, {"path": ["wages", "count"]}]
        ),
        "with another's results": execution(run_config=config("dev"), metadata=family),
        "to another database": execution(
            run_config=config("dev", notebook_parameters={"database": "prod"})
        ),
        "with any code": execution(run_config=config("dev"), **{"nbp/version": "some-branch"}),
        "into any folder": execution(
            run_config={
                "resources": config("dev")["resources"]
                | {"io_manager": {"config": {"base_dir": "elsewhere"}}}
            }
        ),
        "in any pod": execution(run_config=config("dev"), **{"dagster-k8s/config": "{}"}),
        "as another account": execution(
            run_config=config("dev"), **{".dagster/nbp_callers_account": "x"}
        ),
    }
    before = team.instance.get_runs_count(dg.RunsFilter(tags={"user": "token:dev_operator"}))
    found = {way: mutate(ui, "launchRun", executionParams=one) for way, one in launches.items()}
    moved = execution(metadata={"parentRunId": dev, "rootRunId": dev})
    found["by re-executing elsewhere"] = mutate(ui, "launchRunReexecution", executionParams=moved)
    found["by a re-execution's tags"] = mutate(
        ui,
        "launchRunReexecution",
        reexecutionParams=again(dev, extraTags=tags(**{"nbp/version": "x"})),
    )
    for way, more in {
        "by a backfill's tags": {"tags": tags(**{"nbp/version": "x"})},
        "by backfilling from failure": {"fromFailure": True},
    }.items():
        found[way] = mutate(
            ui, "launchPartitionBackfill", backfillParams=job_backfill(config("dev"), **more)
        )
    for way, body in {
        "the API's version": {"version": "x"},
        "its database": {"parameters": {"database": "x"}},
    }.items():
        found[way] = outcome(ui.api("POST", "/workflows/sales/runs", body))
    assert found == dict.fromkeys(found, "refused")
    assert (
        team.instance.get_runs_count(dg.RunsFilter(tags={"user": "token:dev_operator"})) == before
    )
    aliased = "mutation($a: ExecutionParams!, $b: ExecutionParams!) {a: launchRun(executionParams: $a) {__typename} ...M} fragment M on Mutation {b: launchRun(executionParams: $b) {__typename}}"
    answer = ui.ask(aliased, a=execution(run_config=config("dev")), b=execution())
    assert [one["__typename"] for one in answer.values()] == [
        "LaunchRunSuccess",
        "UnauthorizedError",
    ]


def test_a_run_shows_who_really_launched_it(team, people):
    def latest(**wanted):
        return team.instance.get_runs(dg.RunsFilter(tags=wanted), limit=1)[0].tags

    forged = {
        "user": "ada",
        "nbp/workflow": "wages",
        "nbp/run_as": "x",
        "dagster/schedule_name": "x",
        "team": "a",
    }
    assert mutate(people["operator"], "launchRun", executionParams=execution(**forged)) == "allowed"
    stored = latest(team="a")
    assert [stored.get(key) for key in forged] == ["token:operator", "sales", None, None, "a"]
    parent = team.canceled()
    asked = again(parent, extraTags=tags(user="ada"))
    assert mutate(people["editor"], "launchRunReexecution", reexecutionParams=asked) == "allowed"
    assert latest(**{"dagster/parent_run_id": parent})["user"] == "token:editor"


def test_a_repeated_backfill_keeps_its_environment(team, people):
    first = team.backfill(BulkActionStatus.FAILED)
    assert (
        mutate(people["operator"], "reexecutePartitionBackfill", reexecutionParams=again(first))
        == "allowed"
    )
    [second] = team.instance.get_backfills(limit=1)
    assert (second.tags["dagster/parent_backfill_id"], second.tags["user"]) == (
        first,
        "token:operator",
    )
    assert second.run_config == config()


def socket_of(ui):
    url = f"{ui.url.replace('http', 'ws')}/graphql"
    return connect(
        url,
        subprotocols=["graphql-ws"],
        proxy=None,
        open_timeout=120,
        additional_headers=ui.headers,
    )


def test_a_socket_changes_nothing_and_closes_with_its_token(team):
    ui, run_id = team.ui.with_role("brief", "admin"), team.canceled()
    with socket_of(ui) as socket:
        query = 'mutation {deleteRun(runId: "%s") {__typename}}'
        socket.send(json.dumps({"type": "start", "id": "1", "payload": {"query": query % run_id}}))
        assert json.loads(socket.recv())["type"] == "error" and team.instance.has_run(run_id)
        team.platform.tokens.revoke("brief")
        assert ui.api("GET", "/me").status_code == 401
        with pytest.raises(ConnectionClosed):
            socket.recv(120)


# These change the workflows' files, which reloads the code under the tests above.
@pytest.mark.parametrize(("needs", "route", "prepare"), API, ids=[row[1] for row in API])
def test_each_role_tries_each_route(team, people, needs, route, prepare):
    method, path = route.split()

    def attempt(ui, given):
        return outcome(ui.api(method, path.format(**{"name": "sales", **given}), given.get("body")))

    try_each(team, people, needs, prepare, attempt, is_logged=method != "GET")


def test_reloading_takes_an_editor(people):
    assert mutate(people["operator"], "reloadWorkspace") == "refused"
    location = {"repositoryLocationName": LOCATION_NAME}
    assert mutate(people["operator"], "reloadRepositoryLocation", **location) == "refused"
    assert mutate(people["editor"], "reloadRepositoryLocation", **location) == "allowed"


def test_the_tables_leave_out_no_mutation_and_no_route(team, people):
    tried = {row[1] for row in UI} | {"reloadWorkspace", "reloadRepositoryLocation"}
    assert tried >= MUTATIONS.keys()
    others = SCHEMA.mutation_type.fields.keys() - MUTATIONS.keys() - set(HARMLESS)
    samples = {
        "String!": "x",
        "Int!": 1,
        "Boolean!": True,
        "[String!]!": [],
        "RepositorySelector!": REPOSITORY,
    }
    for name in others:
        needed = SCHEMA.mutation_type.fields[name].args.items()
        arguments = {key: samples[str(one.type)] for key, one in needed if str(one.type) in samples}
        assert mutate(people["editor"], name, **arguments) == "refused", name
        assert team.logged("editor")[0].action == Action.ADMINISTER.label
    paths = team.ui.get("/openapi.json")["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    reads = {
        f"GET {path}" for path in (*LISTS, *(f"/workflows/{{name}}{one}" for one in DEFINITIONS))
    }
    assert routes == reads | {row[1].partition("?")[0] for row in API}
