"""The `dagster` commands give the same results as `nbp run`."""

import json

import dagster as dg
import pytest

from notebook_platform.definitions import load_definitions
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform_tests.outputs.publishers import catalog_of
from notebook_platform_tests.projects import parameters, wait_for

WORKFLOW = """
parameters:
  limit: {type: integer, default: 3, description: How many.}
  day: {type: date, default: 2026-01-31}
  rate: 1.10
tasks:
  - {name: a, notebook: a.ipynb}
  - {name: b, notebook: a.ipynb, depends_on: [a], parameters: {limit: "{{tasks.a.values.limit}}0"}}
  - {name: handler, notebook: a.ipynb, depends_on: [b], run_if: ONE_FAILED}
"""
MODULE = ("-m", "notebook_platform.definitions")
CONFIG = json.dumps({"resources": {"w_settings": {"config": {"parameters": {"limit": 7}}}}})


@pytest.fixture(scope="module")
def box(module_sandbox):
    module_sandbox.workflow("w", WORKFLOW)
    module_sandbox.workflow("other", "parameters: {own: 1}\ntasks: [{name: a, notebook: a.ipynb}]")
    module_sandbox.workflow("broken", "tasks: [{name: a, notebook: a.ipynb, depends_on: [nope]}]")
    module_sandbox.workflow("writer", "tasks: [{name: a, sql: SELECT 1 AS n, outputs: [Rows]}]")
    module_sandbox.notebook(
        "a.ipynb", parameters("limit = 0"), "dbutils.jobs.taskValues.set('limit', limit)"
    )
    return module_sandbox


@pytest.fixture(scope="module")
def dagster(box):
    """Calls `dagster`, and gives the result of the run that it made."""
    # With no queue, a launched run needs no daemon.
    box.write(
        ".nbp/dagster/dagster.yaml",
        """
        telemetry: {enabled: false}
        run_coordinator: {module: dagster._core.run_coordinator, class: DefaultRunCoordinator}
        """,
    )
    with open_instance(box.project) as instance:

        def call(*arguments, code=0, env=None):
            home = {"DAGSTER_HOME": instance.root_directory}
            box.call("dagster", *arguments, code=code, env=home | (env or {}))
            wait_for(lambda: instance.get_runs(limit=1)[0].is_finished, "the run")
            return run_result(instance, instance.get_runs(limit=1)[0].run_id)

        yield call


def ends(result):
    return {name: (task.state, task.values.get("limit")) for name, task in result.tasks.items()}


@pytest.mark.parametrize(
    ("command", "env"),
    [
        (("job", "execute", "-j", "w"), {}),
        (("job", "execute", "-j", "w"), {"NBP_NO_FORK": "1"}),
        (("job", "launch", "-j", "w"), {}),
        (("asset", "materialize", "--select", "group:w"), {}),
    ],
    ids=["execute", "execute-without-forks", "launch", "materialize"],
)
def test_conditions_and_config_hold(box, dagster, command, env):
    result = dagster(*command, *MODULE, "--config", box.write("config.yaml", CONFIG), env=env)
    assert (result.workflow, result.state) == ("w", "SUCCESS")
    assert ends(result) == {
        "a": ("SUCCESS", 7),
        "b": ("SUCCESS", 70),
        "handler": ("EXCLUDED", None),
    }
    assert result.parameters == {"limit": "7", "day": "2026-01-31", "rate": "1.10"}


@pytest.mark.parametrize("selection", ["writer/a", "rows"])
def test_a_task_and_its_outputs_are_materialized_together(box, dagster, selection):
    result = dagster("asset", "materialize", *MODULE, "--select", selection)
    assert list(result.tasks["a"].outputs) == ["Rows"]
    with open_instance(box.project) as instance:
        keys = [dg.AssetKey(["writer", "a"]), dg.AssetKey("rows")]
        latest = instance.get_latest_materialization_events(keys)
    assert [latest[key].run_id for key in keys] == [result.run_id] * 2


def test_a_broken_workflow_fails_with_its_error(dagster):
    result = dagster("job", "execute", "-j", "broken", *MODULE, code=1)
    assert result.tasks["invalid"].error_code == "InvalidWorkflow"
    assert "workflows/broken.yaml:1:" in result.tasks["invalid"].message


def test_tasks_run_beside_a_teams_own_assets(box, dagster):
    box.write(
        "team.py",
        """
        import dagster as dg
        from notebook_platform.definitions import load_definitions

        @dg.asset(deps=[["other", "a"]])
        def after_task():
            open("after_task", "w").close()

        @dg.asset(deps=[["w", "handler"]])
        def after_excluded():
            open("after_excluded", "w").close()

        defs = dg.Definitions.merge(dg.Definitions([after_task, after_excluded]), load_definitions("."))
        """,
    )
    selection = "group:w,group:other,after_task,after_excluded"
    result = dagster("asset", "materialize", "-f", "team.py", "--select", selection)
    assert ends(result)["w.b"] == ("SUCCESS", 30)
    assert ends(result)["other.a"] == ("SUCCESS", 0)
    assert [file.name for file in box.root.glob("after_*")] == ["after_task"]


@pytest.mark.parametrize(
    ("executor", "launch"),
    [
        (
            "",
            (
                "job",
                "execute",
                "-j",
                "own",
                "--config",
                "in_process.yaml",
            ),
        ),
        (
            ", dg.in_process_executor.configured({})",
            ("asset", "materialize", "--select", "first,second"),
        ),
    ],
)
def test_a_teams_own_runs_keep_their_executor(box, dagster, executor, launch):
    box.write(
        "kept.py",
        f"""
        import os
        import dagster as dg
        from notebook_platform.definitions import load_definitions

        @dg.asset
        def first():
            return os.getpid()

        @dg.asset
        def second(first):
            assert first == os.getpid()

        jobs = [dg.define_asset_job("own", [first, second])]
        defs = dg.Definitions.merge(dg.Definitions([first, second], jobs=jobs), load_definitions("."{executor}))
        """,
    )
    box.write("in_process.yaml", "execution: {config: {in_process: {}}}")
    assert dagster(*launch, "-f", "kept.py").state == "SUCCESS"


def test_a_teams_check_and_asset_see_what_their_run_published(sandbox, tmp_path):
    sandbox.write("platform.yaml", "environments: {dev: {default: true}, prod: {}}")
    sandbox.workflow(
        "w",
        """
        tasks:
          - {name: write, sql: SELECT $environment AS name, outputs: Orders}
          - {name: after, sql: SELECT 1, inputs: Orders, depends_on: write, outputs: Later}
        """,
    )
    sandbox.write(
        "team.py",
        """
        import dagster as dg
        from notebook_platform.definitions import load_definitions

        @dg.asset_check(asset="orders", blocking=True)
        def never(orders):
            open("seen", "w").write(orders.name[0])
            return dg.AssetCheckResult(passed=False)

        defs = dg.Definitions.merge(dg.Definitions(asset_checks=[never]), load_definitions("."))
        """,
    )
    sandbox.write("prod.yaml", "resources: {w_settings: {config: {environment: prod}}}")
    launch = ("job", "execute", "-f", "team.py", "-j", "w", "-c", "prod.yaml")
    sandbox.call("dagster", *launch, code=1, env={"DAGSTER_HOME": str(tmp_path)})
    assert (sandbox.root / "seen").read_text() == "prod"
    assert catalog_of(sandbox, "prod").names() == ["orders"]


@pytest.fixture(scope="module")
def definitions(box):
    return load_definitions(box.root)


def test_the_launchpad_has_this_workflows_typed_parameters_only(definitions):
    job = definitions.resolve_job_def("w")
    resources = job.run_config_schema.config_type.fields["resources"].config_type.fields
    assert set(resources) == {"io_manager", "w_settings"}
    assert resources["w_settings"].default_value["config"]["parameters"] == {
        "limit": 3,
        "day": "2026-01-31",
        "rate": 1.1,
    }
    with pytest.raises(dg.DagsterInvalidConfigError, match="limit"):
        dg.validate_run_config(job, json.loads(CONFIG.replace("7", '"7"')))


def test_a_task_is_an_asset_whose_op_has_dagstermills_tags(box, definitions):
    asset = definitions.resolve_assets_def(["w", "b"])
    assert asset.dependency_keys == {dg.AssetKey(["w", "a"])}
    assert (asset.op.tags["kind"], asset.op.tags["notebook_path"]) == (
        "ipynb",
        str(box.root / "a.ipynb"),
    )


def test_a_broken_workflow_shows_its_error(definitions):
    assert 'depends on "nope"' in definitions.resolve_job_def("broken").description


def test_tasks_refuse_to_run_where_conditions_would_not_apply(definitions):
    result = definitions.resolve_job_def("other").execute_in_process(raise_on_error=False)
    assert "execute_job" in result.failure_data_for_node("other__a").error.message
