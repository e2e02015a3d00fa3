from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.orchestration.context.run_config import run_context_of
from notebook_platform.orchestration.features.pinned_code import CodePinner
from notebook_platform.orchestration.state import tags
from notebook_platform.registry.loader import load_workflow
from notebook_platform.sources.publisher import publish
from notebook_platform.sources.snapshots import list_snapshots, version_for_callee
from notebook_platform_tests.projects import wait_for
from notebook_platform_tests.servers.git_server import Repository
from notebook_platform_tests.sources.pins import daily, error, pinned, source, text

FROM_GIT = {"git": "analytics", "ref": "main", "path": "a.ipynb"}


@pytest.fixture
def remote(sandbox, tmp_path):
    remote = Repository(tmp_path / "remote")
    remote.commit({"a.ipynb": "one"})
    sandbox.write("platform.yaml", f"git: {{analytics: {{url: '{remote.folder}'}}}}")
    return remote


def test_snapshot_pins_the_projects_files_and_the_commits_of_git_tasks(sandbox, remote):
    sandbox.notebook("a.ipynb", "'one'")
    sandbox.write("plugins/found_by_a_computed_name.py", "one")
    for unwanted in ("env/pyvenv.cfg", "env/lib/package.py", ".hidden/x.py", "data.csv"):
        sandbox.write(unwanted, "")
    files = ["a.ipynb", FROM_GIT]
    first = publish(sandbox.project, daily(sandbox, *files))
    sandbox.notebook("a.ipynb", "'two'")
    sandbox.notebook("later.ipynb", "'two'")
    remote.commit({"a.ipynb": "two"})
    second = publish(sandbox.project, daily(sandbox, *files))

    assert (first.number, second.number) == (1, 2)
    kept = sorted(path.name for path in first.files.rglob("*") if path.is_file())
    assert kept == ["a.ipynb", "found_by_a_computed_name.py"]
    unchanged = "plugins/found_by_a_computed_name.py"
    assert (first.files / unchanged).samefile(second.files / unchanged)
    old = pinned(sandbox, *files, "later.ipynb", {**FROM_GIT, "ref": "other"}, version="1")
    assert ("'one'" in text(old), text(old, 1)) == (True, "one")
    assert "Version 1 does not have it" in error(old, 2).message
    assert "version 1 does not have analytics@other:a.ipynb" in error(old, 3).message
    assert text(pinned(sandbox, *files, version="2"), 1) == "two"
    old.discard()
    assert (first.files / "a.ipynb").exists()


def test_called_workflows_run_the_callers_snapshot_at_any_depth(sandbox, remote):
    sandbox.workflow("outer", "tasks: [{name: call, workflow: middle}]")
    sandbox.workflow("middle", "tasks: [{name: call, workflow: daily}]")
    sandbox.workflow(
        "daily", f"tasks: [{{name: a, notebook: a.ipynb}}, {{name: b, notebook: {FROM_GIT}}}]"
    )
    for name in ("outer", "daily"):
        sandbox.notebook("a.ipynb", f"'as of {name}'")
        remote.commit({"a.ipynb": f"as of {name}"})
        publish(sandbox.project, name)

    version = version_for_callee(sandbox.project, "outer", "1")
    assert version_for_callee(sandbox.project, "middle", version) == version
    assert version_for_callee(sandbox.project, "outer", "2026") == "2026"
    with dg.DagsterInstance.ephemeral() as instance:
        caller = dg.DagsterRun("outer", tags={tags.WORKFLOW: "outer", tags.VERSION: "1"})
        instance.add_run(caller)
        run = instance.add_run(dg.DagsterRun("daily", tags={tags.CALLER: caller.run_id}))
        workflow = load_workflow(sandbox.project, "daily")
        pinner = CodePinner(run_context_of(instance, run, sandbox.project, workflow))
        pinner.run_started()
        wait_for(lambda: pinner.hold_task(workflow.tasks[0]) is None, "the fetch")
        assert instance.get_run_by_id(run.run_id).tags[tags.VERSION] == version
    called = pinned(sandbox, "a.ipynb", FROM_GIT, version=version)
    assert ("as of outer" in text(called), text(called, 1)) == (True, "as of outer")


def test_nothing_is_published_when_a_file_is_missing(sandbox):
    with pytest.raises(TaskError, match="File Does Not Exist at Path"):
        publish(sandbox.project, daily(sandbox, "nope.ipynb"))
    assert list((sandbox.project.state / "versions/daily").iterdir()) == []


def test_publishing_at_once_gives_each_snapshot_its_own_number(sandbox):
    sandbox.notebook("a.ipynb", "1")
    name = daily(sandbox, "a.ipynb")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: publish(sandbox.project, name), range(6)))
    assert [one.number for one in list_snapshots(sandbox.project, "daily")] == [1, 2, 3, 4, 5, 6]


def test_git_version_outranks_the_tasks_ref_and_a_repair_ignores_a_moved_tag(sandbox, remote):
    remote.git("tag", "v1")
    first = remote.git("rev-parse", "HEAD")
    remote.commit({"a.ipynb": "two"})
    assert text(pinned(sandbox, FROM_GIT, version="v1")) == "one"
    remote.git("tag", "--force", "v1")
    assert text(pinned(sandbox, FROM_GIT, version="v1")) == "two"
    repair = pinned(sandbox, FROM_GIT, version="v1", earlier_commits={"analytics.main": first})
    assert text(repair) == "one"
    assert "cannot be a Git branch" in error(pinned(sandbox, FROM_GIT, version="--all")).message


def test_git_version_of_the_projects_own_files_comes_from_the_repository_around_each(sandbox):
    inner = Repository(sandbox.root / "GitFolder/team")
    inner.commit({"b.ipynb": "inner one"})
    outer = Repository(sandbox.root.parent)
    outer.commit({".gitignore": ".nbp\nGitFolder", "project/a.ipynb": "outer one"})
    for repository in (inner, outer):
        repository.git("tag", "2026")
    inner.commit({"b.ipynb": "two"})
    outer.commit({"project/a.ipynb": "two", "project/c.ipynb": "two"})
    code = pinned(sandbox, "a.ipynb", "/GitFolder/team/b", "c.ipynb", version="2026")
    assert [text(code, 0), text(code, 1)] == ["outer one", "inner one"]
    assert source(code).path == sandbox.root / "a.ipynb"
    assert error(code, 2).code == "FileDoesNotExist"
    assert outer.git("status", "--porcelain") == ""


def test_unknown_version_never_falls_back_to_todays_code(sandbox):
    sandbox.notebook("a.ipynb", "1")
    publish(sandbox.project, daily(sandbox, "a.ipynb"))
    assert "not a published snapshot (1)" in error(pinned(sandbox, "a.ipynb", version="7")).message


def test_publish_command_numbers_and_lists_versions(sandbox):
    sandbox.notebook("a.ipynb", "1")
    sandbox.workflow("daily", "tasks: [{name: a, notebook: a.ipynb}]")
    assert "Published version 1 of daily" in sandbox.nbp("publish", "daily", "-m", "First").stdout
    assert sandbox.json("publish", "daily")["version"] == 2
    listed = sandbox.json("publish", "daily", "--list")
    assert [(one["version"], one["message"]) for one in listed] == [(1, "First"), (2, None)]
