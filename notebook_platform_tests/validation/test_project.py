"""No project, however damaged, crashes validation. Set NBP_TEST_SEEDS to try more of them."""

import json
import os
import shutil
from dataclasses import asdict
from random import Random

import pytest

from notebook_platform.registry.findings import Severity
from notebook_platform.registry.loader import load_workflow
from notebook_platform.validation.project import validate
from notebook_platform_tests.damage import damaged, dump, load, mistype
from notebook_platform_tests.projects import REPOSITORY, parameters
from notebook_platform_tests.rich_project import write_rich_project

SEEDS = int(os.environ.get("NBP_TEST_SEEDS", "25"))
LONG = "9" * 400


@pytest.fixture(params=["rich", "forecast", "weather"])
def valid(request, sandbox):
    if request.param == "rich":
        write_rich_project(sandbox)
    else:
        for folder in ("workflows", "notebooks"):
            example = REPOSITORY / "examples" / request.param
            shutil.copytree(example / folder, sandbox.root / folder, dirs_exist_ok=True)
    assert not errors(sandbox)
    return sandbox


def findings(sandbox):
    """Returns what validation finds, having rendered each as text and as JSON."""
    found = validate(sandbox.project)
    for one in found:
        assert one.message and one.line >= 1 and one.column >= 1
        assert one.code.encode() in str(one).encode()
        assert json.loads(json.dumps(asdict(one), ensure_ascii=False).encode()) == asdict(one)
    return found


def errors(sandbox):
    return [one.message for one in findings(sandbox) if one.severity is Severity.ERROR]


def test_no_damage_crashes_validation(valid):
    for seed in range(SEEDS):
        # Pytest shows this on a failure, where the last seed is the one to repeat.
        print("seed", seed)
        with damaged(valid.root, Random(seed)):
            findings(valid)


def test_every_mistyped_dependency_is_reported(valid):
    random = Random(0)
    for file in sorted(valid.root.glob("workflows/*.yaml")):
        data = load(file)
        for task in (task for task in data["tasks"] if "depends_on" in task):
            right = task["depends_on"]
            task["depends_on"] = wrong = mistype(random.choice(data["tasks"])["name"], random) + "q"
            file.write_text(dump(data))
            assert f'"{task["name"]}" depends on "{wrong}", which does not exist.' in errors(valid)
            task["depends_on"] = right
        file.write_text(dump(data))


def test_mistyped_dependency_of_a_notebook_that_reads_a_task_value(sandbox):
    sandbox.notebook("load.ipynb", "dbutils.jobs.taskValues.set('rows', 1)")
    sandbox.notebook("report.ipynb", "dbutils.jobs.taskValues.get('load', 'rows')")
    sandbox.workflow(
        "sales",
        """
        tasks:
          - {name: load, notebook: load}
          - {name: report, notebook: report, depends_on: [laod]}
        """,
    )
    shown = sandbox.nbp("validate", code=2).stdout
    assert 'unknown-task: "report" depends on "laod", which does not exist.' in shown
    assert 'Did you mean "load"?' in shown


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("%YAML 1.9\n---\nurl: a", "only %YAML 1.1 and 1.2 exist"),
        (r'url: "\U99999999"', "escape in this text names no character"),
        (r'url: "\U00110000"', "escape in this text names no character"),
        (r'"\ud800": a', "escape in this text names no character"),
        (f"compute: {{a: {{cu: 1, memory_per_cu: {LONG}GB}}}}", "No machine has that much memory"),
    ],
    ids=lambda text: text[:20],
)
def test_odd_yaml_is_reported(sandbox, text, message):
    sandbox.write("platform.yaml", text)
    [error] = errors(sandbox)
    assert message in error


def test_no_break_space_above_an_empty_line_is_named(sandbox):
    sandbox.workflow("a", "description:\N{NO-BREAK SPACE}Sales\n\ntasks: []")
    [found] = findings(sandbox)
    assert found.hint.startswith("Line 1 holds a no-break space")


def test_escaped_emoji_and_reused_anchor_are_read(sandbox):
    sandbox.workflow("a", r'{description: &a "\ud83d\ude00", tasks: [{name: &a b, sql: SELECT 1}]}')
    assert load_workflow(sandbox.project, "a").description == "😀"


@pytest.mark.parametrize("kind", ["notebook", "script", "sql"])
@pytest.mark.parametrize("path", ["/", LONG, f"{LONG}/a", "loop"], ids=lambda path: path[-4:])
def test_impossible_path_is_a_missing_file(sandbox, kind, path):
    (sandbox.root / "loop").symlink_to("loop")
    sandbox.write("platform.yaml", "accounts: {robot: {paths: [notebooks, loop]}}")
    sandbox.workflow(
        "a",
        f"""
        run_as: robot
        schedules: {{every: day, version: {LONG}}}
        tasks: [{{name: a, {kind}: {{path: {path}}}}}]
        """,
    )
    assert errors(sandbox) == [f"{path}: File Does Not Exist at Path"]


def test_file_name_that_is_not_utf8_is_reported(sandbox):
    try:
        sandbox.workflow(os.fsdecode(b"caf\xe9"), "tasks: [{name: a, sql: SELECT 1}]")
    except OSError:
        pytest.skip("This file system takes only UTF-8 names.")
    assert errors(sandbox) == ["The file's name is not UTF-8 text."]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("a: int" + " | None" * 1500 + " = 1", None),
        ("if a: pass\n" + "elif a: pass\n" * 1500, None),
        ("a = location_Rows" + " + 'a'" * 1500, None),
        (f"a = {LONG} + 1j", None),
        ("a == 0x" + "f" * 5000, None),
        ("print(frame" + ".a()" * 500 + ".collect())", "prints a whole data set"),
        (r"dbutils.widgets.get('\ud800')", r'reads the widget "\ud800"'),
        ("# /// script\n# a = " + "[" * 2000 + "\n# ///", "it is not valid TOML"),
        ("# /// script\n# a = " + "9" * 5000 + "\n# ///", "it is not valid TOML"),
    ],
    ids=lambda text: text and text[:24],
)
def test_odd_code_is_checked(sandbox, cell, message):
    sandbox.notebook("a.ipynb", parameters(cell), cell, "frame.to_parquet(location_Rows)")
    sandbox.workflow("a", "tasks: [{name: a, notebook: a, outputs: Rows}]")
    found = [one.message for one in findings(sandbox)]
    assert any(message in one for one in found) if message else not found
