from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.runtime.dbutils.dbutils import DbUtils, DlcUtils
from notebook_platform.runtime.dbutils.widgets import (
    DefaultValueNotInChoicesList,
    InputWidgetNotDefined,
    WidgetValues,
)
from notebook_platform.runtime.kernel.magic_syntax import RunLine, join_run_lines
from notebook_platform.runtime.session import Session


@pytest.fixture
def both():
    system = {"database": "main", "location": "/out", "toDate": "2026-01-31"}
    session = Session(None, None, Path(), Path("a"), Path(), {"passed": "007"}, system)
    values = WidgetValues(session, {"stored": "s", "both": "metadata"}, yielding=["database"])
    return DbUtils(session, values), DlcUtils(session, values)


@pytest.fixture
def widgets(both):
    return both[0].widgets


def test_where_a_value_comes_from(widgets):
    for name in ("passed", "both", "database", "location"):
        widgets.text(name, "code")
    widgets.text("both", "second declaration")
    assert widgets.getAll() == {
        "passed": "007",
        "stored": "s",
        "both": "code",
        "database": "code",
        "location": "/out",
    }
    assert widgets.get("toDate") == "2026-01-31"


def test_removing_keeps_the_parameters(widgets):
    widgets.text("a", 1)
    assert widgets.get("a") == "1"
    widgets.remove("a")
    assert widgets.getArgument("a", "gone") == "gone"
    widgets.removeAll()
    assert widgets.getAll() == {"passed": "007"}


def test_a_missing_widget_names_the_near_one(widgets):
    with pytest.raises(InputWidgetNotDefined, match='Did you mean "passed"'):
        widgets.get("pased")


def test_a_default_must_be_a_choice_except_in_a_combobox(widgets):
    for declare in (widgets.dropdown, widgets.multiselect):
        with pytest.raises(DefaultValueNotInChoicesList):
            declare("a", "z", ["x", "y"])
    widgets.combobox("a", "z", ["x", "y"])
    widgets.multiselect("b", "x,y", ["x", "y"])
    assert (widgets.get("a"), widgets.get("b")) == ("z", "x,y")


def test_dlcutils_takes_the_choices_first_and_shares_the_widgets(both):
    dbutils, dlcutils = both
    dlcutils.widgets.dropdown("a", ["x", "y"], "y")
    assert dbutils.widgets.get("a") == "y"


def test_alone_only_the_debug_value_counts(both):
    dbutils, dlcutils = both
    assert dbutils.jobs.taskValues.get("t", "k", default=1, debugValue=0) == 0
    assert dlcutils.jobs.taskValues.get("t", "k", 2) == 2
    with pytest.raises(TypeError, match="debugValue"):
        dbutils.jobs.taskValues.get("t", "k", 1)


def test_an_unsupported_member_fails_by_name(both):
    with pytest.raises(NotImplementedError, match=r"dbutils\.credentials is not supported"):
        both[0].credentials.showRoles()
    assert not hasattr(both[0], "data")


@pytest.mark.parametrize(
    ("cell", "target", "arguments"),
    [
        ("%run ./a", "./a", {}),
        ('%run "../my lib/a"  # setup', "../my lib/a", {}),
        ("%run ./my lib/Bob's", "./my lib/Bob's", {}),
        ("# why\n%run\n./a\n$x=1\n$y = 'a b'\n", "./a", {"x": "1", "y": "a b"}),
        ("%run -i a.py", None, {}),
        ("%run a.py --fast", None, {}),
    ],
)
def test_how_run_is_written(cell, target, arguments):
    line = RunLine.parse(join_run_lines(cell).removeprefix("%run"))
    assert (line.target, line.arguments) == (target, arguments)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from("abc"), st.text("x $=#'\"\\{}ä")))
def test_run_arguments_keep_their_text(arguments):
    escaped = {k: v.replace("\\", "\\\\").replace('"', '\\"') for k, v in arguments.items()}
    line = RunLine.parse("./a " + " ".join(f'${k}="{v}"' for k, v in escaped.items()))
    assert (line.target, line.arguments) == ("./a", arguments)
