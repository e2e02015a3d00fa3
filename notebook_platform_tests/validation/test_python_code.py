import json
import re

import nbformat
import pytest
import yaml
from click.testing import CliRunner

from notebook_platform.cli.main import main
from notebook_platform.cli.validate import annotation
from notebook_platform.registry.findings import Diagnostic, Severity
from notebook_platform.validation.project import validate
from notebook_platform_tests.projects import REPOSITORY
from notebook_platform_tests.servers.git_server import GitServer, Repository, notebook_text

VALID = [
    "%matplotlib inline\n!ls -l\nfiles = !ls\nfor name in files:\n    !echo {name}",
    "%%bash\nif [ -f x ]; then echo ')'; fi",
    "%%writefile other.py\nthis is no Python",
    "%sql\nSELECT * FROM t WHERE a = 'it''s'",
    "# a comment\n%sh\necho (",
    "%%time\n%%bash\necho (",
    "%python\n%timeit sum(range(9))",
    "len?\n?len\nlen??",
    ">>> x = 1\n>>> if x:\n...     print(x)",
    "\n\n    x = 1\n    y = 2",
    "!echo one \\\n  two",
    "x = (7\n% 2)\ntext = '''\n%not a magic\n'''",
    "import asyncio\nawait asyncio.sleep(0)",
    "x = 1\nfrom __future__ import annotations",
    "pip install rich",
    "cd ..",
    "ls -l /tmp",
    "print('\\d')",
    "%skip\nnot (python",
    "# only a comment",
]
BROKEN = {
    "x = 1\nprint 'a'": 2,
    "\n\n%time x = 1\n!echo one \\\n  two\nif x\n    pass": 6,
    "%%time\nx = 1\ny = (": 3,
    "%%capture out\n\nfor x in []:\nprint(x)": 4,
    "%%timeit -n 1\nx = = 1": 2,
    "%python\nx = 1\nreturn x": 3,
    ">>> x = 1\n>>> def f(a, a): pass": 2,
    "x = 1\nbreak": 2,
    "x = 1\nx = “quoted”": 2,
    "install rich": 1,
    "x = 1\npip install rich": 2,
}


def found_in(sandbox, tasks="[{name: a, notebook: a.ipynb}]", **options):
    sandbox.workflow("w", f"tasks: {tasks}")
    return validate(sandbox.project, **options)


def missing(found):
    assert {(one.code, one.severity) for one in found} <= {("missing-import", Severity.WARNING)}
    return [re.search('imports "(.*?)"', one.message)[1] for one in found]


def test_magics_are_understood(sandbox):
    tolerated = nbformat.v4.new_code_cell("(", metadata={"tags": ["raises-exception"]})
    sandbox.notebook("a.ipynb", *map(nbformat.v4.new_code_cell, VALID), tolerated)
    assert found_in(sandbox) == []


def test_each_syntax_error_has_its_cell_and_its_line_in_the_cell_and_in_the_file(sandbox):
    cells = [nbformat.v4.new_markdown_cell("x = 1\nbreak"), *map(nbformat.v4.new_code_cell, BROKEN)]
    lines = sandbox.notebook("a.ipynb", *cells).read_text().split("\n")
    found = found_in(sandbox)
    assert [one.message.partition(":")[0] for one in found] == [
        f"Cell {number}, line {line} of a.ipynb" for number, line in enumerate(BROKEN.values(), 2)
    ]
    assert {(one.file, one.code, one.severity) for one in found} == {
        ("a.ipynb", "syntax-error", Severity.ERROR)
    }
    written = [source.split("\n")[line - 1] for source, line in BROKEN.items()]
    assert [one.excerpt for one in found] == written
    assert [json.loads(lines[one.line - 1].rstrip(",")).rstrip() for one in found] == written
    assert [one.line for one in found] == sorted(one.line for one in found)


def test_scripts_included_files_and_imported_modules_are_read_and_not_run(sandbox):
    sandbox.notebook("a.ipynb", "%run ./setup", "from shop.orders import load")
    sandbox.write(
        "setup.py", "# Databricks notebook source\nx = (\n# COMMAND ----------\n\nx = (\n"
    )
    sandbox.write("shop/__init__.py", "open(__file__ + '.ran', 'w')")
    sandbox.write("shop/orders.py", "from . import prices\nimport no_such_driver\n")
    sandbox.write("shop/prices.py", "def load():\n    return 1 +\n")
    sandbox.write("shop/unused.py", "(")
    sandbox.write("job.py", "import asyncio\nawait asyncio.sleep(0)\n")
    sandbox.write("magic.py", "%time 1\n")
    tasks = """[{name: a, notebook: a.ipynb}, {name: again, notebook: a.ipynb}, {name: b, script: job.py},
        {name: c, script: magic.py}, {name: off, script: shop/unused.py, disabled: true}]"""
    assert [(one.file, one.line, one.code) for one in found_in(sandbox, tasks)] == [
        ("setup.py", 2, "syntax-error"),
        ("setup.py", 5, "syntax-error"),
        ("shop/orders.py", 2, "missing-import"),
        ("shop/prices.py", 2, "syntax-error"),
        ("job.py", 2, "syntax-error"),
        ("magic.py", 1, "syntax-error"),
    ]
    assert not [*sandbox.root.rglob("*.ran"), *sandbox.root.rglob("*.pyc")]


def test_only_an_import_that_must_work_is_missed(sandbox):
    sandbox.write("nb/beside.py", "")
    sandbox.write("space/there.py", "")
    sandbox.notebook(
        "nb/a.ipynb",
        "import os.path, pandas.io, beside, space.there, lacking_1.inner, space.lacking_2",
        "from pyspark.dbutils import DBUtils\nfrom databricks.sdk.runtime import *",
        "%%time\ndef later():\n    from lacking_3 import x",
        "try:\n    import optional_1\nexcept ImportError:\n    import optional_2",
        "if TYPE_CHECKING:\n    import optional_3\nwith suppress(ImportError):\n    import optional_4",
        "%%writefile generated.py\nimport only_text",
        "import generated",
    )
    found = found_in(sandbox, "[{name: a, notebook: nb/a.ipynb}]")
    assert missing(found) == ["lacking_1", "space.lacking_2", "lacking_3"]
    assert found[2].message.startswith("Cell 3, line 3 of nb/a.ipynb: ")


@pytest.mark.parametrize(
    ("cell", "more", "lacks"),
    [
        ("pass", "", ["helpers", "nowhere"]),
        ("import sys\nsys.path.append('lib')", "", ["nowhere"]),
        ("%cd lib", "", ["nowhere"]),
        ("pass", ", env: {PYTHONPATH: lib}", ["nowhere"]),
        ("import sys\nsys.path.append(folder)", "", []),
        ("if wanted:\n    !pip install something", "", []),
    ],
)
def test_code_that_makes_its_own_modules_importable(sandbox, cell, more, lacks):
    sandbox.write("lib/helpers.py", "")
    sandbox.notebook("a.ipynb", cell, "import helpers, nowhere")
    assert missing(found_in(sandbox, f"[{{name: a, notebook: a.ipynb{more}}}]")) == lacks


def test_fetch_checks_the_code_in_git(sandbox, tmp_path):
    tasks = """[{name: a, notebook: {git: repo, path: a.ipynb}}, {name: b, script: {git: repo, path: gone.py}},
        {name: c, sql: {file: {git: repo, path: q.sql}}}, {name: d, script: {git: repo, path: x.py, ref: nope}}]"""
    with GitServer(tmp_path / "served") as server:
        notebook = notebook_text("import beside, lacking", "dbutils.widgets.get('x')", "1 +")
        server.commit({"a.ipynb": notebook, "beside.py": "", "q.sql": "SELECT $unknown"})
        sandbox.write("platform.yaml", f"git: {{repo: {{url: '{server.url_with_token}'}}}}")
        assert found_in(sandbox, tasks) == []
        assert server.credentials == []
        found = found_in(sandbox, tasks, fetch=True)
    assert [(one.file, one.code) for one in found] == [
        ("workflows/w.yaml", code)
        for code in (
            *("undefined-widget", "missing-import", "syntax-error"),
            *("invalid-git-path", "invalid-sql", "git-error"),
        )
    ]
    assert found[2].message.startswith("Cell 3, line 1 of a.ipynb: ")
    assert server.token not in "".join(map(str, found))


def test_annotations_name_files_from_the_root_of_the_repository(sandbox):
    Repository(sandbox.root.parent)
    sandbox.write("job.py", "x = 1\ny = = 2\n")
    sandbox.workflow("w", "tasks: [{name: a, script: job.py}]")
    done = CliRunner().invoke(main, ["-C", str(sandbox.root), "validate", "--format", "github"])
    assert done.exit_code == 2
    assert done.output.splitlines() == [
        "::error file=project/job.py,line=2,col=5,title=syntax-error::"
        "Line 2 of job.py: invalid syntax. Correct it.",
        "1 workflow: 1 error, 0 warnings.",
    ]


def test_a_users_text_cannot_end_an_annotation(tmp_path):
    found = Diagnostic(
        "a,b::c\n.py", 1, 2, "x", "100%\r\n::stop-commands::x", severity=Severity.HINT
    )
    assert annotation(found, tmp_path) == (
        "::notice file=a%2Cb%3A%3Ac%0A.py,line=1,col=2,title=x::100%25%0D%0A::stop-commands::x"
    )


def test_the_pre_commit_hooks_stop_a_syntax_error(sandbox):
    sandbox.notebook("a.ipynb", "1 +")
    sandbox.workflow("w", "tasks: [{name: a, notebook: a.ipynb}]")
    hooks = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text())
    ((entry, passes_names),) = {(hook["entry"], hook["pass_filenames"]) for hook in hooks}
    assert not passes_names
    assert "syntax-error" in sandbox.call(*entry.split(), code=2).stdout
