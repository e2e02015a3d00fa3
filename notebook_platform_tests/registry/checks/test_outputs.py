import pytest

from notebook_platform.base.errors import NbpError
from notebook_platform.outputs.environments import find_environment
from notebook_platform.registry.loader import load_registry

DAILY = "window: {every: day, start: 2026-01-01}\n"


def tasks(*bodies):
    listed = (f"{{name: t{at}, sql: SELECT 1, {body}}}" for at, body in enumerate(bodies))
    return f"tasks: [{', '.join(listed)}]\n"


def reported(sandbox, **workflows):
    for name, text in workflows.items():
        sandbox.workflow(name, text)
    return [one for file in load_registry(sandbox.project).files for one in file.diagnostics]


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (tasks("outputs: [Orders, ORDERS]"), "duplicate-output", "lower case"),
        (tasks("outputs: Orders", "outputs: Orders"), "duplicate-output", 'the task "t0"'),
        (tasks("outputs: [Daily Orders]"), "bad-value", "Daily_Orders"),
        (tasks("outputs: [{name: A, mode: apend}]"), "bad-value", '"append"'),
        (tasks("outputs: [{name: A, mode: replace_range}]"), "needs-window", "Add window"),
        (tasks("outputs: [{name: A, snapshot: true}]"), "needs-window", "Add window"),
        (tasks("outputs: [{name: A, date_column: day}]"), "needs-window", "Add window"),
        (tasks("outputs: A, inputs: {name: A, windows: through}"), "needs-window", "Add window"),
        (DAILY + tasks("outputs: A, inputs: {name: A, windows: current}"), "input-windows", "own"),
        (
            DAILY + tasks("outputs: A, inputs: [A, {name: a, windows: through}]"),
            "input-windows",
            "Keep one",
        ),
        (tasks("outputs: A", "inputs: a"), "not-an-ancestor", 'Add "t0"'),
        (tasks("inputs: ../a"), "unknown-output", "not the name"),
        (tasks("outputs: Orders, inputs: Ordres"), "unknown-output", '"Orders"'),
        (tasks("outputs: A, parameters: {location: x}"), "reserved-parameter", "hides"),
        (DAILY + "parameters: {fromDate: x}\n" + tasks("", ""), "reserved-parameter", "window"),
        ("window: {every: day, start: 2026}\n" + tasks(""), "bad-value", "2026-01-31"),
        ("window: {every: dya, start: 2026-01-01}\n" + tasks(""), "bad-value", '"day"'),
        (
            DAILY
            + tasks("")
            + "schedules: [{name: a, every: day}, {name: b, every: day, timezone: Asia/Tokyo}]",
            "ambiguous-timezone",
            "Asia/Tokyo, UTC",
        ),
        ("tasks: [{name: a, sql: 'SELECT {{job.nmae}}'}]", "bad-reference", '"name"'),
    ],
)
def test_a_mistake_is_reported_once_with_its_remedy(sandbox, text, code, words):
    (found,) = reported(sandbox, sales=text)
    assert found.code == code
    assert words in f"{found.message} {found.hint}"


def test_a_task_may_read_its_own_output_and_another_workflows(sandbox):
    assert not reported(sandbox, a=tasks("outputs: A, inputs: A"), b=tasks("inputs: a"))


def test_two_workflows_cannot_write_one_output(sandbox):
    found = reported(sandbox, a=tasks("outputs: Orders"), b=tasks("outputs: orders"), c=tasks(""))
    assert [one.code for one in found] == ["duplicate-output"] * 2
    assert list(load_registry(sandbox.project).workflows) == ["c"]


def test_inputs_cannot_form_a_cycle_across_workflows(sandbox):
    first = tasks("inputs: B", "outputs: A, depends_on: t0")
    found = reported(sandbox, a=first, b=tasks("inputs: A, outputs: B"))
    assert [(one.file, one.code) for one in found] == [
        ("workflows/a.yaml", "cycle"),
        ("workflows/b.yaml", "cycle"),
    ]
    assert "a/t0 -> a/t1" in found[0].message


def test_with_several_environments_each_schedule_and_trigger_names_its_own(sandbox):
    sandbox.write("platform.yaml", "environments:\n  dev: {default: true}\n  prod:\n")
    starters = """
schedules: [{name: a, every: day}, {name: b, every: day, environment: prod}]
triggers: [{name: c, after: other, environment: prd}]"""
    found = reported(sandbox, sales=tasks("") + starters, other=tasks(""))
    assert [one.code for one in found] == ["missing-environment", "unknown-environment"]


@pytest.mark.parametrize(
    ("environments", "message"),
    [
        ("{a: {default: true}, b: {default: true}}", "both the default"),
        ("{a: {database: B}, b: {}}", "share a database"),
        ("{a: {storage: ./data/}, b: {storage: data/b}}", "share storage"),
        ("{a: {storage: 's3://lake/x'}, b: {storage: 's3a://lake/x/'}}", "share storage"),
        ("{a: {storage: ROOT/data, default: true}, b: {storage: data}}", "share storage"),
        ("{a: {storage: 'ftp://host/x'}}", "not a kind of storage"),
        ("{a: {}, b: {}}", "none is the default"),
    ],
)
def test_environments_that_could_mix_data_are_refused(sandbox, environments, message):
    sandbox.write(
        "platform.yaml", f"environments: {environments.replace('ROOT', str(sandbox.root))}"
    )
    with pytest.raises(NbpError, match=message):
        find_environment(sandbox.project)


def test_each_environment_has_places_of_its_own_by_default(sandbox):
    sandbox.write("platform.yaml", "environments: {default: {}, My Dev: {}, prod: {}}")
    all_three = [find_environment(sandbox.project, name) for name in ("default", "My Dev", "prod")]
    for place in ("database", "storage", "mlflow_url", "files_root"):
        assert len({getattr(one, place) for one in all_three}) == 3
    assert all(one.database.isidentifier() for one in all_three)
