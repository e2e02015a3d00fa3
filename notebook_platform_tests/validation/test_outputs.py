import pytest

from notebook_platform.validation.project import validate
from notebook_platform_tests.projects import parameters

HOURLY = "window: {every: hour, start: 2026-01-01}"


def found(sandbox, *cells, task="outputs: [Orders, {name: Log, mode: append}]", top=""):
    sandbox.notebook("a.ipynb", *cells)
    sandbox.workflow("sales", f"{top}\ntasks: [{{name: a, notebook: a.ipynb, {task}}}]")
    return validate(sandbox.project)


def codes(*arguments, **options):
    return [one.code for one in found(*arguments, **options)]


@pytest.mark.parametrize(
    "code",
    [
        'df.write.partitionBy("d").mode("append").save(location)',
        'df.write.parquet(location_orders, mode="append")',
        'df.write.parquet(location, "append")',
        'df.write.mode("Append").option("path", location).saveAsTable("t")',
        'writer = df.write.mode("append")\nwriter.parquet(location)',
        'target = os.path.join(location, "a.csv")\ndf.to_csv(target, mode="a")',
        'out = dbutils.widgets.get("location")\nopen(f"{out}/a.txt", "a")',
        '(Path(location) / "a.txt").open("a")',
        'df.to_parquet(location + "/a.parquet", append=True)',
    ],
)
def test_appending_to_a_replace_output_is_an_error_that_names_the_fix(sandbox, code):
    (error,) = found(sandbox, "x = 1", code)
    assert (error.code, error.severity, error.line) == ("append-to-replace", "error", 1)
    assert "Cell 2 of a.ipynb" in error.message
    assert "{name: Orders, mode: append}" in error.hint


@pytest.mark.parametrize(
    "code",
    [
        'df.write.mode("append").save(location_log)',
        'df.write.mode("overwrite").save(location)',
        'df = spark.read.parquet(location)\ndf.write.mode("append").save(location_log)',
        'df.write.mode("append").save(location)  # nbp: allow',
        '# df.write.mode("append").save(location)',
        "rows.append(location)",
        'df.to_parquet(f"{location}/data/a.parquet"); x = location + "/tmp/a"',
        '"""Reads /mnt/raw/ WHERE day = \'2026-01-01\'."""',
        'print(len(df), df.shape); x = "https://example.com/a/b"; label = "2026-01-01"',
    ],
)
def test_sound_code_gets_no_remark(sandbox, code):
    assert codes(sandbox, code) == []


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT 1 /* WHERE\nday = '2026-01-01' */ --'/tmp/a'", []),
        ("SELECT '-- ' WHERE day = '2026-01-01'", ["hard-coded-date"]),
        ("CREATE WIDGET TEXT n DEFAULT '1'; SELECT :n/* a */, ':m', `a`:b", []),
        ("-- CREATE WIDGET TEXT n DEFAULT '1';\nSELECT :n", ["undefined-widget"]),
    ],
)
def test_sql_comments_and_strings_are_not_taken_for_code(sandbox, sql, expected):
    assert codes(sandbox, f"%sql\n{sql}") == expected


def test_a_windowed_output_may_be_appended_to(sandbox):
    top = "window: {every: day, start: 2026-01-01}"
    assert codes(sandbox, 'days[fromDate].write.mode("append").save(location)', top=top) == []


@pytest.mark.parametrize(
    ("code", "expected", "severity", "named"),
    [
        ('df.to_csv("/tmp/out.csv")', "hard-coded-path", "warning", "location_orders"),
        ('df.write.parquet(f"s3://lake/{x}")', "hard-coded-path", "warning", "location"),
        ('pd.read_csv("/home/ann/a.csv")', "hard-coded-path", "warning", "input_"),
        (r'open("C:\\Users\\a.csv")', "hard-coded-path", "warning", "location"),
        ("%sql\nSELECT * FROM parquet.`dbfs:/a`", "hard-coded-path", "warning", "location"),
        (
            "spark.sql(f\"FROM {t} WHERE d = '2026-01-01'\")",
            "hard-coded-date",
            "warning",
            "fromDate",
        ),
        ('df[df.day >= "2026-01-01"]', "hard-coded-date", "warning", "fromDate"),
        ("%sql\nSELECT 1 WHERE d > DATE '2026-01-01'", "hard-coded-date", "warning", "toDate"),
        ("df.limit(5).show()", "leftover-show", "hint", "Remove"),
        ("plt.show()", "leftover-show", "hint", "Remove"),
        ("sales = pd.read_csv(x)\nprint(sales)", "leftover-print", "hint", "first rows"),
        ("print(x.collect())", "leftover-print", "hint", "first rows"),
    ],
)
def test_development_leftovers_are_reported_only_where_there_are_outputs(
    sandbox, code, expected, severity, named
):
    (remark,) = found(sandbox, code)
    assert (remark.code, remark.severity) == (expected, severity)
    assert named in remark.hint
    assert codes(sandbox, code, task="") == []


@pytest.mark.parametrize("method", ["read_text", "read_bytes"])
def test_a_files_content_is_not_taken_for_a_data_set(sandbox, method):
    assert codes(sandbox, f"note = file.{method}()\nprint(note)") == []


def test_development_defaults_belong_in_the_parameters_cell(sandbox):
    assert codes(sandbox, parameters('location = "/tmp/dev"'), "df.to_parquet(location)") == []


@pytest.mark.parametrize(
    ("code", "is_error"),
    [
        ("df[df.day == fromDate]", True),
        ('dbutils.widgets.get("partitionDate")  # not fromTime', True),
        ("%sql\nSELECT 1 WHERE day = :toDate", True),
        ("df[(df.day == fromDate) & (df.time >= fromTime)]", False),
        ("df[df.day == fromDate]  # nbp: allow", False),
        ("df.head()", False),
    ],
)
def test_an_hourly_notebook_must_read_more_than_the_dates(sandbox, code, is_error):
    defaults = parameters('fromDate = "2026-01-01"\nfromTime = "2026-01-01T00:00"')
    expected = ["hourly-window-reads-dates"] * is_error
    assert codes(sandbox, defaults, code, task="", top=HOURLY) == expected


def test_an_included_notebook_counts_as_the_tasks_code(sandbox):
    sandbox.notebook("hours.ipynb", "since = fromTime")
    assert codes(sandbox, "%run ./hours", "day = fromDate", task="", top=HOURLY) == []


@pytest.mark.parametrize(
    ("sql", "top", "expected"),
    [
        ("SELECT $fromDate, :limit, '{{job.id}}'", "parameters: {limit: 1}", []),
        ("SELECT $limt", "parameters: {limit: 1}", ["invalid-sql"]),
        ("SELECT {{job.nmae}}", "", ["bad-reference"]),
        ("SELECT '$fromDate'", HOURLY, ["hourly-window-reads-dates"]),
        ("create or replace\ntable t AS SELECT 1", "", ["table-not-kept"]),
        ("CREATE TEMP TABLE t AS SELECT 'CREATE TABLE '", "", []),
        (None, "", ["missing-sql"]),
    ],
)
def test_a_sql_file_is_checked(sandbox, sql, top, expected):
    if sql:
        sandbox.write("my queries/a.sql", sql)
    sandbox.workflow("sales", f"{top}\ntasks: [{{name: a, sql: my queries/a.sql}}]")
    assert [one.code for one in validate(sandbox.project)] == expected
