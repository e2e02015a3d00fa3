"""Plain Python scripts as tasks."""

import pytest

from notebook_platform.base.errors import ErrorCode
from notebook_platform_tests.execution.attempts import run_file, run_script

pytestmark = pytest.mark.usefixtures("warm")


def test_a_script_runs_as_python_would_run_it(sandbox):
    sandbox.write("scripts/sibling.py", "")
    sandbox.write("shared.py", "")
    ran = run_script(
        sandbox,
        """
        import multiprocessing, os, sys
        import shared, sibling
        def square(number: int):
            return number * number
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(square, [3]), sys.argv[1:], os.environ["NBP_location"])
            assert os.getcwd() == os.path.dirname(__file__) and "IPython" not in sys.modules
            left_open = open("left.txt", "w")
            left_open.write("flushed")
            sys.exit(0)
        """,
        arguments=("--name", "two words; $HOME"),
        system_parameters={"location": "/data"},
    ).succeeded()
    assert ran.log == "[9] ['--name', 'two words; $HOME'] /data\n"
    assert (sandbox.root / "scripts/left.txt").read_text() == "flushed"
    assert ran.notebook is None


@pytest.mark.parametrize(
    ("text", "code", "said"),
    [
        ("x = {}\nx['a']", ErrorCode.NOTEBOOK_ERROR, "line 2: KeyError: 'a'"),
        ("raise SystemExit(3)", ErrorCode.NOTEBOOK_ERROR, "line 1: SystemExit: 3"),
        ("raise SystemExit(256)", ErrorCode.NOTEBOOK_ERROR, "SystemExit: 256"),
        ("import os; os._exit(4)", ErrorCode.NOTEBOOK_ERROR, "exited with status 4"),
        ("def broken(:", ErrorCode.NOTEBOOK_ERROR, "SyntaxError"),
        ("input()", ErrorCode.NOTEBOOK_ERROR, "use a parameter"),
        ("f = open('/dev/full', 'w'); f.write('x')", ErrorCode.NOTEBOOK_ERROR, "No space left"),
        ("import os; os.kill(os.getpid(), 9)", ErrorCode.KERNEL_DIED, "killed by SIGKILL"),
    ],
)
def test_a_failing_script_says_why(sandbox, text, code, said):
    ran = run_script(sandbox, text)
    assert ran.error_code == code and said in ran.message


def test_a_missing_script_and_a_notebook_are_refused(sandbox):
    assert run_file(sandbox, "gone.py", kind="script").error_code == ErrorCode.FILE_DOES_NOT_EXIST
    sandbox.notebook("task.ipynb", "pass")
    assert "Run it with notebook:" in run_file(sandbox, "task.ipynb", kind="script").message


def test_a_coding_comment_holds_wherever_a_script_is_read(sandbox):
    code = "# coding: latin-1\nimport os\nopen(os.environ['NBP_location'] + '/a', 'wb').write('é'.encode())"
    (sandbox.root / "old.py").write_bytes(code.encode("latin-1"))
    (sandbox.root / "alone.py").write_bytes("# coding: latin-1\nword = 'é'".encode("latin-1"))
    sandbox.notebook("runs.ipynb", "%run ./alone", "dbutils.notebook.exit(word)")
    sandbox.workflow(
        "w",
        """
        window: {every: hour, start: 2026-01-01}
        tasks: [{name: a, script: old.py, outputs: {name: Word, snapshot: true}}, {name: b, notebook: runs.ipynb}]
        """,
    )
    sandbox.nbp("validate")
    tasks = sandbox.json("run", "w")["tasks"]
    [written] = (sandbox.root / tasks["a"]["outputs"]["Word"]).rglob("a")
    assert (written.read_text("utf-8"), tasks["b"]["exit_value"]) == ("é", "é")
    sandbox.nbp("run", "alone.py")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n\nword = '\xe9'", "it is not UTF-8 text"),
        (b"# coding: ascii\nword = '\xe9'", "it is not ASCII text"),
        (b"# coding: klingon", "unknown encoding: klingon"),
        (b"# coding: hex", "'hex' is not a text encoding"),
        ("pass".encode("utf-16"), "encoding declaration"),
    ],
)
def test_a_script_that_python_cannot_decode_says_why(sandbox, content, cause):
    (sandbox.root / "job.py").write_bytes(content)
    ran = run_file(sandbox, "job.py", kind="script")
    assert ran.error_code == ErrorCode.INVALID_NOTEBOOK
    assert cause in ran.message and "Save it as UTF-8" in ran.message


def test_what_cannot_be_passed_to_a_process_is_refused(sandbox):
    assert run_script(sandbox, "", env={"A=B": "c"}).error_code == ErrorCode.INVALID_PARAMETER
    assert "too long" in run_script(sandbox, "", arguments=("x" * 3_000_000,)).message
