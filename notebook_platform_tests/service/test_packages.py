"""An unpinned requirement and a Git branch move on, while a repair and a version stay.

The tests are the steps of one story, and run in order.
"""

import pytest

from notebook_platform.service import Platform
from notebook_platform_tests.execution.test_virtualenvs import wheel
from notebook_platform_tests.servers.git_server import Repository

WORKFLOW = """
    parameters: {word: %s}
    tasks:
      - name: job
        notebook: job.ipynb
        requirements: [greeting, "tool @ git+%s@main"]
"""
JOB = """
    import greeting, os, tool
    assert not os.path.exists("fail"), "asked to"
    dbutils.notebook.exit(f"{word} {greeting.text} {tool.text}")
"""
BUILT = """
[project]
name = "tool"
version = "1"
[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
"""


@pytest.fixture(scope="module")
def tool(module_sandbox):
    return Repository(module_sandbox.root.parent / f"{module_sandbox.root.name}-tool")


@pytest.fixture(scope="module")
def project(module_sandbox, tool):
    sandbox = module_sandbox
    (sandbox.root / "wheels").mkdir()
    wheel(sandbox, "greeting", "1.0")
    tool.commit({"pyproject.toml": BUILT, "src/tool/__init__.py": "text = 'old'"})
    sandbox.workflow("daily", WORKFLOW % ("first", tool.folder.as_uri()))
    sandbox.notebook("job.ipynb", JOB)
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(sandbox.root / "wheels")}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (env | {"UV_CACHE_DIR": str(sandbox.root / ".nbp/uv")}).items():
            patch.setenv(name, value)
        yield sandbox


@pytest.fixture(scope="module")
def failed(project, tool):
    """A failed run and version 1. Since them, the packages and the workflow have moved on."""
    project.nbp("publish", "daily")
    fail = project.write("fail", "")
    run = project.json("run", "daily", code=1)
    fail.unlink()
    wheel(project, "greeting", "2.0")
    run["commit"] = tool.commit({"src/tool/__init__.py": "text = 'new'"})
    project.workflow("daily", WORKFLOW % ("second", tool.folder.as_uri()))
    return run


def test_what_was_resolved_is_shown_and_stays_until_it_is_refreshed(project, failed):
    [shown] = Platform(project.root).packages.show()
    [installation] = shown.installations
    assert installation.packages["greeting"] == "1.0" and installation.resolved_at
    assert failed["commit"] not in installation.packages["tool"]

    said = project.nbp("packages", "daily", "--refresh").stdout
    assert "greeting 1.0 -> 2.0" in said and failed["commit"] in said
    assert project.json("run", "daily")["tasks"]["job"]["exit_value"] == "second 2.0 new"


def test_a_repair_has_its_runs_packages(project, failed):
    task = project.json("repair", failed["run_id"])["tasks"]["job"]
    assert (task["exit_value"], task["differences"]) == ("second 1.0 old", [])


def test_a_version_has_its_own_workflow_file_and_packages(project, failed):
    task = project.json("run", "daily", "--version=1")["tasks"]["job"]
    assert (task["exit_value"], task["differences"]) == ("first 1.0 old", [])


def test_packages_that_can_no_longer_be_had_are_named(project, failed):
    (project.root / "wheels/greeting-1.0-py3-none-any.whl").unlink()
    for folder in ("uv", "cache/environments"):
        (project.root / ".nbp" / folder).rename(project.root / ".nbp" / f"{folder}-gone")
    done = project.nbp("run", "daily", "--version=1")
    assert "job: Packages differ from version 1: greeting 1.0 -> 2.0" in done.stdout
