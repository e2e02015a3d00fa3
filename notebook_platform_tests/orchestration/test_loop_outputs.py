"""One run of loops that write outputs, most of which go wrong in their own way, and its repair."""

import json
import shutil
from collections import Counter

import pandas as pd
import pytest

from notebook_platform_tests.orchestration.mishaps import run_with
from notebook_platform_tests.outputs.publishers import (
    catalog_of,
    files_in,
    numbers,
    publish,
    query,
    table,
)

WRITES = """
import os, pathlib, sys
task, item = sys.argv[1:]
location = pathlib.Path(os.environ["NBP_location"])
assert not os.listdir(location)
with open("executions", "a") as log:
    print(task, item, file=log)
if item != "0":
    (location / "data.csv").write_text(f"n\\n{item}\\n")
if item == "9" and not os.path.exists("mended"):
    (location / "broken.csv").write_text("n\\n-1\\n")
    sys.exit(1)
if task == "retried" and not os.path.exists("tried"):
    open("tried", "w").close()
    (location / "broken.csv").write_text("n\\n-1\\n")
    sys.exit(1)
if task == "refused" and not os.path.exists("mended"):
    (location / "cut.parquet").write_text("PAR1")
if task == "checked" and not os.path.exists("mended"):
    (location / "data.csv").write_text("n\\n1\\n")
"""
LINKS = """
import os, pathlib, pandas as pd
pd.DataFrame({"n": [item], "kind": "a"}).to_parquet(location_parts, partition_cols=["kind"])
pathlib.Path("scratch.csv").write_text(f"n\\n{item}\\n")
os.symlink(os.path.abspath("scratch.csv"), f"{location_other}/data.csv")
"""


def script(name, items, **keys):
    body = {"script": "writes.py", "arguments": [name, "{{input}}"]}
    return {"name": name, "for_each": items, "outputs": [name], **body, **keys}


def sql(name, items, **output):
    outputs = [{"name": name, **output}]
    return {"name": name, "for_each": items, "sql": "SELECT {{input}} AS n", "outputs": outputs}


def write_workflow(box, edited):
    book = {"name": "book", "for_each": [1, 2], "notebook": "links.ipynb"}
    book["parameters"] = {"item": "{{input}}"}
    book["outputs"] = ["Parts", {"name": "Linked", "alias": "Other"}]
    tasks = [
        book,
        sql("queried", {"inputs": [1, 2, 2], "concurrency": 3}),
        sql("none", []),
        sql("allowed", [], allow_empty=True),
        sql("killed", [1, 2]),
        sql("outage", [1, 2]),
        script("retried", [1, 0], retries=1),
        script("edited", edited),
        script("lost", [1, 2, 9]),
        script("refused", [1]),
        script("stale", [1, 9], inputs=["stale"]),
        script("fresh", [1, 9], inputs=["fresh"]),
        script("checked", [1, 2], outputs=[{"name": "checked", "checks": [{"unique": ["n"]}]}]),
    ]
    box.workflow("w", json.dumps({"tasks": tasks}))


@pytest.fixture(scope="module")
def project(module_sandbox):
    box = module_sandbox
    box.write("writes.py", WRITES)
    box.notebook("links.ipynb", LINKS)
    box.catalog = catalog_of(box)
    write_workflow(box, [1, 2, 9])
    chosen = {"killed": ("killed", "kill_step"), "outage": ("outage", "fail")}
    run = run_with(box, chosen, "run", "w", code=1)
    box.tasks, box.published = run["tasks"], box.catalog.names()
    box.waiting = files_in(box.project.task_folder(run["run_id"], "w", "edited") / "unpublished")
    box.nbp("clean")
    (lost,) = box.project.task_folder(run["run_id"], "w", "lost").glob("unpublished/2-*/lost")
    shutil.rmtree(lost)
    box.write("mended", "")
    publish(box.catalog, [0], name="stale")
    write_workflow(box, [9, 2, 3])
    box.repaired = box.json("repair", run["run_id"], code=1)["tasks"]
    box.executions = Counter((box.root / "executions").read_text().splitlines())
    return box


def rows(project, name):
    return [n for (n,) in query(project.catalog, "SELECT n FROM t ORDER BY n", name)]


def test_iterations_that_write_one_name_are_published_once_side_by_side(project):
    assert numbers(project.catalog, "queried") == [1, 2, 2]
    assert project.catalog.latest("queried").number == 1
    assert files_in(table(project.catalog, "linked").folder) == [
        "data-000001.csv",
        "data-000002.csv",
    ]


def test_partition_folders_stay_as_they_were_written(project):
    folder = table(project.catalog, "parts").folder
    assert {name.split("/")[0] for name in files_in(folder)} == {"kind=a"}
    assert sorted(pd.read_parquet(folder)["n"].astype(int)) == [1, 2]


def test_a_link_is_what_it_led_to_when_its_iteration_ended(project):
    assert rows(project, "linked") == [1, 2]


def test_a_failed_try_leaves_nothing_and_an_iteration_may_write_nothing(project):
    assert project.tasks["retried"]["state"] == "SUCCESS"
    assert rows(project, "retried") == [1]


def test_an_empty_list_publishes_only_with_allow_empty(project):
    assert project.tasks["none"]["error_code"] == "OutputNotWritten"
    assert "The list is empty" in project.tasks["none"]["message"]
    assert project.catalog.latest("allowed").file_count == 0


def test_a_loop_that_fails_publishes_nothing(project):
    assert project.tasks["edited"]["error_code"] == "IterationFailed"
    assert project.published == ["allowed", "linked", "parts", "queried", "retried"]
    assert [name.rpartition("/")[2] for name in project.waiting] == ["data.csv"] * 2


def test_a_repair_keeps_the_files_of_the_finished_items_that_are_still_listed(project):
    assert rows(project, "edited") == [2, 3, 9]
    assert [project.executions[f"edited {item}"] for item in (1, 2, 3, 9)] == [1, 1, 1, 2]


def test_an_iteration_whose_files_are_gone_runs_again(project):
    assert rows(project, "lost") == [1, 2, 9]
    assert [project.executions[f"lost {item}"] for item in (1, 2, 9)] == [1, 2, 2]


def test_an_iteration_runs_again_if_the_output_that_it_built_on_has_changed(project):
    assert [project.executions[f"{name} 1"] for name in ("stale", "fresh")] == [2, 1]
    assert rows(project, "stale") == rows(project, "fresh") == [1, 9]


@pytest.mark.parametrize(("name", "code"), [("killed", "WorkerDied"), ("outage", "OutputError")])
def test_the_files_outlast_a_mishap_during_publishing(project, name, code):
    assert project.tasks[name]["error_code"] == code
    assert project.repaired[name]["message"] == "2 iterations, 2 kept from before"
    assert numbers(project.catalog, name) == [1, 2]


def test_files_that_were_refused_are_written_anew(project):
    assert project.tasks["refused"]["error_code"] == "OutputError"
    assert rows(project, "refused") == [1]
    assert project.tasks["checked"]["error_code"] == "CheckFailed"
    assert rows(project, "checked") == [1, 2]


def test_no_copy_stays_once_it_is_published(project):
    assert not list(project.project.runs.rglob("unpublished"))
