import shutil
from pathlib import Path

import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.notebooks.formats.reader import read_script
from notebook_platform.sources.large_files import refuse_named_pointers
from notebook_platform.sources.publisher import publish
from notebook_platform_tests.projects import require
from notebook_platform_tests.servers.git_server import Repository
from notebook_platform_tests.sources.pins import (
    daily,
    error,
    pinned,
    python,
    source,
    text,
)

FILE = {"git": "analytics", "path": "a.ipynb"}
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n"


@pytest.fixture
def large(sandbox, server):
    require(shutil.which("git-lfs"), "git-lfs is not installed")
    sandbox.write(
        "platform.yaml",
        f"""
        git: {{analytics: {{url: "{server.url}"}}}}
        accounts: {{etl: {{git: {{analytics: {{token: {server.token}}}}}}}}}
        """,
    )
    server.track("*.csv")
    server.commit({"a.ipynb": "code", "my data/ä.csv": "rows"})
    return sandbox


@pytest.mark.service
def test_account_fetches_large_files_once_also_in_submodules(large, server):
    library = Repository(server.folder.with_name("library"))
    library.track("*.csv")
    server.add_submodule("library", "../library", library.commit({"b.csv": "more"}))
    server.commit({".lfsconfig": "[lfs]\nfetchexclude = *\n"})
    for _ in range(2):
        root = source(pinned(large, FILE, account="etl")).root
        assert (root / "my data/ä.csv").read_text() == "rows"
        assert (root / "library/b.csv").read_text() == "more"
        shutil.rmtree(server.folder / ".git/lfs/objects", ignore_errors=True)


@pytest.mark.service
def test_file_that_the_server_lacks_is_named(large, server):
    shutil.rmtree(server.folder / ".git/lfs/objects")
    failure = error(pinned(large, FILE, account="etl"))
    assert failure.code == "GitError"
    assert "Cannot fetch my data/ä.csv from Git LFS" in failure.message
    assert "Object does not exist" in failure.message


@pytest.mark.service
def test_versions_get_their_large_files_from_local_repositories(large, server, monkeypatch):
    own = Repository(large.root)
    own.track("*.py")
    large.write("platform.yaml", f"git: {{analytics: {{url: {server.folder}}}}}")
    commit = own.commit({"job.py": "print(1)"})
    publish(large.project, daily(large, FILE))
    server.commit({"my data/ä.csv": "later"})
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert text(pinned(large, {"script": "job.py"}, version=commit)) == "print(1)"
    assert (source(pinned(large, FILE, version="1")).root / "my data/ä.csv").read_text() == "rows"


def test_missing_git_lfs_is_named(sandbox, tmp_path, monkeypatch):
    files = {"a.ipynb": "", "a.csv": POINTER, ".gitattributes": "*.csv filter=lfs"}
    Repository(tmp_path / "remote").commit(files)
    sandbox.write("platform.yaml", "git: {analytics: {url: ../remote}}")
    (Path.home() / ".gitconfig").write_text(
        '[filter "lfs"]\nprocess = git-lfs filter-process\nrequired = true\n'
    )
    (Path.home() / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(Path.home()))
    assert (
        "Cannot fetch a.csv from Git LFS. Install git-lfs" in error(pinned(sandbox, FILE)).message
    )


def test_code_that_is_a_pointer_is_neither_read_nor_published(sandbox):
    sandbox.write("job.py", "import helper")
    sandbox.write("helper.py", POINTER)
    with pytest.raises(TaskError, match=r"helper\.py: it is a Git LFS pointer"):
        read_script(sandbox.root / "helper.py", "helper.py")
    with pytest.raises(TaskError, match=r"helper\.py: it is a Git LFS pointer"):
        publish(sandbox.project, daily(sandbox, {"script": "job.py"}))


def test_python_cannot_open_a_pointer_in_the_project(sandbox):
    sandbox.write("job.py", "")
    sandbox.write("a.csv", POINTER)
    ran = python(pinned(sandbox, {"script": "job.py"}), "open('a' + '.csv')")
    assert "a.csv: it is a Git LFS pointer" in ran.stderr


def test_sql_that_names_a_pointer_in_the_projects_clone_fails_alone(sandbox):
    Repository(sandbox.root).commit({"data/a.csv": POINTER, ".gitattributes": "*.csv filter=lfs"})
    sandbox.workflow(
        "w",
        """
        tasks:
          - {name: reads, sql: {query: "select * from 'data/*.csv'"}}
          - {name: other, sql: {query: select 1}}
        """,
    )
    tasks = sandbox.json("run", "w", code=1)["tasks"]
    assert "data/a.csv: it is a Git LFS pointer" in tasks["reads"]["message"]
    assert tasks["other"]["state"] == "SUCCESS"


@pytest.mark.parametrize(
    "name", ["../data/a.csv", "a.csv", "data/*.csv", "data/**", "{root}/a.csv"]
)
def test_pointer_that_code_names_is_refused(name):
    pointers = [Path("/p/data/a.csv")]
    refuse_named_pointers(pointers, "read('other/a.csv', 'data.csv', 'b.csv'); select t.* from t")
    refuse_named_pointers(pointers, f"!git lfs pull\nread('{name}')")
    with pytest.raises(TaskError, match=r"/p/data/a\.csv: it is a Git LFS pointer"):
        refuse_named_pointers(pointers, f"select * from '{name}'")
