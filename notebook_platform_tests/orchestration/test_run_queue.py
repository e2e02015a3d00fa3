import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import dagster as dg
import pytest

from notebook_platform.orchestration.features import run_queue
from notebook_platform.orchestration.features.run_queue import RunQueue, job_tags
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform_tests.projects import wait_for

NUMBERS = count()


def workflow(limit):
    keys = {"name": f"w{next(NUMBERS)}", "max_concurrent_runs": limit}
    return Workflow.model_validate({**keys, "tasks": [{"name": "t", "sql": "SELECT 1"}]})


@pytest.fixture(scope="module")
def instance(module_sandbox):
    with open_instance(module_sandbox.project) as instance:
        yield instance


@pytest.fixture
def start(module_sandbox, instance, monkeypatch):
    monkeypatch.setattr(run_queue, "_POLL_SECONDS", 0)

    def start(workflow, run_tags=None):
        run_id = str(uuid.uuid4())
        run_tags = {tags.WORKFLOW: workflow.name, tags.CALLED: run_id, **(run_tags or {})}
        run = instance.add_run(
            dg.DagsterRun(
                workflow.name,
                run_id,
                tags={name: value for name, value in run_tags.items() if value},
                status=dg.DagsterRunStatus.STARTED,
            )
        )
        launch = {"project": module_sandbox.project, "instance": instance, "workflow": workflow}
        return RunQueue(SimpleNamespace(**launch, run_id=run.run_id, tags=run.tags, scratch=None))

    return start


def end(queue):
    instance = queue.run_context.instance
    instance.report_run_failed(instance.get_run_by_id(queue.run_context.run_id))


def test_runs_take_their_turns_in_order(start):
    one = workflow(1)
    first, second, third = start(one), start(one), start(one)
    assert [queue.hold_run() is None for queue in (third, second, first)] == [False, False, True]
    assert start(workflow(1)).hold_run() is None
    end(first)
    assert "max_concurrent_runs: 1" in third.hold_run()
    assert second.hold_run() is None


def test_reexecutions_do_not_inherit_a_place(start, instance):
    one = workflow(1)
    first = start(one)
    assert first.hold_run() is None
    end(first)
    copied = instance.get_run_by_id(first.run_context.run_id).tags
    assert [queue.hold_run() is None for queue in (start(one, copied), start(one, copied))] == [
        True,
        False,
    ]


def test_a_second_nbp_run_waits_for_the_first(module_sandbox, instance):
    sandbox, gate = module_sandbox, module_sandbox.root / "go"
    sandbox.write("wait.py", "import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)")
    sandbox.workflow("real", "tasks: [{name: t, script: wait.py}]")
    processes = [sandbox.start("nbp", "run", "real", "--json") for _ in range(2)]

    def is_one_held():
        runs = instance.get_runs(dg.RunsFilter(job_name="real"))
        logs = (entry for run in runs for entry in instance.all_logs(run.run_id))
        return any("max_concurrent_runs: 1" in entry.message for entry in logs)

    try:
        wait_for(is_one_held, "a run to be queued")
    finally:
        gate.touch()
    results = [json.loads(process.communicate()[0]) for process in processes]

    first, second = sorted(results, key=lambda result: result["started"])
    assert (first["state"], second["state"]) == ("SUCCESS", "SUCCESS")
    assert first["ended"] <= second["started"]


def test_racing_runs_never_exceed_the_limit(start):
    two = workflow(2)
    # Children do not wait behind older runs, so here all of them reach for a place at once.
    queues = [start(two, {tags.CALLER: "parent"}) for _ in range(6)]

    def placed():
        with ThreadPoolExecutor(len(queues)) as pool:
            found = list(pool.map(RunQueue.hold_run, queues)).count(None)
        assert found <= 2
        return found == 2

    wait_for(placed, "both places to be taken")


def test_a_run_never_waits_for_its_caller_and_a_lone_notebook_not_at_all(start):
    one = workflow(1)
    caller = start(one)
    assert caller.hold_run() is None
    assert start(one, {tags.CALLER: caller.run_context.run_id}).hold_run() is None
    assert start(one, {tags.ALONE: "n.ipynb"}).hold_run() is None


def test_a_reexecuted_child_waits_like_any_run(start):
    one = workflow(1)
    caller = start(one)
    assert caller.hold_run() is None
    assert start(one, {tags.CALLER: caller.run_context.run_id, tags.CALLED: "earlier"}).hold_run()


def test_a_run_of_several_workflows_holds_each_place_until_those_tasks_end(start):
    one = workflow(1)
    mixed = start(one, {tags.WORKFLOW: None})
    assert mixed.hold_run() is None
    later = start(one)
    assert later.hold_run()
    mixed.tasks_ended()
    assert later.hold_run() is None


def test_dagsters_queue_knows_the_tag_of_each_limit(instance, sandbox, module_sandbox):
    declared = instance.get_concurrency_config().run_queue_config.tag_concurrency_limits
    limits, project = {one["key"]: one["limit"] for one in declared}, sandbox.project
    keys = (key for limit in (1, 10, 11) for key in job_tags(project, workflow(limit)))
    assert [limits[key] for key in keys] == [1, 10, 12]
    assert job_tags(project, workflow(1000)) == {}
    assert job_tags(project, workflow(1)) != job_tags(module_sandbox.project, workflow(1))
