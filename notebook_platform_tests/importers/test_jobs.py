"""What each of a job's settings becomes, and what the report says of it."""

import pytest

from notebook_platform.importers.databricks.automation import time_zone
from notebook_platform.importers.databricks.node_types import cores_of, gpus_of
from notebook_platform.importers.databricks.portability import incompatibilities
from notebook_platform.validation.project import validate

LOAD = "notebook_task: {notebook_path: ../src/load.py}"
NOTEBOOK = "# Databricks notebook source\n"


def errors(bundle):
    return [str(found) for found in validate(bundle.project) if found.severity == "error"]


def test_each_supported_task_type_is_mapped(bundle):
    bundle.write("src/tool.py", "print(1)")
    bundle.write("src/count.sql", "SELECT :day")
    bundle.job(f"tasks: [{{task_key: t, {LOAD}}}]", key="child")
    bundle.job(
        """
        tasks:
          - task_key: load-all
            notebook_task: {notebook_path: ../src/load, base_parameters: {code: 007, run: "{{run_id}}"}}
            max_retries: -1
            min_retry_interval_millis: 1500
            retry_on_timeout: true
            timeout_seconds: 5400
          - task_key: check
            depends_on: [{task_key: load-all}]
            condition_task: {left: "{{tasks.`load-all`.values.ok}}", op: EQUAL_TO, right: True}
          - task_key: tool
            depends_on: [{task_key: check, outcome: "false"}]
            run_if: AT_LEAST_ONE_SUCCESS
            spark_python_task: {python_file: ../src/tool.py, parameters: [--n, 1, ""]}
          - task_key: count
            disabled: true
            sql_task: {warehouse_id: w, file: {path: ../src/count.sql}, parameters: {day: x}}
          - task_key: calls
            for_each_task:
              inputs: '["1", 2]'
              concurrency: 3
              task:
                task_key: call
                max_retries: 2
                run_job_task: {job_id: "${resources.jobs.child.id}", job_parameters: {n: "{{input}}"}}
        """
    )
    workflow = bundle.imported()
    load, check, tool, count, calls = workflow.tasks
    assert (workflow.conditions, workflow.paths) == ("databricks", "dbfs")
    assert (load.notebook.path, load.parameters) == (
        "src/load.py",
        {"code": "007", "run": "{{run_id}}"},
    )
    assert (load.retries, load.retry_delay, load.retry_on_timeout, load.timeout) == (
        -1,
        1.5,
        True,
        5400,
    )
    assert str(check.condition) == "{{tasks.`load-all`.values.ok}} == true"
    assert (tool.script.path, tool.arguments) == ("src/tool.py", ("--n", "1", ""))
    assert (tool.depends_on[0].outcome, tool.run_if.rule) == (False, "AT_LEAST_ONE_SUCCESS")
    assert (count.sql.file.path, count.parameters, count.disabled) == (
        "src/count.sql",
        {"day": "x"},
        True,
    )
    assert count.sql.dialect == "databricks"
    assert (calls.workflow, calls.retries, calls.for_each.concurrency) == ("child", 2, 3)
    assert [type(item).__name__ for item in calls.for_each.inputs] == ["str", "Plain"]
    assert errors(bundle) == []


def test_a_job_parameter_outranks_the_tasks_and_stays_text(bundle):
    own = '{limit: "5", day: "{{job.parameters.day}}", other: x}'
    bundle.task(
        f"notebook_task: {{notebook_path: ../src/load.py, base_parameters: {own}}}",
        job="parameters: [{name: limit, default: 10}, {name: day, default: 2026-01-31}, {name: blank}]",
    )
    notes = bundle.notes()
    workflow = bundle.loaded()
    assert workflow.tasks[0].parameters == {"other": "x"}
    defaults = [(one.type, one.default) for one in workflow.parameters.values()]
    assert defaults == [("string", "10"), ("string", "2026-01-31"), ("string", "")]
    assert '"limit" is dropped' in notes
    assert '"day"' not in notes


def test_defaults_that_only_a_task_or_a_launch_knows_still_arrive(bundle):
    bundle.write("src/tool.py", "")
    arguments = '["{{ job.parameters.[who] }}", "{{job.parameters.undeclared}}"]'
    bundle.job(
        f"""
        parameters:
          - {{name: who, default: "{{{{task.name}}}}"}}
          - {{name: day, default: "{{{{backfill.iso_date}}}}"}}
        tasks:
          - {{task_key: a, {LOAD}}}
          - {{task_key: b, spark_python_task: {{python_file: ../src/tool.py, parameters: {arguments}}}}}
        """
    )
    workflow = bundle.imported()
    assert workflow.tasks[0].parameters == {"who": "{{task.name}}"}
    assert workflow.tasks[1].arguments[0] == "{{task.name}}"
    assert workflow.parameters["day"].default == "{{job.trigger.time.iso_date}}"
    assert workflow.parameters["undeclared"].is_required


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("pipeline_task: {pipeline_id: '${resources.pipelines.p.id}'}", "pipeline_task"),
        ("dbt_task: {commands: [dbt run]}", "dbt_task"),
        ("for_each_task: {inputs: '[1]', task: {spark_jar_task: {main_class_name: M}}}", "jar"),
        ("sql_task: {query: {query_id: q}}", "saved in the workspace"),
        ("run_job_task: {job_id: etl, notebook_params: {a: b}}", "notebook_params"),
        ("description: nothing", "nothing to run"),
        (f"condition_task: {{op: EQUAL_TO}}, {LOAD}", "both a condition_task and a notebook_task"),
        (f"depends_on: [{{task_key: gone}}], {LOAD}", '"gone", which does not exist'),
        (f"max_retries: often, {LOAD}", 'max_retries is "often"'),
        ("notebook_task: [a]", "must be keys with values"),
        ("run_job_task: {job_id: '${resources.jobs.etl.id}'}", "etl -> etl"),
    ],
)
def test_a_job_that_cannot_come_is_named_with_its_cause(bundle, keys, cause):
    bundle.task(keys)
    assert cause in bundle.reason()
    assert not (bundle.root / "workflows").exists()


def test_a_job_that_runs_a_refused_job_is_refused_too(bundle):
    for key, called in (("top", "middle"), ("middle", "etl")):
        call = f"run_job_task: {{job_id: '${{resources.jobs.{called}.id}}'}}"
        bundle.job(f"tasks: [{{task_key: t, {call}}}]", key=key)
    bundle.task("dbt_task: {commands: [dbt run]}")
    refused = {one["job"]: one["reason"] for one in bundle.report(code=1)["refused"]}
    assert refused["top"] == "It runs the job middle, which could not be imported."
    assert refused.keys() == {"top", "middle", "etl"}


def test_schedules_triggers_and_alerts_arrive_switched_off(bundle):
    bundle.task(
        f"email_notifications: {{on_start: [t@example.com]}}, {LOAD}",
        job="""
        schedule: {quartz_cron_expression: "44 37 8 ? * 2#1", timezone_id: IST, pause_status: UNPAUSED}
        trigger:
          file_arrival: {url: /Volumes/main/raw/in/, min_time_between_triggers_seconds: 120}
          periodic: {interval: 6, unit: HOURS}
        email_notifications:
          on_failure: ["a@example.com, b@example.com"]
          on_duration_warning_threshold_exceeded: [a@example.com]
        webhook_notifications: {on_success: [{id: abc}]}
        health: {rules: [{metric: RUN_DURATION_SECONDS, op: GREATER_THAN, value: 600}]}
        """,
    )
    notes = bundle.notes()
    workflow = bundle.loaded()
    cron, periodic = workflow.schedules
    assert (cron.cron, cron.timezone) == ("44 37 8 ? * 2#1", "Asia/Kolkata")
    assert (periodic.every, periodic.interval) == ("hour", 6)
    assert workflow.triggers[0].file_arrival.cooldown == 120
    assert [(one.on, one.to, one.running_longer_than) for one in workflow.alerts] == [
        (("success",), ("webhook-abc",), None),
        (("failure", "canceled"), ("a@example.com", "b@example.com"), None),
        ((), ("a@example.com",), 600),
    ]
    assert all(one.paused for one in (*workflow.schedules, *workflow.triggers))
    assert all(one.disabled for one in (*workflow.alerts, workflow.tasks[0].alerts[0]))
    assert "nbp schedule resume etl schedule" in notes
    assert "add webhook-abc, email under destinations:" in notes
    assert errors(bundle) == []
    assert not (bundle.root / ".nbp/dagster").exists()


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("schedule: {quartz_cron_expression: '0 0 99 * * ?'}", "left out: The schedules"),
        ("schedule: {quartz_cron_expression: '${var.cron}'}", "left out: The schedule"),
        ("email_notifications: {on_failure: ['${var.who}']}", "left out: The notifications"),
        ("trigger: {table_update: {table_names: [a.b.c.d]}}", "left out: The triggers"),
        ("trigger: {job_completion: {jobs: [{job_id: 7}]}}", "job 7 is neither"),
        ("trigger: {job_completion: {jobs: [{job_id: etl}]}}", "etl -> etl"),
        (
            "schedule: {quartz_cron_expression: '0 0 6 * * ?', sql_condition: {sql_query_id: q}}",
            "left out: The schedule: It fires only if",
        ),
        ("switch_of_next_year: false", "switch_of_next_year"),
        ("continuous: {pause_status: PAUSED}", "left out: continuous"),
        ("health: {rules: [{metric: STREAMING_BACKLOG_BYTES}]}", "STREAMING_BACKLOG_BYTES"),
        ("queue: {enabled: false}", "where Databricks skipped it"),
        ("run_as: {user_name: me}", "no counterpart here: run_as"),
        ("trigger: {model: {securable_name: m}}", "no counterpart here: trigger.model"),
        ("setting_of_next_year: 1", "setting_of_next_year"),
    ],
)
def test_what_cannot_be_kept_around_a_job_is_reported_and_the_job_arrives(bundle, setting, said):
    bundle.task(LOAD, job=setting)
    assert said in bundle.notes()
    assert errors(bundle) == []


CLUSTER = """
job_clusters:
  - job_cluster_key: c
    new_cluster:
      node_type_id: i3.2xlarge
      driver_node_type_id: i3.xlarge
      autoscale: {min_workers: 2, max_workers: 3}
      spark_conf:
        spark.sql.shuffle.partitions: 4
        spark.master: local[*]
        fs.azure.account.key.x: hunter2
      spark_env_vars: {MODE: fast, PYSPARK_PYTHON: /databricks/python, KEY: "{{secrets/a/b}}"}
"""


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        ("", {"size": "large"}),
        ("compute: {a: {cu: 1}, b: {cu: 3}}", {"size": "medium"}),
        (
            "compute: {k: {kind: kubernetes, cu: 64}}",
            {"size": "large", "executor_size": "xlarge", "min_executors": 2, "max_executors": 3},
        ),
    ],
)
def test_a_cluster_becomes_what_the_project_can_give(bundle, platform, expected):
    bundle.write("platform.yaml", platform)
    bundle.task(f"job_cluster_key: c, {LOAD}", job=CLUSTER)
    notes = bundle.notes()
    workflow = bundle.loaded()
    assert workflow.compute.given() == expected
    assert workflow.tasks[0].spark == {"spark.sql.shuffle.partitions": "4"}
    assert workflow.tasks[0].env == {"MODE": "fast"}
    assert "spark_env_vars.KEY" in notes
    assert "fs.azure.account.key.x" in notes
    assert "hunter2" not in notes + (bundle.root / "workflows/etl.yaml").read_text()
    assert errors(bundle) == []


@pytest.mark.parametrize(
    ("node_type", "cores"),
    {
        "r6id.large": 2,
        "m5d.xlarge": 4,
        "i3.16xlarge": 64,
        "m-fleet.2xlarge": 8,
        "Standard_DS3_v2": 4,
        "Standard_DS13_v2": 8,
        "Standard_D4ds_v5": 4,
        "Standard_D2_v3": 2,
        "Standard_F4": 4,
        "n2-highmem-8": 8,
        "i3.metal": None,
        "0424-122059-abc": None,
    }.items(),
)
def test_cores_are_read_from_the_node_types_name(node_type, cores):
    assert cores_of(node_type) == cores


@pytest.mark.parametrize(
    ("gpus", "node_types"),
    [
        (0, "i3.xlarge m6gd.12xlarge Standard_D4ds_v5 Standard_NP10s n2-standard-48"),
        (1, "g5.xlarge g4dn.16xlarge p3.2xlarge p5.4xlarge g2-standard-32 a2-highgpu-1g"),
        (1, "Standard_NC6s_v3 Standard_NC16as_T4_v3 Standard_NC24ads_A100_v4"),
        (2, "Standard_NC12s_v3 Standard_NC80adis_H100_v5 Standard_NV72ads_A10_v5 g2-standard-24"),
        (4, "g5.24xlarge g4dn.12xlarge Standard_NC24s_v3 Standard_NC64as_T4_v3 a2-ultragpu-4g"),
        (8, "g6e.48xlarge p4d.24xlarge p5.48xlarge Standard_ND96asr_v4 g2-standard-96"),
    ],
)
def test_gpus_are_read_from_the_node_types_name(gpus, node_types):
    assert {name: gpus_of(name) for name in node_types.split()} == dict.fromkeys(
        node_types.split(), gpus
    )


GPU_WORKERS = (
    "new_cluster: {node_type_id: g5.xlarge, driver_node_type_id: i3.large, num_workers: 2}"
)


@pytest.mark.parametrize(
    ("keys", "gpus"),
    [
        ("new_cluster: {node_type_id: g5.12xlarge}", 4),
        (GPU_WORKERS, 1),
        ("new_cluster: {instance_pool_id: p, spark_version: 15.4.x-gpu-ml-scala2.12}", 1),
        ("compute: {hardware_accelerator: GPU_8xH100}", 8),
    ],
)
def test_a_task_that_had_gpus_cannot_start_without_them(bundle, keys, gpus):
    bundle.task(f"{keys}, {LOAD}")
    assert f"to do: The task had {gpus} GPU" in bundle.notes()
    [error] = errors(bundle)
    assert f"needs {gpus} GPU" in error
    bundle.write("platform.yaml", "compute: {big: {cu: 64}, cards: {cu: 4, gpu: 8}}")
    compute = bundle.imported().compute
    assert (compute.resource, compute.gpu, errors(bundle)) == ("cards", gpus, [])


def test_the_workers_gpus_go_to_the_executors(bundle):
    bundle.write("platform.yaml", "compute: {k: {kind: kubernetes, cu: 64, gpu: 2}}")
    bundle.task(f"{GPU_WORKERS}, {LOAD}")
    expected = {"size": "medium", "executor_size": "large", "executor_gpu": 1, "executors": 2}
    assert bundle.imported().compute.given() == expected


ANSI = "spark.sql.ansi.enabled"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("new_cluster: {spark_version: 16.4.x-scala2.12}", "false"),
        ("new_cluster: {spark_version: 9.1.x-photon-scala2.12}", "false"),
        ("new_cluster: {spark_version: 17.0.x-scala2.13}", "true"),
        (f"new_cluster: {{spark_version: 15.4.x, spark_conf: {{{ANSI}: true}}}}", "true"),
        (f"new_cluster: {{spark_version: 18.x, spark_conf: {{{ANSI}: false}}}}", "false"),
        ("description: serverless", "true"),
        ("existing_cluster_id: '${resources.clusters.old.id}'", "false"),
        ("existing_cluster_id: 0311-abc", None),
        ("new_cluster: {spark_version: 'auto:latest-lts'}", None),
        ("job_cluster_key: undefined", None),
    ],
)
def test_ansi_mode_follows_the_runtime(bundle, keys, expected):
    bundle.write("platform.yaml", f"spark: {{conf: {{{ANSI}: 'false'}}}}")
    bundle.task(f"{keys}, {LOAD}", root="resources: {clusters: {old: {spark_version: 13.3.x}}}")
    assert ("is not known, so a bad cast" in bundle.notes()) == (expected is None)
    assert bundle.loaded().tasks[0].spark.get(ANSI) == expected


def test_deltas_settings_are_kept_unless_they_only_tune(bundle):
    merges, tunes = (
        f"spark.databricks.delta.{name}.enabled" for name in ("schema.autoMerge", "optimizeWrite")
    )
    conf = f"spark_conf: {{{merges}: true, {tunes}: false}}"
    bundle.task(f"new_cluster: {{spark_version: 17.3.x, {conf}}}, {LOAD}")
    assert f"left out: Of the cluster: spark_conf.{tunes}" in bundle.notes()
    assert bundle.loaded().tasks[0].spark == {merges: "true"}


def test_a_list_of_triggers_arrives_with_its_parameters(bundle):
    bundle.job(f"tasks: [{{task_key: t, {LOAD}}}]", key="first")
    bundle.task(
        LOAD,
        job="""
        parameters: [{name: scope, default: day}]
        triggers:
          - schedule: {quartz_cron_expression: "0 0 6 * * ?"}
          - schedule: {quartz_cron_expression: "0 0 6 1 * ?"}
            overrides: {job_parameters: {scope: month}}
          - table_update:
              table_names: [dev.sales.orders, dev.sales.users]
              condition: ALL_UPDATED
              wait_after_last_change_seconds: 60
          - job_completion: {jobs: [{job_id: "${resources.jobs.first.id}"}], if_status: DONE}
        """,
    )
    workflow = bundle.imported()
    schedules = [(one.name, one.parameters) for one in workflow.schedules]
    assert schedules == [("schedule", {}), ("schedule_2", {"scope": "month"})]
    update, after = workflow.triggers[0].table_update, workflow.triggers[1]
    assert update.tables == ("dev.sales.orders", "dev.sales.users")
    assert (update.condition, update.settle) == ("all", 60)
    assert (after.after, after.run_if.rule, after.paused) == (("first",), "ALL_DONE", True)
    assert errors(bundle) == []


def test_a_fixed_offset_keeps_its_sign():
    assert [time_zone(name) for name in ("GMT+2", "UTC-05:00")] == ["Etc/GMT-2", "Etc/GMT+5"]


def test_libraries_and_environments_become_requirements(bundle):
    bundle.write("pyproject.toml", "project.dependencies = ['pyspark==3.5.1']")
    bundle.write("my needs.txt", "")
    libraries = (
        "[{pypi: {package: 'tomli==2.0.1'}}, {whl: ../dist/*.whl}, {whl: 'dbfs:/x.whl'},"
        " {maven: {coordinates: 'a:b:1'}}]"
    )
    bundle.task(
        f"libraries: {libraries}, environment_key: e, {LOAD}",
        job="""
        environments:
          - environment_key: e
            spec: {client: "2", dependencies: [-r ../my needs.txt, databricks-connect==16, "rich>=1"]}
        """,
    )
    notes = bundle.notes()
    requirements = bundle.loaded().tasks[0].requirements
    assert requirements == ("tomli==2.0.1", "./", '-r "./my needs.txt"', "rich>=1")
    assert "needs pyspark==3.5.1, which may replace Spark" in notes
    assert all(word in notes for word in ("dbfs:/x.whl", "libraries.maven", "databricks-connect"))


@pytest.mark.parametrize(
    ("written", "files", "expected"),
    [
        ("${workspace.file_path}/src/load", [], "src/load.py"),
        ("./src/load.py", [], "src/load.py"),
        ("../src/load.ipynb", [], "src/load.py"),
        ("/Repos/me@example.com/shop/src/load", ["old/load.py"], "src/load.py"),
        ("/Workspace/Users/me/v1.2 report", ["a/v1.2 report.py"], "a/v1.2 report.py"),
        ("/Users/me/twin.py", ["a/twin.py", "a/twin.ipynb"], "a/twin.py"),
        ("/Users/me/load", ["old/load.py"], "Users/me/load"),
    ],
)
def test_a_path_is_found_among_the_projects_files(bundle, written, files, expected):
    for file in files:
        bundle.write(file, NOTEBOOK)
    bundle.task(f'notebook_task: {{notebook_path: "{written}"}}')
    assert bundle.imported().tasks[0].notebook.path == expected


def test_a_file_that_a_relative_path_misses_is_suggested_but_not_taken(bundle):
    bundle.task("notebook_task: {notebook_path: ../old/load.py}")
    assert "Files of that name: src/load.py." in bundle.notes()
    assert "old/load.py: File Does Not Exist" in errors(bundle)[0]


def test_one_file_never_stands_for_two_notebooks(bundle):
    tasks = [
        {"task_key": layer, "notebook_task": {"notebook_path": f"/Users/me/{layer}/load"}}
        for layer in ("bronze", "silver")
    ]
    bundle.export({"name": "etl", "tasks": tasks})
    assert bundle.notes(path="job.json").count("is not in the project") == 2


def test_nothing_that_would_replace_spark_is_installed(bundle):
    bundle.write("needs/all.txt", "pyspark==3.5.1  # old\n-r more.txt\npyspark-test\n")
    bundle.write("needs/more.txt", "rich")
    libraries = "[{pypi: {package: delta-spark==3.2}}, {requirements: ../needs/all.txt}]"
    bundle.task(f"libraries: {libraries}, {LOAD}")
    assert bundle.imported().tasks[0].requirements == ("-r ./needs/more.txt", "pyspark-test")


def test_the_report_names_what_will_not_run_here(bundle):
    cells = [
        "# MAGIC %scala\n# MAGIC 1",
        "# import dlt",
        "# MAGIC %run ./setup",
        "# MAGIC %run ./gone",
    ]
    bundle.write("src/load.py", NOTEBOOK + "\n\n# COMMAND ----------\n\n".join(cells))
    bundle.write("src/setup.py", NOTEBOOK + "dbutils.fs.mount(a, b)\nfrom databricks.sdk import X")
    bundle.task(LOAD)
    notes = bundle.notes()
    assert "src/load.py uses Scala cells. (task t)" in notes
    assert "src/setup.py uses storage mounts; the Databricks SDK" in notes
    assert "%run ./gone" in notes


def test_a_loops_inner_task_is_read_by_its_own_key_and_keeps_its_alerts(bundle):
    bundle.job(
        """
        tasks:
          - task_key: each
            for_each_task:
              inputs: "[1]"
              task:
                task_key: one
                email_notifications: {on_failure: [ops@example.com]}
                notebook_task:
                  notebook_path: ../src/load.py
                  base_parameters: {me: "{{tasks.one.run_id}}"}
          - task_key: total
            depends_on: [{task_key: each}]
            notebook_task:
              notebook_path: ../src/load.py
              base_parameters:
                counts: "{{ tasks.one.values.`a.b` }} {{tasks.total.execution_count}}"
        """
    )
    each, total = bundle.imported().tasks
    assert (each.for_each.alias, each.parameters) == ("one", {"me": "{{task.run_id}}"})
    assert [(list(alert.to), alert.disabled) for alert in each.alerts] == [
        (["ops@example.com"], True)
    ]
    assert total.parameters == {"counts": "{{tasks.each.values.`a.b`}} {{task.execution_count}}"}


def test_loops_that_share_an_inner_key_arrive_without_an_alias(bundle):
    loop = f"for_each_task: {{inputs: '[1]', task: {{task_key: one, {LOAD}}}}}"
    bundle.job(f"tasks: [{{task_key: a, {loop}}}, {{task_key: b, {loop}}}]")
    assert [task.for_each.alias for task in bundle.imported().tasks] == [None, None]


def test_a_blank_parameter_row_and_a_default_from_another_parameter_arrive(bundle):
    bundle.task(
        'notebook_task: {notebook_path: ../src/load.py, base_parameters: {"": ""}}',
        job="parameters: [{name: a, default: x}, {name: b, default: '{{job.parameters.a}}_y'}]",
    )
    workflow = bundle.imported()
    assert list(workflow.parameters) == ["a"]
    assert workflow.tasks[0].parameters == {"b": "{{job.parameters.a}}_y"}


def test_what_has_a_stand_in_is_not_said_to_need_databricks(bundle):
    file = bundle.write(
        "src/tool.py",
        """
        from databricks.connect import DatabricksSession
        from delta.tables import DeltaTable
        spark.readStream.format("cloudFiles").load("/mnt/in").writeStream.format("delta")
        spark.sql("COPY INTO t FROM '/a' FILEFORMAT = CSV; GRANT SELECT ON t TO me")
        """,
    )
    assert list(incompatibilities(bundle.root, file, is_notebook=False)) == []


def test_an_unreadable_script_has_no_incompatibilities(tmp_path):
    assert list(incompatibilities(tmp_path, tmp_path / "gone.py", is_notebook=False)) == []
