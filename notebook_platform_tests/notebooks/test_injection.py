import json
import math
import shutil
import subprocess
from datetime import UTC, date, datetime
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from IPython.core.inputtransformer2 import TransformerManager

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.notebooks.formats.cells import cell_number
from notebook_platform.notebooks.formats.normalizer import normalize
from notebook_platform.notebooks.formats.reader import read_notebook
from notebook_platform.notebooks.parameters.injection import bind
from notebook_platform.registry.values import Argument, to_text
from notebook_platform_tests.projects import parameters, require

AWKWARD = "a'b\"c\\d\n{{job.id}} ${HOME} $(false) `x` %s ä 😀\u2028\n!ls\n"


def notebook(*cells, language="python"):
    cells = [nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    metadata = {"language_info": {"name": language}}
    return nbformat.from_dict(normalize({"metadata": metadata, "cells": cells}))


def typed(**values):
    return {name: Argument(to_text(value), value, declared=True) for name, value in values.items()}


def own(**texts):
    return {name: Argument(text, text, own=True) for name, text in texts.items()}


def variables(cells, given, system=None, **options):
    namespace = {}
    for cell in bind(notebook(*cells), given, system or {}, "a.ipynb", **options).cells:
        exec(TransformerManager().transform_cell(cell.source), namespace)
    return namespace


def test_defaults_stay_and_the_injected_cell_is_readable():
    given = typed(a=5, day=date(2026, 1, 31))
    bound = bind(notebook("import os", parameters("a = 1\nb = 2"), "a"), given, {}, "a.ipynb")
    nbformat.validate(bound)
    assert [cell_number(cell) for cell in bound.cells] == [1, 2, None, 3]
    assert bound.cells[2].metadata.tags == ["injected-parameters"]
    assert bound.cells[2].source == (
        "# Parameters\nimport datetime as _datetime\na = 5\nday = _datetime.date(2026, 1, 31)"
    )


MOMENTS = st.datetimes(timezones=st.just(UTC)).map(lambda moment: moment.replace(fold=0))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(VALUES | st.dates() | MOMENTS | st.just(AWKWARD))
def test_any_value_arrives_exactly(value):
    assert repr(variables([], typed(x=value))["x"]) == repr(value)


def test_nan_arrives():
    assert math.isnan(variables([], typed(x=[math.nan]))["x"][0])


def test_a_date_does_not_disturb_the_notebooks_imports():
    found = variables([parameters("from datetime import datetime")], typed(day=date(2026, 1, 1)))
    assert found["datetime"] is datetime


@pytest.mark.parametrize(
    ("declaration", "text", "value"),
    [
        ("x = ''", "00123", "00123"),
        ("x = None", "1e3", "1e3"),
        ("x = 1", "007", 7),
        ("x = -0.5", "1", 1.0),
        ("x = True", "false", False),
        ("x = [1]", '["a"]', ["a"]),
        ("x = (1, 2)", "[3]", (3,)),
        ("x = {}", '{"a": null}', {"a": None}),
        ("x = {1: 1 / 3}", '{"2": 1, "0.5": 2, "rest": 3}', {2: 1, 0.5: 2, "rest": 3}),
        ("x = {'1': 1}", '{"2": 1}', {"2": 1}),
        ("x = {True: 1}", '{"false": 1}', {False: 1}),
        ("x = {'a': [{1: 1}], 'b': 1}", '{"a": [{"2": 1}]}', {"a": [{2: 1}]}),
        ("x: dict[int, dict[str, int]] | None = None", '{"1": {"2": 3}}', {1: {"2": 3}}),
        ("x = {dt.date.today(): 1}", '{"2026-01-31": 1}', {date(2026, 1, 31): 1}),
        ("y, x = 'a', 1", "2", 2),
        ("x: float = 1", "0.5", 0.5),
        ("x: int | None = None", "3", 3),
        ("x: None | int = None", "3", 3),
        ("x: 'Optional[list[int]]' = None", "[3]", [3]),
        ("x: 'int' = None", "3", 3),
        ("x = 10 * 60", "3", 3),
        ("x = int(os.environ.get('NO_SUCH', 1))", "3", 3),
        ("x = str(1)", "3", "3"),
        ("if True:\n    x = 1", "3", 3),
        ("x = dt.date.today() - dt.timedelta(1)", "2026-01-31", date(2026, 1, 31)),
        ("x = dt.date.today().strftime('%Y')", "2026", "2026"),
        ("x = dt.datetime(2020, 1, 1)", "2026-01-31 06:00", datetime(2026, 1, 31, 6)),
        ("x = dt.datetime.now(dt.UTC)", "2026-01-31", datetime(2026, 1, 31, tzinfo=UTC)),
        ("x = Path('a') / 'b'", "c", Path("c")),
        ("x = Decimal('1')", "1.10", Decimal("1.10")),
    ],
)
def test_text_takes_the_type_of_the_default(declaration, text, value):
    imports = "import os, datetime as dt\nfrom pathlib import Path\nfrom decimal import Decimal"
    assert repr(variables([imports, parameters(declaration)], own(x=text))["x"]) == repr(value)


def test_a_declared_type_outranks_the_default():
    assert variables([parameters("x = 1")], typed(x="1"))["x"] == "1"


@pytest.mark.parametrize(("text", "value"), [("no", False), ("On", True), ("auto", "auto")])
def test_a_string_that_says_no_is_false_where_the_default_is_a_bool(text, value):
    assert variables([parameters("x = True")], typed(x=text))["x"] == value


@pytest.mark.parametrize(("default", "text"), [("1", "2026_01"), ("1", "half"), ("[]", "5")])
def test_text_of_another_type_is_refused(default, text):
    with pytest.raises(TaskError, match=rf'"x" .* cell 2 of a.ipynb, and \'{text}\' is not') as no:
        variables(["pass", parameters(f"x = {default}")], own(x=text))
    assert no.value.code is ErrorCode.INVALID_PARAMETER


def test_no_cell_between_two_tagged_cells_sees_a_default():
    cells = [parameters("a = 1"), "seen = a, c", parameters("a = 2\nb = 2"), "last = a, b"]
    found = variables(cells, typed(a=5, b=6, c=7))
    assert (found["seen"], found["last"]) == ((5, 7), (5, 6))


def test_builtins_and_platform_globals_are_shadowed_only_where_declared():
    given = typed(**dict.fromkeys(["max", "id", "spark", "my-param", "class", "a\nb=1"], 3))
    found = variables([parameters("id = 0")], given)
    assert {name: found[name] for name in found if name != "__builtins__"} == {"id": 3}


def test_what_the_notebook_made_before_its_parameters_cell_is_not_replaced():
    cells = ["from datetime import date\ndatabase = str('own')", parameters("n = 1"), "toDate"]
    system = {"database": "main", "toDate": "2026-01-31", "fromDate": "2026-01-31"}
    found = variables(cells, typed(date="2026-01-31"), system)
    assert (found["date"], found["database"], found["toDate"]) == (date, "own", "2026-01-31")
    assert "fromDate" not in found


def test_a_secret_is_fetched_by_the_kernel():
    bound = bind(notebook(), {"token": Argument("", "", secret=("s", "k"))}, {}, "a.ipynb")
    assert bound.cells[0].source == "# Parameters\ntoken = dbutils.secrets.get('s', 'k')"


@pytest.mark.parametrize(
    ("cells", "number"),
    [
        (["a = 1", "print(a)"], 1),
        (["import os", "%matplotlib inline\n!ls\nb, a = 1, -2"], 2),
        (["%%time\na: int = 60 * 60"], 1),
        (["%python\na = date(2024, 1, 1)"], 1),
        (["try:\n    a = 1\nexcept Exception:\n    pass"], 1),
        (["if __name__ == '__main__':\n    a = f'x'"], 1),
        ([parameters("a = 0"), "print(a)", "a = 1", "print(a)"], 3),
        (["a = dbutils.widgets.get('a')", "a = 'test'", "print(a)"], 2),
    ],
)
def test_a_literal_that_would_replace_the_parameter_is_refused(cells, number):
    with pytest.raises(TaskError, match=f'Cell {number} of a.ipynb overwrites the parameter "a"'):
        bind(notebook(*cells), own(a="5"), {}, "a.ipynb")


@pytest.mark.parametrize(
    "cells",
    [
        ["a = int(a)"],
        ["a = 1", parameters("a = 2")],
        ["a = 1", parameters("b = 2")],
        ["def f():\n    a = 1"],
        ["if not a:\n    a = 1"],
        ["try:\n    a\nexcept NameError:\n    a = 1"],
        ["total = a * 2", "a = None"],
        ["a = 'eu'", "dbutils.widgets.text('a', a)\na = dbutils.widgets.get('a')"],
        ["chosen = dbutils.widgets.get('a')", "a = 0\nprint(a)"],
    ],
)
def test_other_uses_of_the_name_are_left_alone(cells):
    assert len(bind(notebook(*cells), own(a="5"), {}, "a.ipynb").cells) == len(cells) + 1


def test_a_workflows_parameter_is_refused_only_where_the_notebook_declares_it():
    notices = []
    assert variables(["a = 1"], typed(a=5), on_notice=notices.append)["a"] == 1
    assert notices == [
        'Cell 1 of a.ipynb overwrites the parameter "a" with a literal. Tag cell 1 "parameters", '
        "so that the literal is only a default, or rename the variable."
    ]
    with pytest.raises(TaskError, match="Remove that assignment: cell 1 holds the default"):
        variables([parameters("a = 0"), "a = 1"], typed(a=5))


@pytest.mark.parametrize(
    "cell",
    [
        "a = 1\nb = a * 2",
        "a = 1  # ä\nc = a + a\nb = c",
        "c = 'ä'; a = 1; b = a * 2",
        "a, c = 1, 2\nb = a * c",
        "a = 1\nb = twice()",
        "def f():\n    return a * 2\na = 1\nb = f()",
        "a = 1\n@(lambda f: f())\ndef b(x=a):\n    return x * 2",
        "a = 1\nb = eval('a * 2')",
        "a = '1'\na = int(a[0])\na += 1\nb = a * 2",
        "a = 1\nb = 0\nfor _ in range(2):\n    b += a",
        "a = 1\nif a > 1:\n    b = 10\nelse:\n    b = 0",
        "if 0:\n    pass\nelif 1:\n    a = 1\n    b = a * 2",
        "if 1: a = 1; b = a * 2",
        "try:\n    a = 1\n    1 / 0\nexcept Exception:\n    b = a * 2",
        "a = 1\nwhile a < 3:\n    a += 1\nb = a * 2",
        "a = 1\nclass C:\n    x = a * 2\nb = C.x",
    ],
)
def test_a_default_computed_from_another_follows_the_parameter(cell):
    found = variables(["def twice():\n    return a * 2", parameters(cell)], typed(a=5))
    assert (found["a"], found["b"]) == (5, 10)


def test_a_computed_default_that_is_given_too_keeps_its_own_value():
    cell = parameters(
        "a = 1\nb = a * 2\nc = b + a\nd = {}\nd['x'] = {}\nd['x']['y'] = 1\ne = len(d)"
    )
    found = variables([cell], typed(a=5, b=7, d={}))
    assert [found[name] for name in "abcde"] == [5, 7, 12, {}, 0]


def test_the_tagged_cell_shows_where_the_value_is_set_and_is_otherwise_untouched():
    def source(cell):
        return bind(notebook(parameters(cell)), own(a=AWKWARD), {}, "a.ipynb").cells[0].source

    plain = "import os\na = ''\nb = os.getenv('B')"
    assert source(plain) == plain
    set_a = f"a = {AWKWARD!r}  # Parameters"
    assert source("%%time\na = ''\n!ls $a") == f"%%time\na = ''\n{set_a}\n!ls $a"


@pytest.mark.parametrize(
    ("language", "cell"),
    [
        ("python", "b = (a := 1) * 2"),
        ("python", "for _ in 'x':\n    a = 1\n    b = a * 2"),
        ("python", "def f():\n    global a, b\n    a = 1\n    b = a\nf()"),
        ("python", "a = 1\n!ls \\\n  $a"),
        ("r", "a <- c(1,\n 2)\nb <- a"),
        ("r", "a <- 1 +\n2\nb <- a"),
        ("r", "a <- 1; b <- a"),
        ("r", "a <- 1\na <- 2\nb <- a"),
        ("r", "c <- list(\na = 1\n)\nb <- a"),
        ("bash", "if false; then\na=1\nfi\nb=$a"),
        ("bash", "a=1 env\nb=$a"),
        ("javascript", "var a = x\n  .y\nvar b = `${a}`"),
    ],
)
def test_a_default_that_cannot_be_made_to_follow_is_refused(language, cell):
    with pytest.raises(TaskError, match='may compute with the default of "a"'):
        program(language, typed(a=5), parameters(cell))


@pytest.mark.parametrize(
    ("language", "cell", "expected"),
    [
        (
            "r",
            "library(x)\na <- Sys.Date() - 1 # d\nb <- f(a)",
            "library(x)\na <- 5 # d\nb <- f(a)",
        ),
        ("r", "a <- 1 # a\nb <- 'a'", "a <- 1 # a\nb <- 'a'"),
        ("julia", 'a = "x"\nb = "data/$a"', 'a = 5\nb = "data/$a"'),
        ("scala", "val a = 1\nval b = a.toString", "val a = 5\nval b = a.toString"),
        ("javascript", "var a = 1;\nvar b = a;", "var a = 5;\nvar b = a;"),
        ("bash", "export a=$(date +%F)\nb=x/${a}", "export a=5\nb=x/${a}"),
    ],
)
def test_other_languages_get_the_value_in_the_place_of_a_default_in_use(language, cell, expected):
    assert program(language, typed(a=5), parameters(cell)).startswith(f"{expected}\n")


def test_system_parameters_outrank_defaults_and_yield_to_parameters():
    cell = parameters("from datetime import date\nfromDate = date(2020, 1, 1)\nlocation = '/tmp'")
    system = {"fromDate": "2026-01-31", "location": "/out", "database": "main"}
    found = variables([cell], own(database="mine"), system)
    assert [found[name] for name in system] == [date(2026, 1, 31), "/out", "mine"]


def test_a_hard_coded_system_parameter_is_refused_where_the_workflow_asked_for_it():
    system = {"fromDate": "2026-01-31", "location": "/out", "location_sales": "/out"}
    assert variables(["fromDate = 'x'"], {}, system)["fromDate"] == "x"
    assert variables(["location = 'Oslo'", "location_sales"], {}, system)["location"] == "Oslo"
    with pytest.raises(TaskError, match='overwrites the parameter "fromDate"'):
        variables(["fromDate = 'x'"], {}, system, asked_for={"fromDate"})
    with pytest.raises(TaskError, match='overwrites the parameter "location"'):
        variables(["location = '/tmp/x'"], {}, system)
    with pytest.raises(TaskError, match="has the name of a system parameter"):
        variables([], typed(location="Oslo"), system)


def test_dagstermills_examples_keep_every_cell():
    folder = Path(find_spec("dagstermill").origin).parent / "examples" / "notebooks"
    files = sorted(folder.glob("*.ipynb"))
    assert len(files) > 20
    for file in files:
        bound = bind(read_notebook(file, file.name), own(a="7"), {"database": "main"}, file.name)
        kept = [cell.source for cell in bound.cells if cell_number(cell)]
        assert kept == [cell.source for cell in nbformat.read(file, 4).cells]


def program(language, given, *cells):
    bound = bind(notebook(*cells, language=language), given, {}, "a.ipynb")
    return "\n".join(cell.source for cell in bound.cells)


def test_bash_gets_text_as_text():
    script = program("bash", own(x=AWKWARD), parameters("x=1y"), 'printf %s "$x"')
    assert subprocess.check_output(["bash", "-c", script]).decode() == AWKWARD


@pytest.mark.service
def test_r_gets_typed_values(tmp_path):
    require(shutil.which("Rscript"), "R is not installed")
    given = own(text=AWKWARD, rate="0.5") | typed(
        day=date(2026, 1, 31), ids=[1, 2], options={"a b": True, "c": None}
    )
    shown = 'cat(rate * 2, format(day + 1), sum(ids), options[["a b"]], utf8ToInt(text))'
    (tmp_path / "a.R").write_text(program("r", given, parameters("rate <- 1 # share"), shown))
    printed = subprocess.check_output(["env", "LC_ALL=C.UTF-8", "Rscript", tmp_path / "a.R"])
    assert printed.decode().split() == [
        "1",
        "2026-02-01",
        "3",
        "TRUE",
        *(str(ord(c)) for c in AWKWARD),
    ]


def test_julia_does_not_interpolate():
    assert program("julia", own(x="$(run)")) == '# Parameters\nx = "\\$(run)"'


def test_javascript_gets_json():
    line = program("javascript", typed(x={"a": AWKWARD})).split("\n")[1]
    assert json.loads(line.removeprefix("var x = ").removesuffix(";")) == {"a": AWKWARD}


@pytest.mark.parametrize(
    ("language", "given", "cells", "cause"),
    [
        ("r", own(n="2"), ["n <- 5"], "overwrites"),
        ("r", own(**{"my-param": "2"}), [], 'is in r, and cannot get "my-param"'),
        ("r", {"t": Argument("", "", own=True, secret=("s", "k"))}, [], "as a secret"),
        ("haskell", own(n="2"), [], "is in haskell"),
    ],
)
def test_a_parameter_that_cannot_reach_another_language_is_refused(language, given, cells, cause):
    with pytest.raises(TaskError, match=cause):
        program(language, given, *cells)
