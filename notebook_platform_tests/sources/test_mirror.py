import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.sources.dependencies import mentions_in
from notebook_platform_tests.servers.git_server import Repository
from notebook_platform_tests.sources.pins import error, pinned, python, source, text


def copies(code):
    mirror = source(code).pinned
    return {str(file.relative_to(mirror)) for file in mirror.rglob("*") if file.is_file()}


def test_all_that_a_notebook_uses_is_copied_and_nothing_else(sandbox):
    sandbox.notebook(
        "etl/main.ipynb",
        "%run ./setup",
        '%run "/Workspace/shared/my tools"',
        "import os, sibling as s\nfrom lib.io import (\n    readers,  # and, more\n    write)",
        'for one in ["./child_a", "../shared/child_b.ipynb"]:\n    dbutils.notebook.run(one, 0)',
        'importlib.import_module("plugin"); import from_src',
    )
    sandbox.write("etl/setup.py", "# Databricks notebook source\n# MAGIC %run ./deep/more")
    sandbox.notebook("etl/deep/more.ipynb", 'sys.path.append(os.path.join("..", "src"))')
    sandbox.write("etl/sibling.py", "def late():\n    import second_hand")
    sandbox.write("lib/io/readers.py", "from ..formats import csv\nfrom . import cache")
    notebooks = ["shared/my tools.ipynb", "etl/child_a.ipynb", "shared/child_b.ipynb"]
    modules = ["lib/__init__.py", "lib/formats.py", "lib/io/cache.py", "etl/second_hand.py"]
    modules += ["etl/plugin.py", "src/from_src.py"]
    for path in [*notebooks, "etl/unrelated.ipynb"]:
        sandbox.notebook(path, "1")
    for path in [*modules, "etl/unrelated.py", "lib/unused.py", "etl/data.csv"]:
        sandbox.write(path, "")
    written = ["etl/main.ipynb", "etl/setup.py", "etl/deep/more.ipynb", "etl/sibling.py"]
    expected = {*written, "lib/io/readers.py", *notebooks, *modules}
    assert copies(pinned(sandbox, "etl/main")) == expected


def test_edit_rename_and_deletion_after_the_start_do_not_reach_the_run(sandbox):
    sandbox.notebook("etl/a.ipynb", "'old'")
    sandbox.notebook("gone/b.ipynb", "'old'")
    sandbox.notebook("../outside.ipynb", "'old'")
    files = ["etl/a.ipynb", "/Workspace/gone/b", "../outside.ipynb"]
    code = pinned(sandbox, *files)
    assert not source(code).has_changed
    sandbox.notebook("etl/a.ipynb", "'new'")
    sandbox.notebook("../outside.ipynb", "'new'")
    shutil.rmtree(sandbox.root / "gone")
    assert all("'old'" in text(code, index) for index in range(3))
    assert all(source(code, index).has_changed for index in range(3))
    assert source(code, 1).path == sandbox.root / "gone/b.ipynb"
    assert "'new'" in text(pinned(sandbox, *files))


def test_file_that_an_earlier_task_makes_is_found_and_a_missing_one_is_named(sandbox):
    code = pinned(sandbox, "made.ipynb", "notebooks/nope.ipynb")
    sandbox.notebook("made.ipynb", "'made'")
    assert "'made'" in text(code)
    assert error(code, 1).code == "FileDoesNotExist"
    assert error(code, 1).message.startswith("notebooks/nope.ipynb: File Does Not Exist at Path")


def test_damaged_and_circular_files_are_left_for_their_tasks_to_report(sandbox):
    sandbox.write("broken.ipynb", "{")
    sandbox.notebook("a.ipynb", "%run ./a", "%run ./broken", f"import {'x' * 300}")
    assert copies(pinned(sandbox, "a.ipynb", "broken.ipynb")) == {"a.ipynb", "broken.ipynb"}


def test_modules_are_imported_as_they_were_and_still_find_their_data(sandbox):
    sandbox.write("etl/job.py", "import helper, pkg.inner, space.part")
    sandbox.write("etl/helper.py", "VALUE = 'old'\ndef fail():\n    raise KeyError('old line')")
    sandbox.write("pkg/__init__.py", "from pathlib import Path\nDATA = Path(__file__).parent / 'x'")
    sandbox.write("pkg/inner.py", "VALUE = 'old'")
    sandbox.write("pkg/x", "data")
    sandbox.write("space/part.py", "VALUE = 'old'")
    code = pinned(sandbox, {"script": "etl/job.py"})
    sandbox.write("etl/helper.py", "VALUE = 'new'")
    sandbox.write("etl/added.py", "VALUE = 'added'")
    (sandbox.root / "pkg/inner.py").unlink()
    shutil.rmtree(sandbox.root / "space")
    ran = python(
        code,
        "import helper, pkg.inner, space.part, added\n"
        "print(helper.VALUE, pkg.inner.VALUE, space.part.VALUE, added.VALUE)\n"
        "print(pkg.DATA.read_text())\n"
        "import traceback; sys.excepthook = traceback.print_exception; helper.fail()",
    )
    assert ran.stdout == "old old old added\ndata\n"
    assert "raise KeyError('old line')" in ran.stderr
    assert "helper.py has changed since the run began" in ran.stderr


@pytest.mark.parametrize(
    "cell", ["%%writefile made.py\nVALUE = 2", "Path('made.py').write_text('VALUE = 2')"]
)
@pytest.mark.parametrize("use", ["import made", "%run -i made.py"])
def test_module_that_a_notebook_writes_for_itself_is_not_held_back(sandbox, cell, use):
    sandbox.write("made.py", "VALUE = 'from the last run'")
    sandbox.notebook("a.ipynb", cell, use)
    assert copies(pinned(sandbox, "a.ipynb")) == {"a.ipynb"}


def test_git_folder_is_the_checkout_under_the_root_and_its_top_is_importable(sandbox):
    Repository(sandbox.root / "GitFolder/team").commit(
        {"jobs/job.py": "import common", "common.py": "VALUE = 'common'"}
    )
    code = pinned(sandbox, {"script": "/GitFolder/team/jobs/job.py"})
    assert copies(code) == {"GitFolder/team/jobs/job.py", "GitFolder/team/common.py"}
    assert python(code, "import common; print(common.VALUE)").stdout == "common\n"


_NAMES = st.from_regex(r"m_[a-z]{1,4}(\.m_[a-z]{1,4}){0,2}", fullmatch=True)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    package=_NAMES,
    names=st.lists(_NAMES.map(lambda name: name.replace(".", "")), min_size=1, max_size=3),
    before=st.sampled_from(["", "    ", "x = 1; ", "try: ", "%time x\n"]),
    comma=st.sampled_from([",", " , ", " as other, ", ", \\\n  ", ", \\\r\n  "]),
    noise=st.text(max_size=30),
)
def test_every_spelling_of_an_import_is_found(package, names, before, comma, noise):
    plain = mentions_in(f"{before}import {comma.join(names)}  # note\n{noise}")
    assert plain.modules >= set(names)
    listed = mentions_in(f"{before}from {package} import {comma.join(names)}\n{noise}")
    assert listed.modules >= {package, *(f"{package}.{name}" for name in names)}
