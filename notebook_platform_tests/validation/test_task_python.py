"""Validation asks the Python that each task would run on."""

import pytest

from notebook_platform.registry.findings import Severity
from notebook_platform_tests import pythons
from notebook_platform_tests.execution.test_interpreters import make_venv
from notebook_platform_tests.execution.test_locks import locked_project
from notebook_platform_tests.execution.test_locks import offline as offline
from notebook_platform_tests.execution.test_virtualenvs import wheel
from notebook_platform_tests.validation.test_python_code import found_in, missing


def test_imports_are_looked_for_in_the_teams_environment(sandbox):
    make_venv(sandbox.root / ".venv")
    sandbox.notebook("a.ipynb", "import team, pydantic\nfrom IPython.display import HTML")
    found = found_in(sandbox)
    assert missing(found) == ["pydantic"] and "python: platform" in found[0].hint
    assert missing(found_in(sandbox, "[{name: a, notebook: a.ipynb, python: platform}]")) == [
        "team"
    ]


def test_a_python_that_cannot_be_used_is_one_error_at_its_key(sandbox):
    sandbox.notebook("a.ipynb", "import team")
    [found] = found_in(sandbox, "\n  - name: a\n    notebook: a.ipynb\n    python: envs/gone")
    assert (found.code, found.line, found.severity) == ("bad-python", 4, Severity.ERROR)


def test_a_lock_is_checked_once_it_has_been_built(sandbox):
    locked_project(sandbox).notebook("a.ipynb", "import greeting, shop, tool")
    assert found_in(sandbox) == []
    assert missing(found_in(sandbox, fetch=True)) == missing(found_in(sandbox)) == ["tool"]


def test_requirements_count_once_they_have_been_installed(sandbox, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    (sandbox.root / "wheels").mkdir()
    sandbox.notebook("a.ipynb", "import greeting, lacking")
    tasks = f"[{{name: a, notebook: a.ipynb, requirements: [{wheel(sandbox, 'greeting', '1')}]}}]"
    assert found_in(sandbox, tasks) == []
    assert missing(found_in(sandbox, tasks, fetch=True)) == ["lacking"]
    [found] = found_in(sandbox, "[{name: a, notebook: a.ipynb, requirements: [gone]}]", fetch=True)
    assert found.code == "bad-python" and "gone" in found.message


@pytest.mark.service
def test_syntax_follows_the_tasks_version_of_python(sandbox):
    sandbox.notebook("a.ipynb", "type Row = dict")
    task = "[{name: a, notebook: a.ipynb, python: %s}]"
    [found] = found_in(sandbox, task % pythons.conda_environment(pythons.OLDEST))
    assert found.code == "syntax-error" and "(on Python 3.10)" in found.message
    assert found_in(sandbox, task % pythons.conda_environment(pythons.NEWEST)) == []
