from notebook_platform.registry.diagram import lanes, mermaid
from notebook_platform.registry.models.workflow import Task, Workflow


def workflow(edges):
    tasks = [{"name": name, "notebook": "n", "depends_on": ups} for name, ups in edges.items()]
    return Workflow.model_validate({"name": "w", "tasks": tasks})


def test_lanes_branch_join_and_pass_behind_each_other():
    flow = workflow({"e": ["d", "b"], "a": [], "b": ["a"], "c": ["a"], "d": ["c"], "f": ["a"]})
    assert [f"{row:<6}{task.name}" for row, task in lanes(flow)] == [
        "○     a",
        "├─●   c",
        "│ ●   d",
        "├─│─● b",
        "│ ●─┘ e",
        "●     f",
    ]


def test_independent_tasks_do_not_look_like_a_chain():
    assert [row for row, _ in lanes(workflow({"a": [], "b": [], "c": ["b"]}))] == ["○", "○", "●"]


def test_a_sql_task_is_summed_up_by_its_text_or_its_file():
    tasks = [Task(name="t", sql=sql) for sql in ("SELECT\n  1", "queries/a.sql")]
    assert [task.summary for task in tasks] == ["sql SELECT 1", "sql queries/a.sql"]


def test_a_name_stays_text_in_mermaid():
    assert mermaid(workflow({'a"]<b>': [], "é": ['a"]<b>']})).splitlines() == [
        "flowchart LR",
        '    t0["a#34;#93;#60;b#62;"]',
        '    t1["é"]',
        "    t0 --> t1",
    ]
