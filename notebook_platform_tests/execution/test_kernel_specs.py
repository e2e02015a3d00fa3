"""Which kernel a notebook gets."""

import nbformat
import pytest
from jupyter_client.kernelspec import find_kernel_specs

from notebook_platform.base.errors import ErrorCode
from notebook_platform.registry.values import Argument
from notebook_platform_tests.execution.attempts import run_file
from notebook_platform_tests.projects import is_alive, parameters, require

pytestmark = pytest.mark.usefixtures("warm")


def run_on(sandbox, kernel, language, *cells, **options):
    path = sandbox.notebook("task.ipynb", *cells)
    notebook = nbformat.read(path, as_version=4)
    notebook.metadata.kernelspec = {"name": kernel, "display_name": kernel, "language": language}
    nbformat.write(notebook, path)
    notices = []
    return run_file(sandbox, "task.ipynb", on_notice=notices.append, **options), notices


def test_a_foreign_python_kernel_is_replaced_and_that_is_logged(sandbox):
    ran, notices = run_on(sandbox, "conda-env-foo-py", "python", "print('ran')")
    assert ran.succeeded().log == "ran\n"
    assert '"conda-env-foo-py"' in notices[0]
    assert ran.executed.metadata.kernelspec.name == "python3"


def test_a_language_with_no_kernel_is_refused_by_name(sandbox):
    ran, _ = run_on(sandbox, "julia-0.1", "julia", "println(1)")
    assert ran.error_code == ErrorCode.ENVIRONMENT_ERROR
    assert 'Julia (its kernel is "julia-0.1")' in ran.message


@pytest.mark.service
class TestR:
    @pytest.fixture(autouse=True)
    def installed(self):
        require("ir" in find_kernel_specs(), "Run .ci/install.d/r-kernel.sh")

    def test_a_notebook_runs_with_its_parameters_in_its_folder(self, sandbox):
        ran, notices = run_on(
            sandbox,
            "ir-of-a-laptop",
            "R",
            parameters("n <- 1\nword <- 'default'"),
            "cat(n * 2, word)\nopen <- file('left.txt', 'w')\ncat('flushed', file = open)",
            parameters={"n": Argument("21", 21, declared=True, own=True)},
        )
        assert ran.succeeded().printed(-1) == "42 default"
        assert (sandbox.root / "left.txt").read_text() == "flushed"
        assert 'Using "ir"' in notices[0]

    def test_an_error_fails_its_cell_and_the_tree_ends(self, sandbox):
        detach = "system('sleep 600 >/dev/null & echo $! > pid')"
        ran, _ = run_on(sandbox, "ir", "R", detach, "stop('no rows')", "cat('later')")
        assert (ran.error_code, ran.cell) == (ErrorCode.NOTEBOOK_ERROR, 2)
        assert "no rows" in ran.message and "later" not in ran.log
        assert not is_alive(int((sandbox.root / "pid").read_text()))

    def test_quitting_with_an_error_status_fails(self, sandbox):
        ran, _ = run_on(sandbox, "ir", "R", "quit(status = 1)", "cat('later')")
        assert ran.cell == 1 and "later" not in ran.log
