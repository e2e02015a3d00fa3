import json

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.notebooks.analysis.inspection import inspect
from notebook_platform.notebooks.formats import reader
from notebook_platform.notebooks.formats.cells import DATABRICKS_KEY, cell_number
from notebook_platform.notebooks.formats.databricks_source import parse_databricks_source
from notebook_platform.notebooks.formats.normalizer import normalize
from notebook_platform.notebooks.formats.reader import find_notebook, is_script, read_notebook

SOURCE = """\
# Databricks notebook source
# DBTITLE 1,About
# MAGIC %md
# MAGIC # Sales
# MAGIC
# MAGIC Daily.

# COMMAND ----------

def f():

    return "ä"

# COMMAND ----------

# MAGIC %sql
# MAGIC SELECT 1

# COMMAND ----------

# MAGIC %skip
# MAGIC print("no")
"""


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        if isinstance(content, dict):
            content = json.dumps(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        notebook = read_notebook(tmp_path / name, name)
        assert not list(nbformat.validator.iter_validate(notebook))
        return notebook

    return read


def outline(notebook):
    return [(cell_number(cell), cell.cell_type, cell.source) for cell in notebook.cells]


def code(source, **more):
    return {"cell_type": "code", "source": source, **more}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", SOURCE),
        ("a.py", SOURCE.replace("\n", "\r\n")),
        ("a.py", "\ufeff" + SOURCE),
        ("a.py", "\n" + SOURCE.replace("----------", "----------  ")),
        ("a.py", "# ruff: noqa\n" + SOURCE),
        ("a.py", SOURCE.partition("\n")[2]),
        ("a.py", SOURCE.replace("# MAGIC ", "#\xa0MAGIC\xa0").replace(" COMMAND ", "COMMAND\xa0")),
        ("misnamed.ipynb", SOURCE),
        ("myynti päivä 売上", SOURCE),
    ],
    ids=[
        "clean",
        "crlf",
        "bom",
        "spaces",
        "late header",
        "no header",
        "nbsp",
        "misnamed",
        "no extension",
    ],
)
def test_databricks_source_reads_alike_however_it_was_saved(read, name, text):
    assert outline(read(name, text)) == [
        (1, "markdown", "# Sales\n\nDaily."),
        (2, "code", 'def f():\n\n    return "ä"'),
        (3, "code", "%sql\nSELECT 1"),
        (4, "raw", '%skip\nprint("no")'),
    ]


def test_code_below_a_markdown_cell_is_not_lost(read):
    text = (
        "# Databricks notebook source\n# MAGIC %md\n# MAGIC Hi\n\nx = 1\n"
        "# COMMAND ----------\ny = 2"
    )
    assert outline(read("a.py", text)) == [
        (1, "markdown", "Hi"),
        (1, "code", "x = 1"),
        (2, "code", "y = 2"),
    ]


def test_a_sql_notebook_is_python_with_sql_cells(read):
    text = (
        "-- Databricks notebook source\nCREATE WIDGET TEXT day DEFAULT '1';\n"
        "-- COMMAND ----------\n-- MAGIC %python\n-- MAGIC print(1)\n"
        "-- COMMAND ----------\n-- why\nSELECT :day\n"
    )
    notebook = read("a.sql", text)
    assert [cell.source for cell in notebook.cells] == [
        "%sql\nCREATE WIDGET TEXT day DEFAULT '1';",
        "%python\nprint(1)",
        "%sql\n-- why\nSELECT :day",
    ]
    assert (inspect(notebook).language, inspect(notebook).widgets) == ("python", {"day": "1"})


def test_databricks_metadata_gives_language_widgets_and_packages(read):
    stored = {
        "language": "sql",
        "environmentMetadata": {"dependencies": ["humanize==4.9"]},
        "widgets": {
            "env": {"currentValue": "prod", "widgetInfo": {"defaultValue": "dev"}},
            "old": {"currentValue": "x"},
        },
    }
    metadata = {DATABRICKS_KEY: stored, "language_info": {"name": "python"}}
    notebook = read("a.ipynb", {"nbformat": 4, "metadata": metadata, "cells": [code("SELECT 1")]})
    assert notebook.cells[0].source == "%sql\nSELECT 1"
    assert inspect(notebook).widgets == {"env": "dev", "old": "x"}
    assert inspect(notebook).requirements == ("humanize==4.9",)


def test_the_block_that_databricks_writes_above_the_first_cell_gives_requirements(read):
    text = (
        "# Databricks notebook source\n# /// script\n# requires-python = '>=3.11'\n"
        "# dependencies = ['a']\n# [tool.databricks.environment]\n# dependencies = [\n"
        "#   'b>1',\n# ]\n# ///\n# MAGIC %md\n# MAGIC Hi\n"
    )
    facts = inspect(read("a.py", text))
    assert (facts.requirements, facts.requires_python) == (("a", "b>1"), ">=3.11")


@pytest.mark.parametrize("block", ["# dependencies = [\n# ///", "# dependencies = 1\n# ///", "x"])
def test_a_broken_script_block_is_not_ignored(read, block):
    notebook = read("a.ipynb", {"cells": [code("1"), code(f"# /// script\n{block}")]})
    with pytest.raises(TaskError, match=r"a.ipynb, cell 2: the `# /// script` block"):
        inspect(notebook, "a.ipynb")


def test_percent_format_keeps_tags_and_magics(read):
    text = '# %% [markdown]\n# Hi\n\n# %% tags=["parameters"]\nn = 1\n\n# %%\n# %time f()\n!ls\n'
    notebook = read("a.py", text)
    assert outline(notebook) == [
        (1, "markdown", "Hi"),
        (2, "code", "n = 1"),
        (3, "code", "%time f()\n!ls"),
    ]
    assert inspect(notebook).defaults == {"n": 1}


def test_a_comment_in_percent_format_never_becomes_a_command(read):
    body = "# rm old rows\nif x:\n    # copy it\n    pass\n# why?\nfiles = 1"
    notebook = read("a.py", f"# %%\n{body}\n# found = !ls\n")
    assert notebook.cells[0].source == f"{body}\nfound = !ls"


def test_nbformat_3(read):
    cells = [
        {"cell_type": "heading", "level": 2, "source": ["Hi"]},
        {"cell_type": "code", "input": ["a = 1\n", "b = 2"], "metadata": {"tags": ["parameters"]}},
    ]
    notebook = read("a.ipynb", {"nbformat": 3, "metadata": {}, "worksheets": [{"cells": cells}]})
    assert outline(notebook) == [(1, "markdown", "## Hi"), (2, "code", "a = 1\nb = 2")]
    assert inspect(notebook).defaults == {"a": 1, "b": 2}


def test_nbformat_2_with_bare_lines_a_language_and_a_damaged_output(read):
    output = {"output_type": "pyout", "json": "{"}
    cells = [
        {"cell_type": "html", "source": "<b>Hi</b>"},
        {"cell_type": "code", "input": ["a <- 1", "b"], "language": "R", "outputs": [output]},
    ]
    notebook = read("a.ipynb", {"nbformat": 2, "worksheets": [{"cells": [one]} for one in cells]})
    assert outline(notebook) == [(1, "markdown", "<b>Hi</b>"), (2, "code", "a <- 1\nb")]
    assert inspect(notebook).language == "r"


def test_an_earlier_execution_leaves_nothing_but_the_numbering(read):
    output = {"output_type": "stream", "name": "stdout", "text": "old"}
    cells = [
        code("a = 1", id="same", outputs=[output], metadata={"tags": ["Parameters", "x", "x"]}),
        code("a = 'old'", metadata={"tags": ["injected-parameters"]}),
        code("print(a)", id="same", metadata=None),
    ]
    metadata = {"papermill": {"parameters": {"a": "old"}}}
    notebook = read("a.ipynb", {"nbformat": 4, "metadata": metadata, "cells": cells})
    assert outline(notebook) == [(1, "code", "a = 1"), (3, "code", "print(a)")]
    assert notebook.cells[0].metadata.tags == ["parameters", "x"]
    assert notebook.cells[0].id != notebook.cells[1].id
    assert "old" not in json.dumps(notebook)


@pytest.mark.parametrize(
    ("metadata", "language"),
    [
        ({}, "python"),
        ({"kernelspec": {"name": "conda-env-x-py"}}, "python"),
        ({"kernelspec": {"name": "pysparkkernel"}, "language_info": {"name": "pyspark"}}, "python"),
        ({"kernelspec": {"name": "ir"}}, "r"),
        ({"kernelspec": {"name": "j", "language": "Julia"}}, "julia"),
        ({DATABRICKS_KEY: {"language": "scala"}}, "scala"),
    ],
)
def test_language(read, metadata, language):
    assert inspect(read("a.ipynb", {"metadata": metadata, "cells": []})).language == language


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.ipynb", "", "is not a notebook: it is empty"),
        ("a.ipynb", "<!DOCTYPE html>", "is not a notebook"),
        ("a.ipynb", '{"a": 1}', "JSON with no list of cells"),
        ("a.ipynb", '{"cells": [\n', "breaks at line 2"),
        ("a.ipynb", '{"cells": [\n<<<<<<< HEAD\n', "merge conflict"),
        ("a.ipynb", '{"cells": [{"cell_type": "code"}]}', "cell 1 has no source"),
        ("a.ipynb", '{"cells": [], "nbformat": 5}', "nbformat 5"),
        ("a.ipynb", '{"nbformat": 3, "worksheets": [{"cells": [{}]}]}', "do not hold cells"),
        ("a.ipynb", '{"nbformat": 3, "worksheets": [{"cells": [1]}]}', "do not hold cells"),
        ("a.ipynb", '{"a":' * 100_000, "nested too deeply"),
        ("a.ipynb", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.ipynb", '{"cells": []}'.encode("utf-16"), "UTF-8"),
        ("a.py", "print(1)", "run it with script:"),
        ("a.py", f"text = '''\n{SOURCE}'''", "run it with script:"),
        ("a.sql", "SELECT 1", "run it with sql:"),
        ("a.ipynb", {"cells": [code("")] * 10_001}, "more than 10,000 cells"),
        ("a.ipynb", {"cells": [code("x" * 20_000_001)]}, "more than 20,000,000 characters"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_file_that_is_no_notebook_says_why(read, name, content, cause):
    with pytest.raises(TaskError, match=cause) as refusal:
        read(name, content)
    assert refusal.value.code is ErrorCode.INVALID_NOTEBOOK
    assert name in str(refusal.value)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.ipynb").open("wb") as file:
        file.truncate(reader.MAX_FILE_BYTES + 1)
    with pytest.raises(TaskError, match="larger than 256 MiB"):
        read_notebook(tmp_path / "a.ipynb", "a.ipynb")


def test_the_extension_is_optional_even_beside_a_folder_of_that_name(tmp_path):
    (tmp_path / "1.0 load").mkdir()
    (tmp_path / "1.0 load.py").write_text("print(1)")
    assert find_notebook(tmp_path / "1.0 load") == tmp_path / "1.0 load.py"
    assert is_script(tmp_path / "1.0 load.py")
    assert find_notebook(tmp_path / "other") is None


LINE = st.text("ab #%-'\"\\ä\t", min_size=1).map(lambda text: f"x{text}")
BODY = st.lists(st.lists(LINE, min_size=1, max_size=2).map("\n".join), min_size=1, max_size=3)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(st.booleans(), BODY.map("\n\n".join)), min_size=1, max_size=4))
def test_exported_cells_come_back_exactly(cells):
    sources = [f"%sh\n{body}" if is_magic else body for is_magic, body in cells]
    blocks = [
        "\n".join(f"# MAGIC {line}" if line else "# MAGIC" for line in source.split("\n"))
        if source.startswith("%")
        else source
        for source in sources
    ]
    text = "# Databricks notebook source\n" + "\n\n# COMMAND ----------\n\n".join(blocks) + "\n"
    assert [cell["source"] for cell in parse_databricks_source(text, ".py")["cells"]] == sources


KEYS = st.sampled_from(["tags", "kernelspec", "name", "language", "widgets", DATABRICKS_KEY])
JUNK = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(JUNK, JUNK, JUNK)
def test_odd_metadata_still_gives_a_valid_notebook(metadata, cell_metadata, identity):
    cells = [code("1", metadata=cell_metadata, id=identity)] * 2
    notebook = normalize({"metadata": metadata, "cells": cells})
    assert not list(nbformat.validator.iter_validate(notebook))
    assert len({cell["id"] for cell in notebook["cells"]}) == 2
    assert inspect(notebook).defaults == {}
