from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.base.errors import TaskError
from notebook_platform.registry.references import (
    Moment,
    Unavailable,
    find_references,
    render,
    resolve,
)
from notebook_platform.registry.values import Argument

START = datetime(2026, 3, 1, 1, 2, 3, tzinfo=ZoneInfo("Europe/Helsinki"))
SCOPE = {
    "job": {
        "start_time": Moment(START),
        "parameters": {
            "day": Argument("2026-01-31", date(2026, 1, 31), declared=True),
            "a.b": Argument("1.10", 1.1),
        },
    },
    "workflow": {"start_time": Moment(datetime(2026, 3, 1, tzinfo=UTC), pads_month=True)},
    "tasks": {
        "load data": {
            "values": {"n": 3, "ok": True, "rows": [{"é": None}], "trap": "{{job.id}}"},
            "output": {"first_row": Unavailable("The query gave no rows.")},
        }
    },
}
seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{tasks.`load data`.values.n}} rows", "3 rows"),
        ("{{ tasks.load data.values.ok }}", "true"),
        ("{{tasks.load data.values.rows}}", '[{"é": null}]'),
        ("{{tasks.load data.values.rows.0.é}}", "null"),
        ('{"n":{{tasks.load data.values.n}}}', '{"n":3}'),
        ("{{tasks.load data.values.trap}}", "{{job.id}}"),
        ("{{job.parameters.a.b}}", "1.10"),
        ("{{job.start_time.iso_date}}", "2026-02-28"),
        ("{{job.start_time.iso_datetime}}", "2026-02-28T23:02:03"),
        ("{{job.start_time.month}} {{workflow.start_time.month}}", "2 03"),
        ("{{job.start_time.is_weekday}} {{job.start_time.iso_weekday}}", "false 6"),
        ("{{workflow.start_time.timestamp_ms}}", "1772323200000"),
        ("{{(job.start_time - 1.day).iso_date}}", "2026-02-27"),
        ("{{ name }} {{job..id}} {{}} {{job.id", "{{ name }} {{job..id}} {{}} {{job.id"),
    ],
)
def test_rendering(text, expected):
    assert render(text, SCOPE) == expected


def test_a_whole_reference_keeps_its_type():
    assert resolve("{{tasks.load data.values.n}}", SCOPE) == Argument("3", 3)
    assert resolve("{{job.parameters.day}}", SCOPE).value == date(2026, 1, 31)
    assert resolve(" {{tasks.load data.values.n}}", SCOPE).value == " 3"
    assert resolve("{{secrets/db/password}}", SCOPE).secret == ("db", "password")


def test_a_missing_value_is_an_error_that_names_it():
    with pytest.raises(TaskError, match=r'values has no "row"\. Did you mean "rows"'):
        render("{{tasks.load data.values.row}}", SCOPE)
    with pytest.raises(TaskError, match="The query gave no rows"):
        render("{{tasks.load data.output.first_row.total}}", SCOPE)


PIECES = st.sampled_from(["{{", "}}", "{", "}", ".", "`", " ", "\n", "job", "input", "(", "é", "x"])


@seeded
@given(st.lists(PIECES).map("".join))
def test_a_value_is_never_expanded_again(value):
    assert render("<{{input}}|{{input}}>", {"input": value}) == f"<{value}|{value}>"


@seeded
@given(st.lists(PIECES).map("".join))
def test_any_text_parses_into_ordered_spans_of_braces(text):
    position = 0
    for reference in find_references(text):
        assert reference.start >= position
        assert text[reference.start : reference.end][:2] + text[: reference.end][-2:] == "{{}}"
        position = reference.end


@seeded
@given(st.text(st.characters(exclude_characters="`{}"), min_size=1))
def test_backticks_quote_any_name(name):
    assert render(f"{{{{input.`{name}`}}}}", {"input": {name: 7}}) == "7"
