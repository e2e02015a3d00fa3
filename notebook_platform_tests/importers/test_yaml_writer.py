"""What an import writes, and what it leaves alone."""

import json
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from notebook_platform.importers.report import Kind, Note
from notebook_platform.importers.yaml_writer import workflow_text
from notebook_platform.registry.document import Document
from notebook_platform.registry.scalars import json_data
from notebook_platform_tests.projects import states

LOAD = "notebook_task: {notebook_path: ../src/load.py}"
IN_GIT = "notebook_task: {notebook_path: etl/load, source: GIT}"
GIT_SOURCE = "git_source: {git_url: 'https://me:hunter2@example.com/team/etl.git', git_tag: v1}"


def test_a_file_that_was_edited_is_replaced_only_when_asked(bundle):
    bundle.task(LOAD)
    assert bundle.report() == bundle.report()
    file = bundle.root / "workflows/etl.yaml"
    written = file.read_text()
    file.write_text(written + "# mine\n")
    assert "--force" in bundle.reason()
    assert file.read_text().endswith("# mine\n")
    bundle.invoke("--force")
    assert file.read_text() == written


def test_a_name_that_another_file_has_is_not_defined_twice(bundle):
    bundle.workflow("team/mine", "name: etl\ntasks: [{name: a, script: a.py}]")
    bundle.task(LOAD)
    assert "workflows/team/mine.yaml already exists" in bundle.reason()


def test_a_bundles_own_files_in_workflows_survive_even_force(bundle):
    bundle.task(LOAD)
    source = bundle.workflow("etl", (bundle.root / "resources/etl.yml").read_text())
    text = source.read_text()
    bundle.write("databricks.yml", "include: [workflows/*.yaml]")
    for _ in range(2):
        assert bundle.imported().tasks[0].name == "t"
    assert source.read_text() == text
    assert len(list(source.parent.iterdir())) == 2


@pytest.mark.parametrize(
    "before",
    [
        "",
        "# mine\nlimits: {max_concurrent_tasks: 2}",
        "git:  # mine\n\n    etl: {url: 'https://example.com/other'}\nurl: http://localhost\n",
        "git:\nurl: http://localhost\n",
    ],
)
def test_a_git_connection_is_added_and_every_line_of_platform_yaml_stays(bundle, before):
    file = bundle.write("platform.yaml", before)
    bundle.task(IN_GIT, job=GIT_SOURCE)
    notes = bundle.notes()
    code, after = bundle.loaded().tasks[0].notebook, file.read_text()
    assert (code.ref, code.path) == ("v1", "etl/load")
    assert bundle.project.platform.git[code.git].url == "https://example.com/team/etl.git"
    assert set(before.splitlines()) <= set(after.splitlines())
    assert "hunter2" not in after + notes
    bundle.invoke()
    assert file.read_text() == after


def test_a_platform_file_with_no_safe_place_for_a_connection_is_left_alone(bundle):
    before = "git: {other: {url: 'https://example.com/other'}}\n"
    file = bundle.write("platform.yaml", before)
    bundle.task(IN_GIT, job=GIT_SOURCE)
    assert "https://example.com/team/etl.git" in bundle.reason()
    assert file.read_text() == before


TEXTS = st.text(st.characters(exclude_categories=["Cs"])) | st.sampled_from(
    ["007", "1e3", "true", "null", "~", "2026-01-31", "a: b", "- x", "<<", "=", "1_0", "0o7", "+.5"]
)


@settings(derandomize=True, database=None, deadline=None)
@given(TEXTS, TEXTS)
@example("a\x85b", "")
def test_any_text_of_a_job_reads_back_as_that_text(value, comment):
    data = {"tasks": [{"name": "t", "arguments": [value], "parameters": {f"p{value}": value}}]}
    notes = [Note(Kind.CHANGED, comment), Note(Kind.CHANGED, comment, ("t",))]
    assert json_data(Document("w", workflow_text(comment, data, notes)).data) == data


def test_an_imported_bundle_runs_unchanged_by_databricks_rules(bundle, tmp_path):
    bundle.write(
        "src/find.py",
        """
        # With no header, this is plain Python.
        dbutils.jobs.taskValues.set("regions", dbutils.widgets.get("regions").split(","))
        dbutils.jobs.taskValues.set("full", False)
        """,
    )
    bundle.write(
        "src/echo.py", "# Databricks notebook source\ndbutils.notebook.exit(getArgument('x'))"
    )
    repository = tmp_path / "code"
    repository.mkdir()
    (repository / "join.py").write_text(
        "# Databricks notebook source\ndbutils.notebook.exit('git')"
    )
    for command in ("init -b main", "add .", "-c user.name=a -c user.email=a@b commit -m a"):
        subprocess.run(["git", *command.split()], cwd=repository, check=True, capture_output=True)
    local = "notebook_task: {source: WORKSPACE, notebook_path: ../src/"
    bundle.job(
        f"""
        git_source: {{git_url: "{repository.as_uri()}", git_branch: main}}
        parameters: [{{name: regions, default: eu}}]
        tasks:
          - {{task_key: find, {local}find.py, base_parameters: {{regions: outranked}}}}}}
          - task_key: is_full
            depends_on: [{{task_key: find}}]
            condition_task: {{left: "{{{{tasks.find.values.full}}}}", op: EQUAL_TO, right: "true"}}
          - {{task_key: full, depends_on: [{{task_key: is_full, outcome: "true"}}], {local}load}}}}
          - task_key: parts
            depends_on: [{{task_key: is_full, outcome: "false"}}]
            for_each_task:
              inputs: "{{{{ tasks.find.values.regions }}}}"
              task: {{task_key: part, {local}echo.py, base_parameters: {{x: "{{{{input}}}}"}}}}}}
          - task_key: join
            depends_on: [{{task_key: full}}, {{task_key: parts}}]
            notebook_task: {{notebook_path: join}}
          - {{task_key: cleanup, depends_on: [{{task_key: full}}], run_if: ALL_DONE, {local}load}}}}
        """
    )
    assert json.loads(bundle.nbp("import", "databricks", ".", "--json").stdout)["imported"] == [
        "etl"
    ]
    run = bundle.json("run", "etl", "-p", "regions=eu,us")
    assert {name for name, state in states(run).items() if state != "SUCCESS"} == {
        "full",
        "cleanup",
    }
    iterations = run["tasks"]["parts"]["output"]["iterations"]
    assert [one["exit_value"] for one in iterations] == ["eu", "us"]
    assert run["tasks"]["join"]["exit_value"] == "git"
