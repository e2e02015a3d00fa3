import json
from datetime import UTC, datetime, timedelta
from itertools import combinations, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.orchestration.state.results import RunResult, TaskResult
from notebook_platform.reports.blocks import MAX_TEXT, notebook_blocks, plain_text
from notebook_platform.reports.graph import BOX_HEIGHT, BOX_WIDTH, lay_out
from notebook_platform.reports.markup import clean_html, render_markdown
from notebook_platform.reports.page import MAX_ITERATIONS, Report, timeline

START = datetime(2026, 1, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def run_of(tasks, **fields):
    return RunResult(
        run_id="new", workflow="daily", state="RUNNING", created=START, tasks=tasks, **fields
    )


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.sets(st.integers(0, 11), max_size=3), min_size=1, max_size=12))
def test_boxes_never_overlap_and_no_edge_runs_behind_one(wanted):
    graph = lay_out({str(n): [str(up) for up in ups if up < n] for n, ups in enumerate(wanted)})
    for (x1, y1), (x2, y2) in combinations(graph.boxes.values(), 2):
        assert abs(x1 - x2) > BOX_WIDTH or abs(y1 - y2) > BOX_HEIGHT
    for x, y in graph.boxes.values():
        assert 0 <= x <= graph.width - BOX_WIDTH
        assert 0 <= y <= graph.height - BOX_HEIGHT
    for (upstream, task), points in graph.edges.items():
        assert points[0][0] == graph.boxes[upstream][0] + BOX_WIDTH
        assert points[-1] == (graph.boxes[task][0], graph.boxes[task][1] + BOX_HEIGHT / 2)
        for (left, level), _ in list(pairwise(points))[1::2]:
            assert not any(
                x == left and y <= level <= y + BOX_HEIGHT for x, y in graph.boxes.values()
            )


def test_timeline_leaves_out_kept_tasks_and_runs_to_now():
    tasks = {
        "going": TaskResult(run_id="new", started=at(15)),
        "done": TaskResult(run_id="new", started=at(10), ended=at(12)),
        "kept": TaskResult(run_id="old", started=at(-99), ended=at(-98)),
        "waiting": TaskResult(),
    }
    bars = timeline(run_of(tasks, started=at(10)), now=at(20))
    assert list(bars.items()) == [("done", (0, 20)), ("going", (50, 50))]


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("</div><script>x()</script><b onclick=x()>b", "<b>b</b>"),
        ('<img src="https://example.com/a.png" alt="a">', '<img alt="a">'),
        ('<a href="javascript:x()">a</a>', '<a rel="noopener noreferrer">a</a>'),
        ('<p class="badge" style="position:fixed;color:red">p', '<p style="color:red">p</p>'),
        ("<form><input></form><iframe src=x></iframe><meta http-equiv=refresh>", ""),
    ],
)
def test_html_can_neither_run_nor_load_nor_restyle_the_page(html, expected):
    assert clean_html(html) == expected


def test_styled_table_keeps_its_colours():
    import pandas as pd

    styled = pd.DataFrame({"total": [1, 2]}).style.highlight_max(color="gold").to_html()
    assert '<td style="background-color:gold">2</td>' in clean_html(styled)


def test_markdown_keeps_pasted_images_and_tables():
    html = render_markdown(
        "![a](attachment:a.png)\n\n|x|\n|-|", {"a.png": "data:image/png;base64,AA"}
    )
    assert 'src="data:image/png;base64,AA"' in html
    assert "<th>x</th>" in html


def test_text_is_shown_as_a_terminal_leaves_it_and_long_text_keeps_both_ends():
    assert plain_text("\x1b[31m10%\r100%\x1b[0m\r\ndone\n") == "100%\ndone"
    cut = plain_text("start" + "x" * MAX_TEXT * 3 + "end")
    assert (cut[:5], cut[-3:], len(cut) < MAX_TEXT + 100) == ("start", "end", True)


def test_each_output_is_shown_in_its_best_static_form(tmp_path):
    chart = {"text/html": "<div></div><script>draw()</script>", "text/plain": "Chart()"}
    outputs = [chart, {**chart, "image/png": "AA\n"}, {"text/plain": ["half \ud800", "!"]}]
    outputs = [{"output_type": "display_data", "data": data} for data in outputs]
    cell = {"cell_type": "code", "metadata": {}, "source": "", "outputs": outputs}
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": [cell], "metadata": {}}))
    note, image, text = notebook_blocks(tmp_path / "a.ipynb", hide_code=False)
    assert "interactive" in note.content
    assert (image.content, text.content) == ("data:image/png;base64,AA", "half ?!")


def test_cleaned_run_and_long_loop_still_give_a_page(sandbox):
    iterations = [{"input": number, "state": "SUCCESS"} for number in range(MAX_ITERATIONS + 9)]
    iterations.append({"input": "the last", "state": "FAILED", "message": "it broke"})
    tasks = {
        "gone": TaskResult(state="SUCCESS", run_id="old", notebook="/deleted.ipynb"),
        "loop": TaskResult(state="FAILED", output={"iterations": iterations}),
    }
    html = Report(sandbox.project, run_of(tasks), {}, {}).html()
    for shown in ("has been deleted", "kept from run old", "it broke", "Iterations not shown: 10"):
        assert shown in html
