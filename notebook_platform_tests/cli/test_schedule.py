import json

import pytest
from click.testing import CliRunner

from notebook_platform.cli.main import main
from notebook_platform.registry.functions import FUNCTIONS
from notebook_platform.registry.loader import load_workflow
from notebook_platform.validation.project import validate
from notebook_platform_tests.outputs.publishers import catalog_of
from notebook_platform_tests.projects import parameters

SALES = """\
# Owned by finance.
parameters:
  limit: 100  # rows
tasks:
  - name: load
    notebook: report.ipynb
    outputs: [Orders]
schedules:
  # Before the office opens.
  - name: nightly
    every: day  # not weekly
    at: "02:00"
    timezone: Europe/Helsinki
  - {name: monthly, cron: "44 0 6 ? * 6L", paused: true}
triggers:
  - {name: files, file_arrival: landing}
"""


@pytest.fixture
def nbp(sandbox):
    sandbox.notebook("report.ipynb", parameters("limit = 1\nrate = 0.5\ncode = 'x'"))

    def nbp(*words, code=0):
        words = [*words[0].split(), *words[1:]]
        result = CliRunner().invoke(main, ["-C", str(sandbox.root), *words], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in words else result.output

    return nbp


@pytest.fixture
def sales(sandbox):
    return sandbox.workflow("sales", SALES)


def paused(nbp, target=""):
    return {row["name"]: row["paused"] for row in nbp(f"schedule list {target} --json")}


def test_one_command_takes_a_notebook_to_a_scheduled_job(sandbox, nbp):
    sandbox.write(
        "platform.yaml", "compute: {shared: {cu: 8}}\ndestinations: {email: {url: {env: U}}}"
    )
    output = nbp(
        "schedule add report.ipynb --every day --at 06:00 -p limit=5 -p rate=1 -p code=42",
        *("--compute", "size=medium", "--alert", "a@example.com,b@example.com"),
    )

    assert "Every day at 06:00 (UTC)" in output
    assert (sandbox.root / "workflows/report.yaml").read_text() == (
        "name: report\n"
        'parameters:\n  limit: 5\n  rate: {type: double, default: 1}\n  code: "42"\n'
        "tasks:\n  - name: report\n    notebook: report.ipynb\n"
        'schedules:\n  - {name: report, every: day, at: "06:00"}\n'
        "compute: {size: medium}\n"
        'alerts:\n  - {on: [failure], to: ["a@example.com", "b@example.com"]}\n'
    )

    nbp("schedule add report.ipynb --every month --on last -p limit=9")
    sandbox.workflow("other", "tasks: [{name: t, sql: SELECT 1}]\nschedules: {every: day}")

    rows = nbp("schedule list report.ipynb --json")
    assert [(row["name"], row["parameters"]) for row in rows] == [
        ("report", {}),
        ("report 2", {"limit": 9}),
    ]
    assert rows[0]["next_run"].endswith("T06:00:00+00:00")
    assert validate(sandbox.project) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("add report.ipynb", "Say when"),
        ("add nope.ipynb --every day", "File Does Not Exist"),
        ("add report.ipynb --every day --name sales2 -p limt=1", 'Did you mean "limit"'),
        ("add report.ipynb --every day -p limit=many", "not an integer"),
        ("add report.ipynb --every day --alert a@example.com", "No mail server"),
        ("add report.ipynb --once 2020-01-01T06:00", "would never fire"),
        ("add sales --every day --name nightly", 'also named "nightly"'),
        ("add sales --every day --cron @daily", "Give one of them"),
        ("edit sales --at 03:00", "nightly, monthly"),
        ("edit sales nightly --tz Helsinki", "Europe/Helsinki"),
        ("edit sales nightly --formula limit=tomorrow()", "not a function"),
        ("edit sales monthly --at 03:00", "at: goes with every:"),
        ("edit sales nightly --unset end", 'no "end"'),
        ("edit sales files --at 03:00", "Edit a trigger in"),
        ("delete sales", "Name one"),
        ("pause sales nightli", 'Did you mean "nightly"'),
        ("next sails", 'Did you mean "sales"'),
        ("next sales --from tomorrow", "not a date"),
    ],
)
def test_bad_input_changes_nothing(nbp, sales, words, message):
    assert message in nbp(f"schedule {words}", code=2)
    assert (list(sales.parent.iterdir()), sales.read_text()) == ([sales], SALES)


def test_edits_keep_the_comments_and_the_order(nbp, sales):
    nbp("schedule edit sales nightly --every week --on fri -p limit=5")
    assert sales.read_text() == SALES.replace("every: day", "every: week").replace(
        "Helsinki\n", "Helsinki\n    on: fri\n    parameters: {limit: 5}\n"
    )

    nbp("schedule edit nightly --every day --unset parameters.limit")
    assert sales.read_text() == SALES

    nbp("schedule edit sales monthly --every hour")
    nbp("schedule delete sales files")
    assert sales.read_text() == SALES.partition("cron")[0] + "paused: true, every: hour}\n"


def test_the_switch_outranks_the_file_and_does_not_touch_it(nbp, sales):
    assert paused(nbp) == {"nightly": False, "monthly": True, "files": False}
    nbp("schedule pause sales")
    nbp("schedule resume sales monthly")
    assert paused(nbp) == {"nightly": True, "monthly": False, "files": True}
    assert sales.read_text() == SALES
    assert all("T06:00:44" in due for due in nbp("schedule next sales --json"))

    nbp("schedule delete sales nightly")
    assert not nbp("schedule add sales --name nightly --every day --json")["paused"]


def test_next_gives_instants_after_a_time(nbp, sales):
    assert nbp("schedule next sales --from 2027-03-27T00:00:00Z --count 2 --json") == [
        "2027-03-28T02:00:00+02:00",
        "2027-03-29T02:00:00+03:00",
    ]
    assert "Fri 2027-04-30 06:00:44 UTC" in nbp("schedule next sales monthly --from 2027-04-01")


def test_a_clone_is_paused_and_writes_its_own_outputs(sandbox, nbp, sales):
    assert "Orders_clone" in nbp("schedule clone sales")
    assert nbp("schedule clone sales --json")["workflow"] == "Clone of sales 2"

    clone = load_workflow(sandbox.project, "Clone of sales")
    assert clone.parameters == load_workflow(sandbox.project, "sales").parameters
    assert [one.paused for one in (*clone.schedules, *clone.triggers)] == [True] * 3
    assert "# Before the office opens." in (sales.parent / "Clone_of_sales.yaml").read_text()
    assert (validate(sandbox.project), sales.read_text()) == ([], SALES)


def test_a_clones_code_writes_and_reads_the_clones_outputs(sandbox, nbp):
    sandbox.notebook("write.ipynb", 'open(f"{location_counts}/a.csv", "w").write(f"n\\n{n}\\n")')
    sandbox.notebook("read.ipynb", 'dbutils.notebook.exit(open(f"{input_counts}/a.csv").read())')
    sandbox.workflow(
        "w",
        """
        parameters: {n: 1}
        tasks:
          - {name: write, notebook: write.ipynb, outputs: Counts}
          - {name: read, notebook: read.ipynb, inputs: Counts, depends_on: write}
          - {name: total, sql: FROM counts, outputs: [{name: Total}], depends_on: write}
        """,
    )
    nbp("schedule clone w --name copy")
    assert validate(sandbox.project) == []
    tasks = sandbox.json("run", "copy", "-p", "n=2")["tasks"]
    assert (tasks["read"]["exit_value"], tasks["total"]["output"]["rows"]) == ("n\n2\n", [{"n": 2}])
    assert catalog_of(sandbox).names() == ["counts_clone", "total_clone"]


def test_functions_lists_each_with_a_computed_example(nbp):
    rows = {row["name"]: row for row in nbp("functions --json")}
    assert rows.keys() == FUNCTIONS.keys()
    assert rows["round"]["value"] == "2.35"
    assert "plusWeeks(date, count)" in nbp("functions")
