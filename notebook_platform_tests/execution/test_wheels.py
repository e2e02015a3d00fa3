"""A wheel task installs its package and calls its entry point."""

import json
import subprocess

import pytest
from uv import find_uv_bin

from notebook_platform.registry.models.wheel import Wheel
from notebook_platform.sources.package_files import fingerprint
from notebook_platform.validation.project import validate
from notebook_platform_tests.projects import wait_for

PROJECT = """
[build-system]
requires = ["uv_build"]
build-backend = "uv_build"

[project]
name = "Shop-Tools"
version = "1.0"

[project.entry-points.anything]
show-all = "shop_tools.jobs:show"
"""
JOBS = """
import os, sys

EDITION = 1

def show():
    from databricks.sdk.runtime import dbutils
    dbutils.jobs.taskValues.set("seen", [EDITION, sys.argv[1:], os.path.basename(os.getcwd())])

def write():
    assert sys.argv[1] == "--key=" + "s3cr3t-value"
    open(os.environ["NBP_location"] + "/a.csv", "w").write("id\\n1\\n")

def crash():
    raise KeyError("region")

def three():
    sys.exit(3)

def zero():
    sys.exit(0)

def spawns():
    import multiprocessing
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map_async(abs, [-1]).get(60) == [1]

def returns():
    return 1

async def later():
    pass
"""


@pytest.fixture
def shop(sandbox, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    sandbox.write("shop/pyproject.toml", PROJECT)
    sandbox.write("shop/src/shop_tools/__init__.py", "from shop_tools.jobs import show as top\n")
    return sandbox.write("shop/src/shop_tools/jobs.py", JOBS)


def seen(run, task="t"):
    return run["tasks"][task]["values"]["seen"]


def test_entry_points_arguments_and_failures(sandbox, shop):
    subprocess.run(
        [find_uv_bin(), "build", "-q", "--wheel", "-o", "dist", "shop"],
        cwd=sandbox.root,
        check=True,
    )
    # The project's own modules do not hide the package's.
    sandbox.write("shop_tools.py", "raise SystemExit(9)")
    sandbox.write("platform.yaml", "secrets: {a: {b: s3cr3t-value}}")
    wheel = "dist/shop_tools-1.0-py3-none-any.whl"
    others = "".join(
        f"  - {{name: {name}, wheel: {{package: {wheel}, entry_point: 'shop_tools.jobs:{name}'}}}}\n"
        for name in ("crash", "three", "zero", "spawns", "returns", "later")
    )
    sandbox.workflow(
        "w",
        f"""
parameters: {{day: monday}}
tasks:
  - {{name: positional, wheel: {{package: {wheel}, entry_point: show-all}}, arguments: [--on, "{{{{job.parameters.day}}}} $HOME"]}}
  - {{name: named, wheel: {{package: ./shop, entry_point: top}}, parameters: {{n: 1.10}}}}
  - {{name: none, wheel: {{package: shop, entry_point: top}}, arguments: []}}
  - {{name: listed, wheel: {{package: shop-tools==1.0, entry_point: show-all}}, requirements: [--no-index, -f dist]}}
  - {{name: typo, wheel: {{package: {wheel}, entry_point: show-al}}}}
{others}""",
    )
    run = sandbox.json("run", "w", code=1)
    assert [seen(run, name) for name in ("positional", "named", "none", "listed")] == [
        [1, arguments, "project"]
        for arguments in (
            ["--on", "monday $HOME"],
            ["--day=monday", "--n=1.10"],
            [],
            ["--day=monday"],
        )
    ]
    messages = {name: task["message"] for name, task in run["tasks"].items() if task["error_code"]}
    assert messages.keys() == {"typo", "crash", "three", "later"}
    assert messages["crash"] == "KeyError: 'region'"
    assert 'Did you mean "show-all"' in messages["typo"]
    assert "SystemExit: 3" in messages["three"] and "is async" in messages["later"]
    assert (
        "returned 1, which does not count" in sandbox.nbp("logs", run["run_id"], "returns").stdout
    )

    sandbox.workflow(
        "w",
        """
        tasks:
          - name: t
            wheel: {package: ./shop, entry_point: "shop_tools.jobs:write"}
            parameters: {key: "{{secrets/a/b}}"}
            outputs: [Ids]
        """,
    )
    sandbox.nbp("run", "w")
    assert sandbox.json("outputs", "show", "Ids")["rows"] == 1


def test_a_changed_folder_is_built_again_but_not_for_a_version_or_within_a_run(sandbox, shop):
    sandbox.write(
        "wait.py",
        "import os, time\nos.mkdir('waits')\nwhile os.path.exists('waits'): time.sleep(0.1)",
    )
    sandbox.write("generate.py", f"open({str(shop)!r}, 'a').write('EDITION = 3')")
    sandbox.workflow(
        "w",
        """
        tasks:
          - {name: wait, script: wait.py}
          - {name: t, depends_on: [wait], wheel: {package: ./shop, entry_point: top}}
          - {name: generate, depends_on: [t], script: generate.py}
          - {name: later, depends_on: [generate], wheel: {package: ./shop, entry_point: top}}
        """,
    )
    sandbox.nbp("publish", "w")
    with sandbox.start("nbp", "run", "w", "--json") as run:
        wait_for((sandbox.root / "waits").exists, "the run")
        shop.write_text(shop.read_text() + "EDITION = 2\n")
        (sandbox.root / "waits").rmdir()
        first = json.loads(run.communicate()[0])
    second = sandbox.json("run", "w", "--task", "t")
    assert [seen(first)[0], seen(first, "later")[0], seen(second)[0]] == [1, 3, 3]
    assert seen(sandbox.json("run", "w", "--task", "t", "--version", "1"))[0] == 1
    assert "+EDITION = 2" in sandbox.nbp("diff", first["run_id"], second["run_id"]).stdout
    assert "shop" in sandbox.nbp("packages").stdout


def test_a_package_in_git(sandbox, shop):
    for command in (
        "init -q -b main",
        "add .",
        "-c user.name=a -c user.email=a@example.com commit -qm a",
    ):
        subprocess.run(["git", *command.split()], cwd=sandbox.root / "shop", check=True)
    shop.write_text("not committed")
    sandbox.write("platform.yaml", "git: {tools: {url: shop}}")
    sandbox.workflow("w", "tasks: [{name: t, wheel: {git: tools, package: ., entry_point: top}}]")
    assert seen(sandbox.json("run", "w"))[0] == 1


@pytest.mark.service
def test_a_module_that_was_deleted_is_not_in_setuptools_next_build(sandbox):
    sandbox.write(
        "setup.py",
        "from setuptools import setup\nsetup(name='shop', version='1', packages=['shop'])",
    )
    sandbox.write("shop/__init__.py", "def main():\n    import shop.old\n")
    sandbox.write("build/lib/shop/old.py", "")
    sandbox.workflow("w", "tasks: [{name: t, wheel: {package: ., entry_point: main}}]")
    assert "No module named 'shop.old'" in sandbox.json("run", "w", code=1)["tasks"]["t"]["message"]
    assert not list(sandbox.root.glob(".nbp-*"))


def test_a_change_behind_a_link_changes_the_package(sandbox, shop):
    shared = sandbox.write("common/a.py", "V = 1")
    shop.with_name("common").symlink_to(shared.parent)
    shop.with_name("above").symlink_to(sandbox.root)
    before = fingerprint(sandbox.root / "shop")
    shared.write_text("V = 2")
    assert fingerprint(sandbox.root / "shop") != before


def test_a_missing_package_is_found_by_validation(sandbox):
    sandbox.workflow("w", "tasks: [{name: t, wheel: {package: dist/a.whl, entry_point: main}}]")
    assert [one.code for one in validate(sandbox.project)] == ["missing-package"]


@pytest.mark.parametrize(
    ("package", "path"),
    [
        (".", "."),
        ("./shop[fast]", "./shop"),
        ("a.whl", "a.whl"),
        ("libs/a@b", "libs/a@b"),
        ("shop[fast]>=1", None),
        ("shop @ git+https://example.com/shop.git", None),
        ("shop@https://example.com/a.whl", None),
    ],
)
def test_a_package_is_a_path_or_a_requirement(package, path):
    location = Wheel(package=package, entry_point="main").location
    assert (location and location.path) == path
