"""A task's Python: a named environment, the project's .venv, and those that are refused."""

import json
import os
import shutil
import sys
import venv

import pytest

from notebook_platform.base.errors import ErrorCode, NbpError
from notebook_platform.execution.packages import probing
from notebook_platform.execution.packages.interpreters import existing_venv, python_setting
from notebook_platform.execution.packages.missing_modules import platform_hint
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform_tests.execution.attempts import run_script
from notebook_platform_tests.servers.git_server import Repository

pytestmark = pytest.mark.usefixtures("warm")
VERSION = "{}.{}".format(*sys.version_info)
WHICH = "import team; print(team.name)"


def make_venv(folder, name="team", symlinks=True):
    venv.create(folder, symlinks=symlinks)
    packages = folder / "lib" / f"python{VERSION}" / "site-packages"
    (packages / "team.py").write_text(f"name = {name!r}")
    return packages


def make_conda(folder):
    """A virtualenv with the files by which conda describes an environment."""
    make_venv(folder, folder.name)
    (folder / "conda-meta").mkdir()
    return folder


def found(sandbox, setting=None):
    return existing_venv(sandbox.project, setting, sandbox.root)


def refusal(sandbox, setting=None):
    with pytest.raises(NbpError) as raised:
        found(sandbox, setting)
    return str(raised.value)


def test_a_task_outranks_its_workflow_which_outranks_the_platform(sandbox):
    sandbox.write("platform.yaml", "python: a")
    tasks = [{"name": "own", "script": "a.py", "python": "c"}, {"name": "rest", "script": "a.py"}]
    workflow = Workflow.model_validate({"name": "w", "python": "b", "tasks": tasks})
    own, rest = workflow.tasks
    pairs = [(workflow, own), (workflow, rest), (None, rest)]
    assert [python_setting(sandbox.project, *pair) for pair in pairs] == ["c", "b", "a"]


def test_the_projects_venv_is_used_unchanged_and_asked_only_once(sandbox, monkeypatch):
    make_venv(sandbox.root / ".venv")
    before = sorted((sandbox.root / ".venv").rglob("*"))
    script = f"{WHICH}\nimport os; os.system('python -Bc \"{WHICH}\"')"
    options = {"env": {"PYTHONDONTWRITEBYTECODE": "1"}}
    assert run_script(sandbox, script, **options).succeeded().log == "team\nteam\n"
    monkeypatch.delattr(probing, "_ask")
    assert run_script(sandbox, WHICH, **options).succeeded().log == "team\n"
    assert sorted((sandbox.root / ".venv").rglob("*")) == before


def test_a_missing_package_of_the_platform_names_the_setting_that_brings_it_back(sandbox):
    make_venv(sandbox.root / ".venv")
    failed = run_script(sandbox, "import pydantic")
    assert "No module named 'pydantic'" in failed.message
    assert "python: platform" in failed.message
    run_script(sandbox, "import pydantic", python="platform").succeeded()


@pytest.mark.parametrize(
    ("message", "traceback", "module"),
    [
        ("ModuleNotFoundError: No module named 'pandas.api'", "", "pandas.api"),
        ("ModuleNotFoundError: No module named 'pandas.gone'", "", None),
        ("ModuleNotFoundError: No module named 'nowhere'", "No module named 'pandas'", None),
        ("ImportError: No engine. - Missing optional dependency 'pyarrow'. Use", "", "pyarrow"),
        ("ImportError: Install the extra", "Error: No module named 'duckdb'\n", "duckdb"),
        ("KeyError: 'x'", "No module named 'pandas'", None),
    ],
)
def test_only_a_module_that_the_platform_has_gets_the_hint(message, traceback, module):
    hint = platform_hint(message, traceback)
    assert f"has {module}," in hint if module else hint is None


def test_the_platforms_pythonpath_and_user_site_stay_out(sandbox, monkeypatch, tmp_path):
    make_venv(sandbox.root / "env", symlinks=False)
    sandbox.write("lib/own.py", "")
    (tmp_path / "leak.py").touch()
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(sandbox.root / "lib")]))
    check = (
        "import importlib.util as u, sys; print(bool(u.find_spec('leak')), sys.flags.no_user_site)"
    )
    script = f'import own, os\n{check}\nos.system("""python -c "{WHICH}; {check}" """)'
    assert run_script(sandbox, script, python="env").succeeded().log == "False 1\nteam\nFalse 1\n"
    asked = run_script(sandbox, "import leak", python="env", env={"PYTHONPATH": str(tmp_path)})
    asked.succeeded()


def test_a_conda_environment_is_found_by_name_and_activated(sandbox, monkeypatch, tmp_path):
    prefix = make_conda(tmp_path / "my conda" / "envs" / "analysis")
    (prefix / "etc/conda/activate.d").mkdir(parents=True)
    script = 'echo noise; export DATA="$CONDA_PREFIX/share:$SET" OWN=script'
    (prefix / "etc/conda/activate.d/data.sh").write_text(script)
    (prefix / "conda-meta/state").write_text(json.dumps({"env_vars": {"SET": "a\nb"}}))
    monkeypatch.setenv("CONDA_ENVS_PATH", str(prefix.parent))
    show = (
        f"{WHICH}\nimport os; print([os.environ[n] for n in ('DATA', 'OWN', 'CONDA_DEFAULT_ENV')])"
    )
    ran = run_script(sandbox, show, python="analysis", env={"OWN": "task"}).succeeded()
    assert ran.log.splitlines() == ["analysis", str([f"{prefix}/share:a\nb", "task", "analysis"])]
    (prefix / "etc/conda/activate.d/data.sh").write_text("exit 0")
    assert "could not be activated" in run_script(sandbox, "", python="analysis").message


def test_a_conda_name_must_be_known_and_mean_one_environment(sandbox, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    first = make_conda(tmp_path / ".conda" / "envs" / "analysis")
    assert found(sandbox, "analysis").conda == first
    assert 'Did you mean "analysis"?' in refusal(sandbox, "analyses")
    second = make_conda(tmp_path / "other" / "envs" / "analysis")
    (tmp_path / ".conda" / "environments.txt").write_text(f"{first}\n{second}\n")
    assert f"{first} and {second} have that name" in refusal(sandbox, "analysis")


def test_an_interpreter_is_named_by_path_or_by_program(sandbox, monkeypatch):
    packages = make_venv(sandbox.root / "env")
    monkeypatch.setenv("PATH", str(sandbox.root / "env" / "bin"))
    for setting in ("env/bin/python", str(sandbox.root / "env"), f"python{VERSION}"):
        chosen = found(sandbox, setting)
        assert (chosen.packages[0], chosen.origin) == (packages, setting)


def test_the_platforms_own_venv_is_the_platforms(sandbox):
    assert found(sandbox).is_platform
    (sandbox.root / ".venv").symlink_to(sys.prefix)
    assert found(sandbox) == found(sandbox, ".venv") == found(sandbox, "platform")


def test_a_project_in_a_subfolder_uses_its_repositorys_venv_and_none_beyond(tmp_path):
    make_venv(tmp_path / ".venv")
    (tmp_path / "pyproject.toml").touch()
    repository = Repository(tmp_path / "repository")
    (root := repository.folder / "jobs").mkdir()
    assert existing_venv(Project(root), None, root).is_platform
    packages = make_venv(repository.folder / ".venv")
    (repository.folder / "pyproject.toml").touch()
    assert existing_venv(Project(root), None, root).packages[0] == packages


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("envs/gone", "envs/gone does not exist"),
        ("./workflows", "has no bin/python"),
        ("./list.txt", "is no Python interpreter"),
        ("python3.99", "no Python on the PATH"),
        ("3.10", 'Write "python3.10"'),
        ("uv.lock", "Run `uv lock`"),
        ("a\0b", "NUL"),
        ("x" * 5000, "has that name"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_a_wrong_setting_is_refused_by_name(sandbox, setting, expected):
    sandbox.write("list.txt", "pandas")
    assert expected in refusal(sandbox, setting)


def test_a_broken_moved_or_old_environment_is_refused(sandbox, tmp_path):
    make_venv(tmp_path / "first")
    folder = shutil.copytree(tmp_path / "first", sandbox.root / ".venv", symlinks=True)
    assert f"was made at {tmp_path / 'first'} and then moved or copied" in refusal(sandbox)
    (folder / "bin" / "activate").unlink()
    config = (folder / "pyvenv.cfg").read_text()
    (folder / "pyvenv.cfg").write_text(config.replace(f"version = {VERSION}", "version = 3.10"))
    assert "was made for Python 3.10" in refusal(sandbox)
    python = folder / "bin" / "python"
    python.unlink()
    python.symlink_to(tmp_path / "uninstalled")
    failed = run_script(sandbox, "")
    assert failed.error_code is ErrorCode.ENVIRONMENT_ERROR
    assert "uninstalled, which does not exist" in failed.message
    assert "python: platform" in failed.message
    facts = {"version": [3, 9, 18], "python": str(python), "prefix": str(folder)}
    for text, expected in [
        ("echo no libpython >&2; exit 127", "does not start (no libpython)"),
        (f"echo '{json.dumps(facts)}'", "has Python 3.9.18, and tasks need 3.10 or later"),
    ]:
        (tmp_path / "uninstalled").write_text(f"#!/bin/sh\n{text}")
        python.chmod(0o755)
        assert expected in refusal(sandbox)


def test_in_a_pod_the_hosts_platform_stands_for_the_images(sandbox, monkeypatch):
    packages = make_venv(sandbox.root / ".venv")
    (sandbox.root / ".venv" / "bin" / "python").unlink()
    monkeypatch.setenv("NBP_POD_NAME", "task")
    assert "Use an image in which it works" in run_script(sandbox, "").message
    (packages / "notebook_platform-1.0.dist-info").mkdir()
    notices = []
    run_script(sandbox, "import pydantic", on_notice=notices.append).succeeded()
    assert notices[0].endswith("Using the image's Python.")
