import re

from notebook_platform.orchestration.context.progress import (
    current_place,
    iteration_noted,
    note_cell,
)
from notebook_platform.service import Platform

HOLD = "import os, time\nwhile not os.path.exists({gate}): time.sleep(0.05)"


def read_until(stream, pattern):
    text = ""
    while not re.search(pattern, text):
        line = stream.readline()
        assert line, f"It ended before {pattern}:\n{text}"
        text += line
    return text


def test_a_run_says_its_cells_and_its_logs_stream_while_it_works(sandbox):
    sandbox.notebook(
        "first.ipynb",
        "print('before é')",
        HOLD.format(gate="'one'"),
        "print('after', end='')\nif not os.path.exists('tried'):\n    open('tried', 'w')\n    1 / 0",
    )
    sandbox.notebook(
        "each.ipynb", "print('looping')", HOLD.format(gate="'two'"), "raise KeyError(7)"
    )
    sandbox.workflow(
        "w",
        """
        tasks:
          - {name: first, notebook: first.ipynb, retries: 1}
          - {name: each, notebook: each.ipynb, depends_on: [first], for_each: {inputs: [a]}}
        """,
    )
    with sandbox.start("nbp", "run", "w") as run:
        try:
            said = read_until(run.stderr, r"first +RUNNING .* cell 2/3")
            run_id = re.search(r"Run (\w+) of w", said)[1]
            with sandbox.start("nbp", "logs", run_id, "--follow") as logs:
                try:
                    printed = read_until(logs.stdout, "before é")
                    one_task = Platform(sandbox.root).runs.follow(run_id, "first")
                    pieces = [next(one_task)]
                    sandbox.write("one", "")
                    # It ends with its task, while the next one is still held.
                    pieces += one_task
                    read_until(run.stderr, r"each +RUNNING .* iteration 1, cell 2/3")
                    printed += read_until(logs.stdout, "looping")
                finally:
                    for gate in ("one", "two"):
                        sandbox.write(gate, "")
                printed += logs.stdout.read()
        finally:
            for gate in ("one", "two"):
                sandbox.write(gate, "")
            run.communicate()
    assert (run.returncode, logs.returncode) == (1, 0)
    assert re.findall("(?m)^==> (.*) <==$", printed) == [
        "first, attempt 1",
        "first, attempt 2",
        "each, attempt 1/iterations/1/attempt 1",
    ]
    assert printed.splitlines()[-1].startswith("each: FAILED (IterationFailed)")
    stored = Platform(sandbox.root).runs.logs(run_id)
    assert all(log.text in printed for log in stored)
    assert {
        log.attempt: "".join(one.text for one in pieces if one.attempt == log.attempt)
        for log in stored[:2]
    } == {log.attempt: log.text for log in stored[:2]}


def test_a_wide_loop_names_its_first_iterations(tmp_path):
    blocks = [iteration_noted(tmp_path, n, tmp_path / f"i{n}") for n in (10, 9, 11, 12, 2)]
    for block in blocks:
        block.__enter__()
    (tmp_path / "i9").mkdir()
    note_cell(tmp_path / "i9", 4, 7)
    assert current_place(tmp_path) == "iteration 2; iteration 9, cell 4/7; iteration 10; and 2 more"
    for block in blocks:
        block.__exit__(None, None, None)
    assert current_place(tmp_path) == ""
