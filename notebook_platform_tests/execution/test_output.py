"""Printed and displayed output: live, complete in the log, and bounded in the notebook."""

import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.execution.jupyter import executed_notebook
from notebook_platform.execution.jupyter.executed_notebook import ExecutedNotebook, PrintedText
from notebook_platform_tests.execution.attempts import run_cells

pytestmark = pytest.mark.usefixtures("warm")


def test_output_arrives_while_the_cell_runs(sandbox):
    def answer(stream, text):
        sandbox.write(f"notebooks/{stream}", text)

    ran = run_cells(
        sandbox,
        """
        import os, sys, time
        print("no newline", end="")
        os.system("echo from a child >&2")
        while not (os.path.exists("stdout") and os.path.exists("stderr")):
            time.sleep(0.01)
        """,
        on_output=answer,
    ).succeeded()
    assert {output.name: output.text for output in ran.code_cells[0].outputs} == {
        "stdout": "no newline",
        "stderr": "from a child\n",
    }


def test_100_mb_of_printing_keeps_head_and_tail_and_flat_memory(sandbox):
    tracemalloc.start()
    try:
        ran = run_cells(
            sandbox,
            "import resource\npeak = lambda: resource.getrusage(0).ru_maxrss\nbefore = peak()",
            "for number in range(100_000):\n    print(f'{number:06}' + 'x' * 993)",
            "assert peak() - before < 30_000, peak() - before",
        ).succeeded()
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    with (ran.attempt.folder / "output.log").open() as log:
        assert [int(line[:6]) for line in log] == list(range(100_000))
    kept = ran.printed(1)
    assert kept.startswith("000000x") and kept.endswith("099999" + "x" * 993 + "\n")
    assert "characters are left out here; output.log has all" in kept
    assert ran.notebook.stat().st_size < 1.2e6


def test_a_burst_of_messages_loses_none(sandbox):
    source = "for number in range(1500):\n    display(number)"
    outputs = run_cells(sandbox, source).succeeded().code_cells[0].outputs
    assert [int(output.data["text/plain"]) for output in outputs] == list(range(1500))


def test_many_threads_print_at_once_and_lose_nothing(sandbox):
    source = """
        import concurrent.futures
        def say(number):
            print(f"{number}\\n", end="", flush=True)
        list(concurrent.futures.ThreadPoolExecutor(16).map(say, range(4000)));
    """
    assert sorted(map(int, run_cells(sandbox, source).succeeded().log.split())) == [*range(4000)]


def test_the_last_words_before_a_crash_are_kept(sandbox):
    ran = run_cells(sandbox, "import os\nprint('loading part 7')\nos.abort()")
    assert ran.log.count("loading part 7\n") == 1


def test_odd_bytes_and_characters_do_not_lose_output(sandbox):
    ran = run_cells(
        sandbox,
        "print('päivä 日本 \\ud800')",
        "import os; os.write(1, b'raw \\xff\\n');",
        "import subprocess, sys; subprocess.run(['echo', 'passed on'], stdout=sys.stdout);",
    ).succeeded()
    assert ran.log == "päivä 日本 \\ud800\nraw \ufffd\npassed on\n"
    assert ran.printed(2) == "passed on\n"


def test_displays_are_cleared_updated_and_plotted_as_in_jupyter(sandbox):
    ran = run_cells(
        sandbox,
        """
        from IPython.display import clear_output, display
        for step in range(3):
            clear_output(wait=True)
            print("step", step)
        handle = display("old", display_id=True)
        """,
        "handle.update('new')",
        "import matplotlib.pyplot as plt\nplt.plot([1, 2]);",
    ).succeeded()
    printed, shown = ran.code_cells[0].outputs
    assert (printed.text, shown.data["text/plain"]) == ("step 2\n", "'new'")
    assert "image/png" in ran.code_cells[2].outputs[-1].data
    assert "step 0\nstep 1\nstep 2\n" in ran.log


def test_displays_past_the_limit_go_to_the_log(sandbox, monkeypatch):
    monkeypatch.setattr(executed_notebook, "NOTEBOOK_DISPLAYS", 1000)
    ran = run_cells(sandbox, "for letter in 'abc':\n    display(letter * 500)").succeeded()
    kept, note = ran.code_cells[0].outputs
    assert "aaa" in kept.data["text/plain"] and "left out" in note.text
    assert "b" * 500 in ran.log and "c" * 500 in ran.log


def test_the_notebook_is_not_saved_around_every_cell(sandbox, monkeypatch):
    saves = []
    write = ExecutedNotebook.write
    monkeypatch.setattr(ExecutedNotebook, "write", lambda self: saves.append(write(self)))
    monkeypatch.setattr(executed_notebook, "SAVE_INTERVAL", 3600)
    run_cells(sandbox, *["pass"] * 30).succeeded()
    assert len(saves) == 2


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("ab\n", min_size=1, max_size=400)))
def test_what_is_kept_is_a_head_and_a_tail_and_the_gap_is_counted(writes):
    printed = PrintedText(outputs := [], allowance=1000)
    for text in writes:
        printed.add("stdout", text)
    printed.settle()
    whole, kept = "".join(writes), "".join(output["text"] for output in outputs)
    if "..." in kept:
        head, gap, tail = kept.split("...")
        head, tail = head[:-1], tail[1:]
        assert whole.startswith(head) and whole.endswith(tail)
        assert len(head) + int(gap.split()[0].replace(",", "")) + len(tail) == len(whole)
        assert len(head) + len(tail) <= 1000
    else:
        assert kept == whole
