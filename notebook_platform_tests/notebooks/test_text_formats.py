"""Quarto, MyST and jupytext's light format."""

import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.notebooks.formats.reader import is_script, read_plain

FENCE = "```"
DOCUMENTS = {
    "a.qmd": """
        ---
        title: Sums
        jupyter: python3
        ---

        ```{python}
        #| tags: [parameters]
        n = 1
        ```

        ```python
        only_shown()
        ```

        ```{python}
        print(n)
        ```
    """,
    "a.md": """
        ---
        kernelspec: {name: python3, display_name: Python 3, language: python}
        ---

        ```{code-cell} ipython3
        :tags: [parameters]
        n = 1
        ```

        ```python
        only_shown()
        ```

        ```{code-cell} ipython3
        print(n)
        ```
    """,
    "a.py": """
        # + tags=["parameters"]
        n = 1
        # -

        print(n)
    """,
}


def code_of(file):
    cells = read_plain(file, file.name)["cells"]
    return [
        (cell["source"], cell["metadata"].get("tags") or [])
        for cell in cells
        if cell["cell_type"] == "code"
    ]


@pytest.mark.parametrize("name", DOCUMENTS)
@pytest.mark.parametrize(("mark", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_each_format_gives_the_same_cells(sandbox, name, mark, ending):
    file = sandbox.write(name, DOCUMENTS[name].rstrip(" "))
    file.write_bytes((mark + file.read_text().replace("\n", ending)).encode())
    assert code_of(file) == [("n = 1", ["parameters"]), ("print(n)", [])]
    assert not is_script(file)


def test_each_format_takes_a_parameter_in_a_run(sandbox):
    for name, text in DOCUMENTS.items():
        sandbox.write(name, text.replace("print(n)", "dbutils.notebook.exit(n + 1)"))
    tasks = ", ".join(f"{{name: {name[2:]}, notebook: {name}}}" for name in DOCUMENTS)
    sandbox.workflow("w", f"tasks: [{tasks}]")
    run = sandbox.json("run", "w", "-p", "n=4")
    assert [task["exit_value"] for task in run["tasks"].values()] == ["5"] * 3


def test_quartos_options_decide_what_runs_and_what_may_raise(sandbox):
    cells = ["a", "#| eval: true\nb", "#| eval: true\n#| error: true\nc"]
    text = "".join(f"{FENCE}{{python}}\n{cell}\n{FENCE}\n" for cell in cells)
    file = sandbox.write("a.qmd", f"---\nexecute: {{eval: false}}\n---\n{text}")
    assert code_of(file) == [("a", ["skip-execution"]), ("b", []), ("c", ["raises-exception"])]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.qmd", "Only prose.", "has no cell that runs"),
        ("a.qmd", "\n```{python}\nx = 1\n", "cell at line 1 is never closed"),
        ("a.qmd", "{{< include part.qmd >}}", "Write `%run part.qmd`"),
        ("a.qmd", "```{r}\n1\n```\n```{python}\n1\n```", "line 4 starts a cell in python"),
        ("a.qmd", "```{python}\n#| eval: maybe\n1\n```", "Write true or false"),
        ("a.md", "- item\n\n  ```{code-cell}\n  1\n  ```\n", "in a list or a quote"),
        ("README.md", "```python\nimport shutil\n```", "README.md"),
    ],
)
def test_code_that_would_be_dropped_or_misread_is_refused(sandbox, name, text, message):
    with pytest.raises(TaskError, match=message):
        read_plain(sandbox.write(name, text), name)


def test_a_script_with_a_plus_in_a_comment_stays_a_script(sandbox):
    assert is_script(sandbox.write("a.py", "# + more rows\n# +\nx = '''\n# + tags=[]\n'''\n"))
