"""Syncing a project's or a Git source's uv.lock, made from local wheels."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from notebook_platform.base.errors import ErrorCode, NbpError
from notebook_platform.execution.packages.interpreters import existing_venv, locked_names
from notebook_platform.execution.packages.venv_cache import READY_FILE, remove_cache, stale_caches
from notebook_platform.runtime import pinned_imports
from notebook_platform.sources.publisher import publish
from notebook_platform_tests.execution.attempts import run_file, run_script
from notebook_platform_tests.execution.test_interpreters import make_venv
from notebook_platform_tests.execution.test_virtualenvs import wheel
from notebook_platform_tests.projects import BIN, Sandbox
from notebook_platform_tests.servers.git_server import Repository
from notebook_platform_tests.sources import pins

pytestmark = pytest.mark.usefixtures("warm")
PYPROJECT = """
[project]
name = "shop"
version = "1.0"
requires-python = ">=3.10"
dependencies = [{}]
scripts = {{shop = "shop:main"}}

[build-system]
requires = ["uv_build"]
build-backend = "uv_build"

[tool.uv]
no-index = true
find-links = ["wheels"]
"""
SHOW = "import greeting, shop; print(greeting.text + ' ' + shop.text)"
JOB = {"script": "job.py"}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))


def lock(sandbox, dependencies='"greeting==1.0"', more=""):
    sandbox.write("pyproject.toml", PYPROJECT.format(dependencies) + more)
    command = [BIN / "uv", "lock", "--quiet", "--python", sys.executable]
    subprocess.run(command, cwd=sandbox.root, check=True)


def package(sandbox, text):
    sandbox.write("src/shop/__init__.py", f"text = {text!r}\ndef main(): print(text)")


def locked_project(sandbox, **options):
    (sandbox.root / "wheels").mkdir(parents=True)
    for name, version in ("greeting", "1.0"), ("greeting", "2.0"), ("tool", "1.0"):
        wheel(sandbox, name, version)
    package(sandbox, "first")
    sandbox.write("job.py", SHOW)
    lock(sandbox, **options)
    return sandbox


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file() and ".nbp" not in path.parts)
    return {path: path.read_bytes() for path in files if "__pycache__" not in path.parts}


def cached(sandbox):
    folders = stale_caches(sandbox.project, datetime.now(UTC) + timedelta(days=1))
    return [folder for folder in folders if (folder / "pyvenv.cfg").exists()]


def run_pinned(sandbox, code, **options):
    """Runs a run's first task, with the modules that the run pinned, and returns its last line."""
    source = pins.source(code)
    settings = {"root": str(source.root), "mirror": str(source.pinned or ""), "task": "t"}
    settings |= {"writes": str(code.writes.folder), "version": code.version or ""}
    extensions = {pinned_imports.__name__: settings}
    ran = run_file(
        sandbox, "job.py", kind="script", source=source, extensions=extensions, **options
    )
    # The note on an edited module goes to standard error, so its place in the log varies.
    log = re.sub(r"/\S+ has changed since .* the old text\.", "", ran.succeeded().log)
    return log.strip().splitlines()[-1]


def test_concurrent_first_use_syncs_exactly_the_lock_once(sandbox, monkeypatch):
    locked_project(sandbox, more='[dependency-groups]\ndev = ["tool"]')
    script = sandbox.write("job.py", f"import os, tool\n{SHOW}\nos.system('shop')")
    monkeypatch.setenv("UV_NO_DEV", "1")
    before, notices = contents(sandbox.root), []
    assert existing_venv(sandbox.project, None, sandbox.root) is None
    assert locked_names(sandbox.project, None, sandbox.root) == {"greeting", "shop", "tool"}

    def run(_):
        ran = run_file(sandbox, script.name, kind="script", on_notice=notices.append)
        return ran.succeeded().log.splitlines()[-2:]

    with ThreadPoolExecutor() as pool:
        assert [*pool.map(run, range(2)), run(2)] == [["1.0 first", "first"]] * 3
    assert notices == ["Syncing uv.lock"]
    assert contents(sandbox.root) == before
    venv = existing_venv(sandbox.project, None, sandbox.root)
    assert (venv.origin, venv.sources) == ("uv.lock", (sandbox.root / "src",))


def test_a_killed_a_cleaned_and_an_orphaned_sync_are_made_again(sandbox):
    locked_project(sandbox)

    def killed(folder):
        (folder / READY_FILE).unlink()
        shutil.rmtree(folder / "lib")

    def orphaned(folder):
        (folder / "bin" / "python").unlink()

    run_script(sandbox, SHOW).succeeded()
    for mishap in (killed, remove_cache, orphaned):
        [folder] = cached(sandbox)
        mishap(folder)
        assert run_script(sandbox, SHOW).succeeded().log.endswith("1.0 first\n")


def test_requirements_go_on_top_of_the_lock(sandbox):
    locked_project(sandbox)
    ran = run_script(sandbox, SHOW, task={"requirements": ["greeting==2.0"]})
    assert ran.succeeded().log.endswith("2.0 first\n")


@pytest.mark.parametrize(
    ("dependencies", "more", "expected"),
    [
        ('"greeting==2.0"', "", "asks for greeting==2.0, and it has 1.0"),
        ('"greeting==1.0", "Tool"', "", "asks for Tool, which it lacks"),
        ('"greeting[fast]==1.0"', "", "asks for greeting[fast]==1.0, which it lacks"),
        ('"greeting==1.0"', '[dependency-groups]\ndev = ["tool"]', "asks for tool"),
        ('"greeting==1.0"', "[[[", "pyproject.toml is not valid TOML"),
        ('"greeting>=0.5"', "[tool.ruff]", None),
    ],
)
def test_a_stale_lock_is_refused(sandbox, dependencies, more, expected):
    locked_project(sandbox)
    sandbox.write("pyproject.toml", PYPROJECT.format(dependencies) + more)
    if expected is None:
        assert existing_venv(sandbox.project, None, sandbox.root) is None
        return
    with pytest.raises(NbpError, match="uv lock") as raised:
        existing_venv(sandbox.project, None, sandbox.root)
    assert expected in str(raised.value)
    failed = run_script(sandbox, "")
    assert (failed.error_code, failed.message) == (ErrorCode.ENVIRONMENT_ERROR, str(raised.value))


def test_the_python_version_file_chooses_the_interpreter(sandbox):
    locked_project(sandbox).write(".python-version", "# Ours\n3.99\n")
    message = run_script(sandbox, "").message
    assert message.startswith("uv.lock could not be synced")
    assert "3.99" in message
    assert not cached(sandbox)


def test_the_venv_outranks_the_lock_unless_that_is_named_or_the_pod_cannot_use_it(
    sandbox, monkeypatch
):
    make_venv(locked_project(sandbox).root / ".venv")
    run_script(sandbox, "import team").succeeded()
    run_script(sandbox, SHOW, python="uv.lock").succeeded()
    (sandbox.root / ".venv" / "bin" / "python").unlink()
    assert "python: uv.lock" in run_script(sandbox, SHOW).message
    monkeypatch.setenv("NBP_POD_NAME", "task")
    run_script(sandbox, SHOW).succeeded()


def test_a_run_and_a_version_keep_their_lock_and_their_package(sandbox):
    locked_project(sandbox)
    began = pins.pinned(sandbox, JOB)
    publish(sandbox.project, pins.daily(sandbox, JOB))
    package(sandbox, "second")
    lock(sandbox, '"greeting==2.0"')
    assert run_pinned(sandbox, began) == "1.0 first"
    assert run_pinned(sandbox, pins.pinned(sandbox, JOB)) == "2.0 second"
    # It follows today's lock, so it is not the version's.
    make_venv(sandbox.root / ".venv")
    assert run_pinned(sandbox, pins.pinned(sandbox, JOB, version="1")) == "1.0 first"


def test_a_git_source_runs_on_the_lock_and_the_package_of_its_commit(sandbox, tmp_path):
    repository = Repository(tmp_path / "it's remote")
    remote = locked_project(Sandbox(repository.folder / "analytics"))
    make_venv(sandbox.root / ".venv")
    sandbox.write("platform.yaml", f'git: {{code: {{url: "{repository.folder}"}}}}')
    task, notices = {"script": {"git": "code", "path": "analytics/job.py"}}, []

    def run():
        repository.commit()
        return run_pinned(sandbox, pins.pinned(sandbox, task), on_notice=notices.append)

    assert run() == "1.0 first"
    package(remote, "second")
    assert run() == "1.0 second"
    assert notices == ["Syncing analytics/uv.lock of the Git source"]
    lock(remote, '"greeting==2.0"')
    assert run() == "2.0 second"


def test_a_project_in_a_workspace_member_gets_that_members_packages(tmp_path):
    top = Sandbox(Repository(tmp_path / "repository").folder)
    member = Sandbox(top.root / "jobs")
    member.write(
        "pyproject.toml",
        """
        [project]
        name = "jobs"
        version = "1"
        dependencies = ["shop", "tool"]
        [tool.uv.sources]
        shop = {workspace = true}
        """,
    )
    locked_project(top, more='workspace = {members = ["jobs"]}')
    assert run_script(member, f"import tool; {SHOW}").succeeded().log.endswith("1.0 first\n")


BACKEND = """
import pathlib, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None, editable=False):
    here = pathlib.Path.cwd()
    name, info = here.name, f"{here.name}-1.dist-info"
    (here / "src" / name / "built.py").write_text((here / "native.c").read_text())
    modules = {f"{name}/{file.name}": file.read_text() for file in here.glob("src/*/*.py")}
    files = {f"{name}.pth": str(here / "src")} if editable else modules
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/RECORD"] = "".join(f"{file},,\\n" for file in files)
    with zipfile.ZipFile(f"{wheel_directory}/{name}-1-py3-none-any.whl", "w") as archive:
        for file, content in files.items():
            archive.writestr(file, content)
    return f"{name}-1-py3-none-any.whl"

def build_editable(*arguments):
    return build_wheel(*arguments, editable=True)
"""


@pytest.mark.parametrize("editable", ["true", "false"])
def test_what_a_build_generates_stays_out_of_the_project_and_follows_its_source(sandbox, editable):
    library = Sandbox(sandbox.root.parent / "library")
    library.write("backend.py", BACKEND)
    library.write("src/library/__init__.py", "from library.built import number")
    library.write(
        "pyproject.toml",
        """
        project = {name = "library", version = "1"}
        build-system = {requires = [], build-backend = "backend", backend-path = ["."]}
        tool.backend.ext-modules = ["native.c"]
        """,
    )
    source = f'sources.library = {{path = "../library", editable = {editable}}}'
    locked_project(sandbox, dependencies='"library"', more=source)
    for number in (1, 2):
        library.write("native.c", f"number = {number}")
        ran = run_script(sandbox, "import library; print(library.number)")
        assert ran.succeeded().log.endswith(f"\n{number}\n")
    assert not list(library.root.rglob("built.py"))


IN_A_CHILD = """
    import subprocess, sys, shop
    shown = [sys.executable, "-c", "import shop; print(shop.text)"]
    print(f"{shop.text} {subprocess.check_output(shown, text=True)}", end="")
"""


@pytest.fixture
def editable(sandbox):
    """A repository whose .venv has its src/ as editable, and whose package has been edited."""
    repository = Repository(sandbox.root)
    (make_venv(sandbox.root / ".venv") / "_shop.pth").write_text(str(sandbox.root / "src"))
    sandbox.write(".gitignore", ".venv\n.nbp")
    sandbox.write("pyproject.toml", "")
    sandbox.write("platform.yaml", "git: {self: {url: .}}")
    sandbox.write("job.py", IN_A_CHILD)
    package(sandbox, "first")
    repository.commit()
    publish(sandbox.project, pins.daily(sandbox, JOB))
    package(sandbox, "edited")
    return sandbox


def test_a_git_source_imports_its_commits_package_and_not_the_working_trees(editable):
    task = {"script": {"git": "self", "path": "job.py"}}
    assert run_pinned(editable, pins.pinned(editable, task)) == "first first"


def test_a_process_that_a_version_starts_imports_the_versions_package(editable):
    assert run_pinned(editable, pins.pinned(editable, JOB, version="1")) == "first first"
    assert run_pinned(editable, pins.pinned(editable, JOB)) == "edited edited"
