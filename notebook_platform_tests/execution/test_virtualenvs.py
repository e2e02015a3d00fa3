"""Requirements and %pip, from local wheels."""

import importlib.metadata
import importlib.util
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import nbformat
import pytest

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution.packages import installer
from notebook_platform.execution.packages.overlay_venv import platform_venv
from notebook_platform.execution.packages.requirement_lines import gather
from notebook_platform.execution.packages.venv_cache import remove_cache, stale_caches
from notebook_platform_tests.execution.attempts import run_cells, run_file, run_script
from notebook_platform_tests.projects import BIN, wait_for

pytestmark = pytest.mark.usefixtures("warm")
SHOW = "import greeting; print(greeting.text)"


@pytest.fixture(autouse=True)
def only_local_wheels(sandbox, monkeypatch, tmp_path):
    (sandbox.root / "wheels").mkdir()
    monkeypatch.setenv("PIP_FIND_LINKS", str(sandbox.root / "wheels"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))


def wheel(sandbox, name, version, text=None, requires=None):
    path = sandbox.root / "wheels" / f"{name}-{version}-py3-none-any.whl"
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        f"{name}/__init__.py": f"text = {text or version!r}\nwcwidth = wcswidth = len",
        f"{info}/METADATA": metadata + (f"Requires-Dist: {requires}\n" if requires else ""),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path, "w") as archive:
        for file, content in files.items():
            archive.writestr(file, content)
    return str(path.relative_to(sandbox.root))


def test_concurrent_first_use_installs_once_and_later_use_not_at_all(sandbox):
    wheel(sandbox, "greeting", "1.0", requires="pandas")
    notices = []

    def run(_):
        task = {"requirements": ["greeting"]}
        return run_cells(sandbox, SHOW, task=task, on_notice=notices.append).succeeded().printed(0)

    with ThreadPoolExecutor() as pool:
        assert [*pool.map(run, range(3)), run(3)] == ["1.0\n"] * 4
    assert notices == ["Installing greeting"]
    assert not importlib.util.find_spec("greeting")


def test_a_task_overrides_its_base_set_and_the_platforms_packages(sandbox):
    for name, version in ("greeting", "1.0"), ("greeting", "2.0"), ("pydantic", "0.1"):
        wheel(sandbox, name, version)
    sandbox.write("platform.yaml", "requirements: {base: [greeting==2.0, pydantic==0.1]}")
    before = importlib.metadata.version("pydantic")
    # Dagster cannot be imported with this pydantic.
    source = f"{SHOW}\nimport pydantic, pytest; print(pydantic.text)"
    task = {"base_requirements": "base", "requirements": ["greeting==1.0"]}
    assert run_cells(sandbox, source, task=task).succeeded().printed(0) == "1.0\n0.1\n"
    assert importlib.metadata.version("pydantic") == before


def test_a_rebuilt_wheel_is_installed_anew(sandbox):
    for text in ("first", "second"):
        sandbox.write("requirements.txt", wheel(sandbox, "greeting", "1.0", text))
        ran = run_script(sandbox, SHOW, task={"requirements": ["-r requirements.txt"]})
        assert ran.succeeded().log.endswith(f"{text}\n")


def test_a_pep_723_block_and_databricks_metadata_are_installed(sandbox):
    wheel(sandbox, "greeting", "1.0")
    block = '# /// script\n# requires-python = ">=3.9"\n# dependencies = ["greeting"]\n# ///\n'
    run_script(sandbox, block + SHOW).succeeded()
    run_cells(sandbox, block, SHOW).succeeded()
    notebook = nbformat.read(path := sandbox.notebook("task.ipynb", SHOW), as_version=4)
    stored = {
        "environmentMetadata": {"dependencies": [f"/Workspace/{wheel(sandbox, 'greeting', '2.0')}"]}
    }
    notebook.metadata["application/vnd.databricks.v1+notebook"] = stored
    nbformat.write(notebook, path)
    assert run_file(sandbox, "task.ipynb").succeeded().printed(0) == "2.0\n"


def test_a_failed_install_is_explained_and_not_cached(sandbox):
    task = {"requirements": ["greeting"]}
    ran = run_cells(sandbox, SHOW, task=task)
    assert ran.error_code == ErrorCode.ENVIRONMENT_ERROR and "greeting" in ran.message
    assert "could not be installed" in ran.executed.cells[0].source
    wheel(sandbox, "greeting", "1.0")
    run_script(sandbox, SHOW, task=task).succeeded()


def test_an_environment_on_another_python_stands_alone(sandbox, monkeypatch):
    wheel(sandbox, "greeting", "1.0")
    # Only one interpreter is sure to be here.
    old = replace(platform_venv(), release="3.0.0")
    monkeypatch.setattr(installer, "base_venv", lambda running: old)
    monkeypatch.setenv("PATH", str(BIN), prepend=":")
    ran = run_script(
        sandbox,
        f"""
        # /// script
        # requires-python = ">=3.11"
        # dependencies = ["greeting"]
        # ///
        import importlib.util
        assert not importlib.util.find_spec("dagster")
        {SHOW}
        dbutils.jobs.taskValues.set("works", True)
        """,
        upstream_values={},
    )
    assert ran.succeeded().values == {"works": True}


def test_a_python_that_cannot_be_had_is_named(sandbox):
    ran = run_script(sandbox, '# /// script\n# requires-python = ">=3.99"\n# ///\n')
    assert ran.error_code == ErrorCode.ENVIRONMENT_ERROR and "3.99" in ran.message


def test_pip_affects_only_its_task_however_it_is_called(sandbox):
    for name in ("greeting", "by_shell", "by_subprocess", "wcwidth"):
        wheel(sandbox, name, "99.0")
    ran = run_cells(
        sandbox,
        "%pip install -q greeting>=1 wcwidth==99.0  # the kernel's own is older",
        "!pip install -q by_shell",
        "import subprocess, sys\n"
        "subprocess.check_call([sys.executable, '-m', 'pip', 'install', '-q', 'by_subprocess'])",
        "import by_shell, by_subprocess, greeting\ndbutils.library.restartPython()",
        "import wcwidth; print(wcwidth.text)\n!python -c 'import greeting'",
    ).succeeded()
    assert ran.printed(-1) == "99.0\n"
    assert importlib.metadata.version("wcwidth") != "99.0"
    assert "ModuleNotFoundError" in run_cells(sandbox, SHOW).message


def test_cleaning_spares_an_environment_in_use(sandbox):
    wheel(sandbox, "greeting", "1.0")
    waiting = "import os, time\nopen('up', 'w')\nwhile os.path.exists('up'): time.sleep(0.02)"
    now = datetime.now(UTC)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_script, sandbox, waiting, task={"requirements": ["greeting"]})
        wait_for((sandbox.root / "scripts/up").exists, "the script")
        try:
            assert stale_caches(sandbox.project, now - timedelta(hours=1)) == []
            (folder,) = stale_caches(sandbox.project, now + timedelta(hours=1))
            assert not remove_cache(folder)
        finally:
            (sandbox.root / "scripts/up").unlink()
        running.result().succeeded()
    assert remove_cache(folder) and not folder.exists()


def test_requirement_lines_are_read_as_pip_reads_them(sandbox):
    root = sandbox.root
    sandbox.write("my deps/inner.txt", "\ufeffsix  # a comment\r\n-c pins.txt\r\n./pkg[fast]\r\n")
    sandbox.write("my deps/pins.txt", "six<2")
    sandbox.write("my deps/pkg/setup.py", "")
    lines = ["-r my deps/inner.txt", "--extra-index-url https://example.com/simple", ""]
    lines += ["tool @ git+https://example.com/tool.git", "old; python_version < '3'"]
    assert set(gather([(lines, root)], root).lines) == {
        "six",
        f"-c {root.as_uri()}/my%20deps/pins.txt",
        f"{root.as_uri()}/my%20deps/pkg[fast]",
        *filter(None, lines[1:]),
    }


@pytest.mark.parametrize(
    ("line", "said"), [("-r loop.txt", "includes itself"), ("dist/x.whl", "does not exist")]
)
def test_a_bad_requirements_file_is_named(sandbox, line, said):
    sandbox.write("loop.txt", "-r loop.txt")
    with pytest.raises(TaskError, match=said):
        gather([([line], sandbox.root)], sandbox.root)


def test_databricks_connect_is_never_installed(sandbox):
    wheel(sandbox, "databricks_connect", "15.4")
    wheel(sandbox, "greeting", "1.0", requires="databricks-connect")
    wheel(sandbox, "other", "1.0", requires="databricks-connect")
    ran = run_cells(
        sandbox,
        "%pip install -q Databricks_Connect==99",
        "%pip install -q other",
        "import greeting, other, importlib.util as u; print(u.find_spec('databricks_connect'))",
        task={"requirements": ["greeting", "databricks-connect==99"]},
    )
    assert ran.succeeded().printed(2) == "None\n"
