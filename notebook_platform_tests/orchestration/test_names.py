"""Every name that validates runs, and a workflow that cannot be built spoils no other."""

import json
import keyword
import random

import dagster as dg
import pytest
from dagster._core.definitions.utils import DISALLOWED_NAMES
from dagster._core.remote_representation.external_data import RepositorySnap

from notebook_platform.orchestration import automation
from notebook_platform.orchestration.context.run_config import run_config
from notebook_platform.orchestration.defs import jobs
from notebook_platform.orchestration.state import tags
from notebook_platform.registry.loader import load_registry
from notebook_platform.registry.names import safe_name, settings_key, step_key
from notebook_platform_tests.projects import parameters, states

# Dagster's snapshot reads a property that Dagster itself has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:Property .ScheduleDefinition.environment_vars")

NOTHING = {"condition": {"left": 1, "op": "==", "right": 1}}
HARD = [
    *("01_load", "1", "007", "9 lives", "1e3", "_", "_a", "a_", "a__b", "__ASSET_JOB", "__init__"),
    *("a", "A", "b", "a_b", "A_B", "a b", "a-b", "a.b", "a/b", " a", ".", "..", "*", "a+", 'a"b'),
    *("é", "e\u0301", "数据", "٣", "²", "🙂", "ß", "ss", "İ", "x" * 80, "x" * 81, "x" * 100),
    *("x" * 200, "数" * 200, "9" * 200, "result", "task", "invalid", "default", "self"),
    *("managed_a", "managed__a", "managed_outputs", "io_manager", "a_settings", "nbp_upkeep"),
    *("workflow__1", safe_name("a b"), safe_name("数据")),
]
RESERVED = sorted(DISALLOWED_NAMES | set(keyword.softkwlist))


def write(sandbox, file, **keys):
    keys.setdefault("tasks", [{"name": "t", **NOTHING}])
    sandbox.workflow(file, json.dumps(keys, ensure_ascii=False))


def snapshot(sandbox):
    """Returns what a code server would send to the daemon."""
    repository = jobs.build_definitions(sandbox.project).get_repository_def()
    repository.load_all_definitions()
    return dg.deserialize_value(dg.serialize_value(RepositorySnap.from_def(repository)))


def broken(snap):
    marked = [node for node in snap.asset_nodes if tags.BROKEN in node.metadata]
    return {node.metadata[tags.BROKEN].value: node.description for node in marked}


def write_random_project(sandbox, chance):
    def some(count, fits=lambda name: True):
        hard = chance.sample(list(filter(fits, HARD)), count - count // 3)
        return hard + chance.sample(RESERVED, count // 3)

    def is_table(name):
        return name.isascii() and name.isidentifier() and name[0] != "_" and len(name) <= 100

    def is_parameter(name):
        return all(letter.isalnum() or letter in "_-. " for letter in name)

    tables = {name.lower(): name for name in some(18, is_table) if is_table(name)}
    unwritten, written = chance.sample(list(tables.values()), len(tables)), []
    for index, name in enumerate(some(12)):
        tasks = []
        for task in some(3):
            outputs = [unwritten.pop()] if unwritten and chance.random() < 0.5 else []
            tasks.append(
                {
                    "name": task,
                    "notebook": "n.ipynb",
                    "depends_on": [one["name"] for one in tasks],
                    "inputs": chance.sample(written, min(3, len(written))),
                    "outputs": outputs,
                }
            )
            written += outputs
        *schedules, trigger = some(3)
        write(
            sandbox,
            f"w{index}",
            name=name,
            tasks=tasks,
            parameters=dict.fromkeys(some(3, is_parameter), "text"),
            schedules=[{"name": one, "every": "day"} for one in schedules],
            triggers=[{"name": trigger, "file_arrival": "landing"}],
            window=chance.choice([None, {"every": "day", "start": "2026-01-01"}]),
        )


@pytest.mark.parametrize("seed", range(8))
def test_every_name_that_validates_is_built(sandbox, seed):
    write_random_project(sandbox, random.Random(seed))
    registry = load_registry(sandbox.project)
    valid, snap = registry.workflows, snapshot(sandbox)

    refusals = {error.code for file in registry.files for error in file.errors}
    assert refusals <= {"duplicate-name", "reserved-parameter"}
    assert len(valid) >= 8
    assert {name: why for name, why in broken(snap).items() if name in valid} == {}
    automated = {one.name for one in (*snap.schedules, *snap.sensors)}
    for name, workflow in valid.items():
        job = jobs.build_job(sandbox.project, safe_name(name))
        assert set(job.graph.node_dict) == {step_key(name, task.name) for task in workflow.tasks}
        dg.validate_run_config(job, run_config(workflow, dict.fromkeys(workflow.parameters, "x")))
        for one in (*workflow.schedules, *workflow.triggers):
            assert step_key(name, one.name) in automated


def test_names_that_stored_runs_and_switches_go_by_are_unchanged(sandbox):
    tasks = [{"name": "1st", "notebook": "n.ipynb", "outputs": ["Orders"]}]
    schedules, triggers = {"name": "class", "every": "day"}, {"file_arrival": "landing"}
    write(sandbox, "w", name="a b", tasks=tasks, schedules=schedules, triggers=triggers)
    snap = snapshot(sandbox)
    assert {(node.asset_key.to_user_string(), node.op_name) for node in snap.asset_nodes} == {
        ("a_b_c8687a/1st", "a_b_c8687a__1st"),
        ("orders", "a_b_c8687a__1st"),
    }
    assert [one.name for one in snap.schedules] == ["a_b_c8687a__class_088911"]
    assert [one.name for one in snap.sensors] == ["a_b_c8687a__default", "nbp_upkeep"]
    assert settings_key("a b") == "a_b_c8687a_settings"


def test_an_input_may_spell_the_key_of_an_upstream_task(sandbox):
    first = {"name": "b", "notebook": "n.ipynb", "outputs": ["a_b"]}
    second = {"name": "c", "notebook": "n.ipynb", "depends_on": "b", "inputs": "a_b"}
    write(sandbox, "a", tasks=[first, second])
    nodes = {node.asset_key.to_user_string(): node for node in snapshot(sandbox).asset_nodes}
    parents = {edge.parent_asset_key.to_user_string() for edge in nodes["a/c"].parent_edges}
    assert parents == {"a/b", "a_b"}


@pytest.mark.parametrize("writer", ["works", "is broken"])
def test_an_input_may_be_named_like_a_task(sandbox, writer):
    task = {"name": "t", "notebook": "n.ipynb", "outputs": "orders"}
    write(sandbox, "writer", tasks=[task if writer == "works" else task | {"depends_on": "no"}])
    write(sandbox, "reader", tasks=[{"name": "orders", "notebook": "n.ipynb", "inputs": "orders"}])
    snap = snapshot(sandbox)
    assert "reader" not in broken(snap)
    [node] = [one for one in snap.asset_nodes if one.op_name == "reader__orders"]
    assert [edge.parent_asset_key.path for edge in node.parent_edges] == [["orders"]]


def test_names_that_become_one_in_dagster_are_refused(sandbox):
    twins = ("a b", safe_name("a b"))
    for index, name in enumerate(twins):
        write(sandbox, f"w{index}", name=name)
    write(sandbox, "tasks", tasks=[{"name": name, **NOTHING} for name in twins])
    write(sandbox, "times", schedules=[{"name": name, "every": "day"} for name in twins])
    write(sandbox, "good")
    assert list(load_registry(sandbox.project).workflows) == ["good"]
    found = broken(snapshot(sandbox))
    assert found.keys() == {twins[1], "tasks", "times"}
    assert all('would both be "a_b_c8687a"' in why for why in found.values())


@pytest.mark.parametrize(
    ("owner", "part", "left"),
    [
        (jobs, "_tags", {"bad__s", "bad__t"}),
        (automation, "build_schedules", {"bad__t"}),
        (automation, "build_sensors", {"bad__s"}),
    ],
)
def test_any_exception_breaks_only_its_workflow(sandbox, monkeypatch, owner, part, left):
    stock = getattr(owner, part)
    needs = {"_tags": "tags", "build_schedules": "schedules", "build_sensors": "triggers"}[part]

    def failing(*arguments):
        if arguments[-1].name == "bad" and getattr(arguments[-1], needs):
            raise KeyError("surprise")
        return stock(*arguments)

    monkeypatch.setattr(owner, part, failing)
    for name in ("bad", "good"):
        schedules, triggers = {"name": "s", "every": "day"}, {"name": "t", "file_arrival": "in"}
        write(sandbox, name, tags={"a": "b"}, schedules=schedules, triggers=triggers)
    snap = snapshot(sandbox)
    assert broken(snap) == {"bad": "```\nKeyError: 'surprise'\n```"}
    automated = {one.name for one in (*snap.schedules, *snap.sensors)}
    assert automated == {"good__s", "good__t", "nbp_upkeep", *left}


def test_a_clash_between_workflows_breaks_only_the_later_one(sandbox, monkeypatch):
    def shared_name(workflow, name):
        return name

    monkeypatch.setattr(automation.schedules, "dagster_name", shared_name)
    for name, schedule in zip("abcdef", "xyxzyw", strict=True):
        write(sandbox, name, schedules={"name": schedule, "every": "day"})
    snap = snapshot(sandbox)
    assert broken(snap).keys() == {"c", "e"}
    assert {one.job_name for one in snap.schedules} == set("abdf")


def test_workflows_may_read_each_others_outputs(sandbox):
    for name, other in ("ab", "ba"):
        task = {"name": "t", "notebook": "n.ipynb", "outputs": name, "inputs": other}
        write(sandbox, name, tasks=[task])
    write(sandbox, "good")
    assert "good" not in broken(snapshot(sandbox))


def test_hard_names_run_and_are_repaired(sandbox):
    name, long = "01_" + "x" * 197, "数" * 200
    sandbox.notebook("writes.ipynb", "open(f'{location}/n.txt', 'w').write('7')")
    sandbox.notebook(
        "reads.ipynb",
        parameters("n = 0"),
        "open('mended').close()",
        "dbutils.notebook.exit(open(f'{input_class}/n.txt').read() + dbutils.widgets.get('1 é'))",
    )
    tasks = [
        {"name": "context", "notebook": "writes.ipynb", "outputs": "class"},
        {"name": long, "notebook": "reads.ipynb", "depends_on": "context", "inputs": "class"},
        {"name": "..", **NOTHING},
    ]
    write(sandbox, "w", name=name, tasks=tasks, parameters={"1 é": "a"})
    failed = sandbox.json("run", name, "-p", "1 é=b", code=1)
    assert states(failed) == {"context": "SUCCESS", long: "FAILED", "..": "SUCCESS"}
    sandbox.write("mended", "")
    assert sandbox.json("repair", failed["run_id"])["tasks"][long]["exit_value"] == "7b"
