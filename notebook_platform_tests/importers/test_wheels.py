"""A python_wheel_task becomes a wheel task on the package that the bundle would build."""

import pytest

from notebook_platform.validation.project import validate

PROJECT = """
[build-system]
requires = ["uv_build"]
build-backend = "uv_build"

[project]
name = "shop-etl"
version = "1"

[project.scripts]
main = "shop_etl.main:main"
"""
MAIN = """
import argparse, os

def main():
    from databricks.sdk.runtime import dbutils

    parser = argparse.ArgumentParser()
    parser.add_argument("--catalog")
    parser.add_argument("--day")
    given = parser.parse_args()
    dbutils.jobs.taskValues.set("given", vars(given))
    if not os.getpid():
        spark.table(f"{given.catalog}.sales.orders")
"""
CALL = "package_name: shop_etl, entry_point: main"
ARTIFACT = "artifacts: {default: {type: whl, path: ./pkg, build: uv build}}"


@pytest.fixture
def shop(bundle):
    bundle.write("pkg/pyproject.toml", PROJECT)
    bundle.write("pkg/src/shop_etl/__init__.py", "")
    bundle.write("pkg/src/shop_etl/main.py", MAIN)
    return bundle


def test_named_parameters_and_the_jobs_reach_the_entry_point(shop, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    shop.task(
        f"python_wheel_task: {{{CALL}, named_parameters: {{day: '007'}}}}, environment_key: e",
        root=ARTIFACT,
        job="""
        parameters: [{name: catalog, default: dev}]
        environments: [{environment_key: e, spec: {dependencies: [../pkg/dist/*.whl]}}]
        """,
    )
    shop.invoke()
    assert shop.project.platform.schemas == ("dev.sales",)
    assert shop.json("run", "etl")["tasks"]["t"]["values"]["given"] == {
        "catalog": "dev",
        "day": "007",
    }


@pytest.mark.parametrize(
    ("libraries", "package", "requirements"),
    [
        ("[{pypi: {package: six}}, {whl: ../out/*.whl}]", "./pkg", ("six",)),
        ("[{whl: /Volumes/a/b/c/shop_etl-1-py3-none-any.whl}]", "./pkg", ()),
        ("[]", "./pkg", ()),
        ("[{pypi: {package: Shop-ETL==2}}]", "Shop-ETL==2", ()),
        (
            "[{whl: ../a-1-py3-none-any.whl}, {whl: ../shop_etl-3-py3-none-any.whl}]",
            "./shop_etl-3-py3-none-any.whl",
            ("./a-1-py3-none-any.whl",),
        ),
    ],
)
def test_which_library_is_the_package(shop, libraries, package, requirements):
    for name in ("a-1", "shop_etl-3"):
        shop.write(f"{name}-py3-none-any.whl", "")
    shop.task(
        f"python_wheel_task: {{{CALL}, parameters: [--day, '{{{{job.id}}}}']}}, libraries: {libraries}",
        root=ARTIFACT,
    )
    [task] = shop.imported().tasks
    assert (task.wheel.package, task.requirements, task.arguments) == (
        package,
        requirements,
        ("--day", "{{job.id}}"),
    )


def test_a_package_that_is_nowhere_is_never_taken_from_the_index(bundle):
    bundle.task(
        f"python_wheel_task: {{{CALL}}}, libraries: [{{whl: /Volumes/a/b/c/shop_etl-1-py3-none-any.whl}}]"
    )
    assert "No library of the task holds shop_etl" in bundle.notes()
    assert [one.code for one in validate(bundle.project)] == ["missing-package"]


def test_both_kinds_of_parameter_are_refused(shop):
    shop.task(f"python_wheel_task: {{{CALL}, parameters: [a], named_parameters: {{b: c}}}}")
    assert "both parameters and named_parameters" in shop.reason()


def test_a_wheel_stays_on_its_cluster_for_later_tasks(shop):
    load = "notebook_task: {notebook_path: ../src/load.py}"
    shop.job(
        f"""
        tasks:
          - {{task_key: same, {load}, existing_cluster_id: a, depends_on: [first]}}
          - {{task_key: first, python_wheel_task: {{{CALL}}}, existing_cluster_id: a, libraries: [{{whl: ../pkg/dist/*whl}}]}}
          - {{task_key: other, {load}, existing_cluster_id: b, depends_on: [first]}}
        """
    )
    assert [task.requirements for task in shop.imported().tasks] == [("./pkg",), (), ()]


def test_poetrys_dependencies_are_read(shop):
    shop.write(
        "pkg/pyproject.toml",
        '[tool.poetry]\nname = "shop-etl"\ndependencies = {databricks-connect = "14.1"}',
    )
    shop.task(f"python_wheel_task: {{{CALL}}}, libraries: [{{whl: ../pkg/dist/*.whl}}]")
    assert "needs databricks-connect (14.1), which may replace Spark" in shop.notes()
