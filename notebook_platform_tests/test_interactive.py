import os

import nbformat
from nbclient import NotebookClient


def test_one_line_gives_a_plain_kernel_the_api(sandbox):
    sandbox.write(
        "platform.yaml",
        """
        secrets: {vault: {key: shared}}
        environments: {default: {secrets: {vault: {key: correct-horse-battery}}}}
        """,
    )
    sandbox.workflow(
        "sales",
        """
        parameters: {region: us}
        tasks: [{name: load, notebook: notebooks/load, outputs: [Orders]}]
        """,
    )
    sandbox.notebook("notebooks/setup.ipynb", "shared = 1")
    sandbox.notebook("notebooks/child.ipynb", "dbutils.notebook.exit(dbutils.widgets.get('x'))")
    path = sandbox.notebook(
        "notebooks/load.ipynb",
        "%load_ext notebook_platform",
        "%reload_ext notebook_platform",
        "%run ./setup",
        "%sh\necho shell",
        """
        import os
        dbutils.widgets.text("region", "first try")
        dbutils.widgets.text("region", "eu")
        dbutils.jobs.taskValues.set("rows", 1)
        dbutils.fs.put("/a.txt", "stored")
        print(dbutils.widgets.get("region"), dbutils.jobs.taskValues.get("t", "k", debugValue=5))
        print(shared, database, location == location_orders, os.listdir(location), len(fromDate))
        print(len(dbutils.secrets.get("vault", "key")))
        print(dbutils.notebook.run("child", 0, {"x": "y"}))
        assert open("/dbfs/a.txt").read() == "stored"
        """,
    )
    notebook = nbformat.read(path, 4)
    client = NotebookClient(notebook, kernel_name="python3", startup_timeout=180)
    client.execute(cwd=path.parent, env={**os.environ, "JPY_SESSION_NAME": str(path)})
    printed = "".join(output.text for cell in notebook.cells for output in cell.outputs)
    assert printed.splitlines() == ["shell", "eu 5", "1 main True [] 10", "21", "y"]
    assert (sandbox.root / ".nbp/files/a.txt").read_text() == "stored"
