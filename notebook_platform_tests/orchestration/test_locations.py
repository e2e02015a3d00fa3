"""Projects that share an instance, and that are moved or copied."""

import shutil

import dagster as dg
import pytest
from dagster._core.remote_origin import RemoteJobOrigin
from dagster._grpc import server

from notebook_platform.base.errors import NbpError
from notebook_platform.dagster_compat.instigators import Instigators
from notebook_platform.dagster_compat.runs import repository_origin
from notebook_platform.definitions import load_definitions
from notebook_platform.orchestration.automation.status import Status
from notebook_platform.orchestration.runs.start import start_repair, start_run
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.identity import rebased
from notebook_platform.orchestration.state.instance import LOCATION_NAME, open_instance
from notebook_platform.orchestration.state.locations import location_of
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.models.schedules import Schedule
from notebook_platform.registry.project import Project
from notebook_platform_tests.projects import Sandbox

DAILY = Schedule(every="day")


@pytest.fixture
def instance(tmp_path):
    (tmp_path / "home").mkdir()
    with dg.instance_for_test(temp_dir=str(tmp_path / "home")) as made:
        yield made


@pytest.fixture
def projects(tmp_path):
    for name in "ab":
        (tmp_path / name / ".nbp").mkdir(parents=True)
    return [Project(tmp_path.resolve() / name) for name in "ab"]


def are_on(instance, *projects):
    return [Status(project, instance).is_on("w", DAILY) for project in projects]


def add_scheduled_run(instance, project):
    facts = {"dagster/schedule_name": "w__default", tags.TRIGGER_TYPE: "periodic"}
    origin = RemoteJobOrigin(repository_origin(LOCATION_NAME), "w")
    facts[tags.PROJECT] = str(project.root)
    return instance.add_run(dg.DagsterRun("w", tags=facts, remote_job_origin=origin))


def test_a_switch_is_one_projects_and_follows_it(instance, projects):
    first, second = projects
    Status(first, instance).turn("w", DAILY, on=False)
    add_scheduled_run(instance, first)
    assert are_on(instance, first, second) == [False, True]
    assert Status(second, instance).history("w", DAILY, 5) == []
    assert location_of(first, instance).key_prefix != location_of(second, instance).key_prefix

    moved = Project(first.root.rename(first.root.with_name("moved")))
    second = Project(second.root.rename(first.root))
    assert are_on(instance, second, moved) == [True, False]

    copy = Project(shutil.copytree(moved.root, first.root.with_name("copy")))
    assert are_on(instance, copy, moved) == [True, False]


def test_a_moved_projects_runs_stay_its_own(instance, projects):
    first, second = projects
    are_on(instance, first, second)
    run = add_scheduled_run(instance, first)
    moved = Project(first.root.rename(first.root.with_name("moved")))
    are_on(instance, second, moved)
    assert (is_own(moved, run), is_own(second, run)) == (True, False)
    assert not first.root.exists()


def test_a_newcomer_does_not_take_the_state_that_was_stored_before(instance, projects):
    served, newcomer = projects
    Instigators(instance, LOCATION_NAME).set_switch(
        "w__default", "0 0 * * *", on=False, was_on=True
    )
    add_scheduled_run(instance, served)
    assert are_on(instance, newcomer, served) == [True, False]


def test_a_workspace_may_name_a_location_but_not_as_another_projects(instance, projects):
    first, second = projects
    assert location_of(first, instance).name == LOCATION_NAME
    with pytest.raises(NbpError, match="location_name: b"):
        location_of(second, instance, LOCATION_NAME)
    location_of(second, instance, "team")
    assert location_of(second, instance).name == "team"


def test_a_copy_that_holds_its_instance_keeps_its_switches(sandbox, tmp_path):
    with open_instance(sandbox.project) as instance:
        Status(sandbox.project, instance).turn("w", DAILY, on=False)
    copy = Project(shutil.copytree(sandbox.root, tmp_path / "copy"))
    with open_instance(copy) as instance:
        assert are_on(instance, copy) == [False]


def test_only_paths_inside_a_former_root_are_rebased():
    data = {"files": ["/a/x", "/a", "/ab/x", "/a/new/x", "see /a/x", 1]}
    expected = ["/a/new/x", "/a/new", "/ab/x", "/a/new/x", "see /a/x", 1]
    assert rebased(data, ["/a"], "/a/new") == {"files": expected}


def test_a_run_is_shown_and_repaired_after_a_move(sandbox, tmp_path, monkeypatch):
    sandbox.notebook(
        "a.ipynb", "import os; dbutils.jobs.taskValues.set('file', os.getcwd() + '/a')"
    )
    sandbox.workflow(
        "w",
        """
        parameters: {n: x}
        tasks:
          - {name: a, notebook: a.ipynb}
          - {name: b, depends_on: a, condition: {left: '{{job.parameters.n}}', op: '>', right: 0}}
          - name: c
            depends_on: b
            sql: SELECT :kept AS kept, :arrived AS arrived
            parameters:
              kept: '{{tasks.a.values.file}}'
              arrived: '{{job.trigger.file_arrival.location}}'
        """,
    )
    facts = tags.spread(tags.TRIGGER_DETAILS, {"file_arrival": {"location": f"{sandbox.root}/in"}})
    with open_instance(sandbox.project) as instance:
        run = start_run(sandbox.project, instance, load_workflow(sandbox.project, "w"), tags=facts)
    moved = Sandbox(sandbox.root.rename(tmp_path.resolve() / "moved"))

    with open_instance(moved.project) as instance:
        repair = start_repair(moved.project, instance, run.run_id, parameters={"n": "1"})

    row = repair.tasks["c"].output["first_row"]
    assert row == {"kept": f"{moved.root}/a", "arrived": f"{moved.root}/in"}
    assert repair.tasks["a"].notebook.startswith(str(moved.root))
    monkeypatch.setattr(server, "get_notebook_data", server.get_notebook_data)
    load_definitions(moved.root)
    assert b"taskValues" in server.get_notebook_data(run.tasks["a"].notebook)
