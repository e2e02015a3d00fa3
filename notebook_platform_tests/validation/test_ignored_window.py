import pytest

from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.models.outputs import Output
from notebook_platform.sources.source import Source
from notebook_platform.validation.ignored_window import ignored_window
from notebook_platform.validation.output_code import CodeBlock, script_block
from notebook_platform.validation.project import validate
from notebook_platform.validation.table_names import Use, use_of
from notebook_platform.validation.whole_code import WholeCode, whole_code
from notebook_platform_tests.projects import parameters

DAILY = "window: {every: day, start: 2026-01-01}\n"
UPSTREAM = "{name: up, sql: SELECT $fromDate AS d, outputs: [Days, {name: Today, mode: replace}]}"
REFUSED = ["window-not-read"]


def codes(sandbox, *cells, task="", output="Orders", top="", code="notebook: a.ipynb"):
    sandbox.notebook("a.ipynb", *cells)
    own = f"{{name: a, depends_on: up, outputs: [{output}], {code}, {task}}}"
    sandbox.workflow("sales", f"{DAILY}{top}\ntasks: [{UPSTREAM}, {own}]")
    found = validate(sandbox.project)
    return [one.code for one in found if one.severity == "error" or "window" in one.code]


@pytest.mark.parametrize(
    "code",
    [
        "df.to_parquet(location)",
        '"""Keeps the rows of fromDate."""\n# toDate\nx = 1',
        'dbutils.widgets.text("fromDate", "2026-01-01")',
        'dbutils.widgets.dropdown(name="toDate", defaultValue="a", choices=["a"])',
        'dbutils.jobs.taskValues.set("rows", 1)',
        "%pip install pandas\n!pip install polars",
        'spark.table(f"{database}.days")',
        'pd.read_csv("today.csv"); pd.read_csv("orders.csv")',
        "%sql\nSELECT 1 AS fromDate -- :toDate",
        "%run ./plain",
        "import plain_module",
    ],
)
def test_code_that_never_reads_its_window_is_refused(sandbox, code):
    sandbox.notebook("plain.ipynb", "x = 1")
    sandbox.write("plain_module.py", "x = 1")
    assert codes(sandbox, parameters('fromDate = "2026-01-01"'), code) == REFUSED


@pytest.mark.parametrize(
    "code",
    [
        "df[df.day == fromDate]",
        'dbutils.widgets.get("toDate")',
        'os.environ["NBP_partitionDate"]',
        'df.query("time >= @fromTime")',
        "%sql\nSELECT :fromDate",
        "%sql\nSELECT getArgument('fromDate')",
        "!fetch --day $fromDate",
        "%sh\nfetch",
        "settings = dbutils.widgets.getAll()",
        "render(template, **globals())",
        "context.partition_key",
        'dbutils.jobs.taskValues.get("up", "day")',
        'spark.table(f"{database}.today")',
        'spark.sql(f"SELECT * FROM new ANTI JOIN {database}.orders USING (id)")',
        "%run ./dated",
        "%run $chosen",
        "from lib import dates",
        'dbutils.notebook.run("other", 60)',
        'subprocess.run(["./fetch"])',
        'spark.sql(open("query.sql").read())',
    ],
)
def test_the_window_reaches_code_in_many_ways(sandbox, code):
    sandbox.notebook("dated.ipynb", "day = fromDate")
    sandbox.write("lib/dates.py", "from . import inner")
    sandbox.write("lib/inner.py", "import os\nDAY = os.environ['NBP_fromDate']")
    assert codes(sandbox, code) == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"output": "{name: Orders, mode: append}"}, REFUSED),
        ({"output": "{name: Orders, snapshot: true}, Lines"}, REFUSED),
        ({"output": "{name: Orders, snapshot: true}"}, []),
        ({"output": "{name: Orders, mode: replace}"}, []),
        ({"output": "{name: Orders, date_column: day}"}, []),
        ({"output": "{name: Orders, date_column: none}"}, REFUSED),
        ({"task": "inputs: Days"}, REFUSED),
        ({"task": "inputs: {name: Days, windows: current}"}, []),
        ({"task": "inputs: Today"}, []),
        ({"task": "parameters: {day: '{{backfill.iso_date}}'}"}, []),
        ({"task": "env: {DAY: '{{tasks.up.output.first_row.d}}'}"}, []),
        ({"task": "parameters: {day: '{{job.start_time.iso_date}}'}"}, ["window-from-clock"]),
        ({"top": "parameters: {day: {formula: current_date()}}"}, ["window-from-clock"]),
        ({"top": "parameters: {unused: {formula: current_date()}}"}, REFUSED),
        ({"code": "sql: FROM days"}, REFUSED),
        ({"code": "sql: FROM today"}, []),
        ({"code": "sql: 'SELECT {{backfill.day}}'"}, []),
    ],
)
def test_the_registry_can_pass_the_window_on_or_say_that_it_is_not_needed(
    sandbox, options, expected
):
    assert codes(sandbox, parameters("day = ''"), "print(day)", **options) == expected


def test_a_caller_may_pass_its_window_as_a_parameter(sandbox):
    assert codes(sandbox, "print(day)", top="parameters: {day: x}") == REFUSED
    call = "{name: a, workflow: sales, parameters: {day: '{{backfill.iso_date}}'}}"
    sandbox.workflow("outer", f"{DAILY}tasks: [{call}]")
    assert codes(sandbox, "print(day)", top="parameters: {day: x}") == []


@pytest.mark.parametrize(("module", "is_refused"), [("DAY = NBP('fromDate')", False), ("", True)])
def test_a_run_judges_the_code_that_it_pinned(sandbox, module, is_refused):
    sandbox.workflow("w", DAILY + "tasks: [{name: a, script: a.py, outputs: Orders}]")
    sandbox.write("a.py", "print(fromDate)" * is_refused)
    sandbox.write("pinned/a.py", "import removed_since")
    sandbox.write("pinned/removed_since.py", module)
    workflow, root = load_workflow(sandbox.project, "w"), sandbox.root
    code = whole_code(workflow.tasks[0], Source(root, root / "a.py", root / "pinned"))
    assert bool(ignored_window(sandbox.project, workflow, workflow.tasks[0], code)) is is_refused


@pytest.mark.parametrize(
    ("code", "use"),
    [
        ("SELECT * FROM orders", Use.TABLE),
        ('SELECT o.n FROM a, $database."Orders" o', Use.TABLE),
        ("SELECT (SELECT max(n) FROM main.orders) FROM a", Use.TABLE),
        ("FROM a JOIN b ON a.x = b.x, orders", Use.TABLE),
        ("WITH orders AS (FROM orders LIMIT 1) FROM orders", Use.TABLE),
        ("SELECT a, orders, sum(orders) AS orders FROM shop GROUP BY a, orders", Use.OTHER),
        ("FROM 'orders.csv' AS orders JOIN b ON orders.id = b.id", Use.OTHER),
        ("FROM raw.orders", Use.OTHER),
        ("WITH orders AS (FROM raw) FROM orders", Use.OTHER),
        ("SELECT orders FROM query_table($name)", Use.UNKNOWN),
        ("py: spark.read.table(f'{database}.orders')", Use.TABLE),
        ("py: spark.sql('SELECT count(*) AS orders FROM raw')", Use.OTHER),
        ("py: df.createOrReplaceTempView('orders'); spark.sql('FROM orders')", Use.OTHER),
        ("py: name = 'orders'; spark.table(name)", Use.UNKNOWN),
        ("py: name = 'orders'; spark.sql('SELECT * FROM ' + name)", Use.UNKNOWN),
        ("py: name = 'orders'; spark.sql(f'SELECT * FROM {database}.{name}')", Use.UNKNOWN),
        ("py: name = 'orders'; spark.sql('SELECT * FROM {}'.format(name))", Use.UNKNOWN),
    ],
)
def test_a_table_is_told_from_a_column_or_a_file_of_its_name(sandbox, code, use):
    block = script_block(code[4:], "a") if code.startswith("py: ") else CodeBlock("a", code)
    assert use_of(Output(name="Orders"), WholeCode([block]), sandbox.project) is use
