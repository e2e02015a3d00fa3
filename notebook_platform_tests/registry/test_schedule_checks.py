import pytest

from notebook_platform.validation.project import validate
from notebook_platform_tests.projects import parameters

TASKS = "tasks: [{name: t, notebook: n.ipynb}]\n"


@pytest.fixture
def found(sandbox):
    sandbox.notebook("n.ipynb", parameters("size = 1"))

    def found(**workflows):
        for name, text in workflows.items():
            sandbox.workflow(name, text if "tasks:" in text else f"{text}\n{TASKS}")
        return validate(sandbox.project)

    return found


def test_each_bad_formula_is_reported_once_at_its_character(found):
    text = (
        "parameters:\n"
        '  a: {type: date, formula: "plusDays(curent_date(), 1)"}\n'
        '  b: {type: date, formula: "plusDays(a, 1)"}\n'
        "  c:\n"
        "    formula: 1 + d\n"
    )
    assert [(one.line, one.column, one.code) for one in found(w=text)] == [
        (2, 38, "bad-formula"),
        (5, 18, "bad-formula"),
    ]


def test_a_formula_that_fails_only_on_some_days_or_values_loads(found):
    text = (
        "parameters:\n"
        "  day: {type: string}\n"
        "  n: {type: integer}\n"
        "  year: {type: integer, default: '{{job.start_time.year}}'}\n"
        "  c: {formula: year + 1}\n"
        '  a: {formula: "plusDays(day, n)"}\n'
        '  b: {formula: "n / (day(current_date()) - 17)"}\n'
    )
    assert found(w=text) == []


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("schedules: [{cron: '* * * * * ?'}]", "bad-value", "more than once a minute"),
        ("schedules: [{every: day}, {every: week}]", "duplicate-name", "each needs a name"),
        ("schedules: [{once: 2020-01-01}]", "never-fires", "will not fire again"),
        ("schedules: [{every: day, parameters: {sise: 2}}]", "unknown-parameter", '"size"'),
        ("parameters: {n: {type: date}}\nschedules: {every: day}", "missing-parameter", '"n"'),
        ("parameters: {n: 1}\nschedules: {every: day, parameters: {n: x}}", "bad-value", "integer"),
        (
            "parameters: {n: 1}\nschedules: {every: day, parameters: {n: {formula: 'current_date()'}}}",
            "bad-formula",
            "not an integer",
        ),
        (
            "window: {every: day, start: 2026-01-01}\nschedules: {every: day, on: weekdays}",
            "skipped-windows",
            "some windows never run",
        ),
        (
            "schedules: {every: day, parameters: {size: '{{job.id}}'}}",
            "misplaced-reference",
            "default",
        ),
        ("triggers: {after: lod}", "unknown-workflow", 'Did you mean "load"'),
        ("triggers: {after: load.x}", "unknown-task", 'has no task "x"'),
        ("triggers: {output_update: Orders}", "unknown-output", '"Orders"'),
        ("triggers: {after: load, run_if: {any: {w: FAILED}}}", "unknown-upstream", "after:"),
        ("triggers: {after: load, run_if: AT_LEAST_ONE_FAILED}", "bad-value", "for a trigger"),
        ("triggers: {after: w.t}", "cycle", "w -> w."),
    ],
)
def test_reports_the_mistake(found, text, code, words):
    [diagnostic] = found(w=text, load="")
    assert diagnostic.code == code
    assert words in str(diagnostic)


def test_finds_a_cycle_through_results_outputs_and_calls(found):
    diagnostics = found(
        a="triggers: {after: c}\ntasks: [{name: t, sql: SELECT 1, outputs: Orders}]",
        b="triggers: {output_update: orders}\ntasks: [{name: t, workflow: c}]",
        c="",
        outside="triggers: {after: a}",
    )
    assert [(one.file, one.message.partition(": ")[2]) for one in diagnostics] == [
        ("workflows/a.yaml", "a -> b -> c -> a."),
        ("workflows/b.yaml", "b -> c -> a -> b."),
    ]
