"""Checks what the platform relies on in dagstermill and papermill, and the faults it overrides.

Each program runs in a process of its own, since importing dagstermill changes papermill.
"""

import json
import subprocess
import sys
from textwrap import dedent

import nbformat
import pytest

from notebook_platform.orchestration.defs.jobs import build_job
from notebook_platform_tests.execution.attempts import run_cells

BRIDGE = {
    "notebook_platform.runtime.integrations.dagstermill": {
        "op_config": None,
        "run_id": "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed",
        "job_name": "w",
        "op_name": "w__a",
        "tags": {"team": "sales"},
        "folder": ".",
    }
}


def python(program):
    command = [sys.executable, "-W", "ignore", "-c", dedent(program)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_engine_and_the_loop_call_what_is_overridden():
    python("""
        import nbformat
        from notebook_platform.execution.dagstermill_classes import *
        from notebook_platform.execution.jupyter.client import TEARDOWN_TAG

        seen = []

        class Client(DagstermillNotebookClient):
            def execute_cell(self, cell, index):
                seen.append(cell.metadata.get("tags"))

        class Engine(DagstermillEngine):
            @classmethod
            def execute_managed_notebook(cls, nb_man, *unused, **options):
                nb_man.get_cell_description = lambda cell: seen.append("description")
                seen.append(options["own"])
                Client(nb_man).papermill_execute_cells()

        cells = [nbformat.v4.new_code_cell("1")]
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"papermill": {}})
        Engine.execute_notebook(notebook, None, progress_bar=False, own="option")
        assert seen == ["option", "description", None, "description", [TEARDOWN_TAG]], seen
    """)


def test_the_io_manager_takes_its_path_and_mode_from_what_is_overridden(tmp_path):
    (tmp_path / "kept.ipynb").write_text("old")
    python(f"""
        import dagster as dg
        from notebook_platform.execution.dagstermill_classes import LocalOutputNotebookIOManager

        manager = LocalOutputNotebookIOManager("unused")
        assert manager.write_mode == "wb" and callable(manager._get_path)
        manager.write_mode, manager._get_path = "r+b", lambda context: "{tmp_path}/kept.ipynb"
        context = dg.build_output_context(asset_key="a")
        manager.handle_output(context, b"n")
        assert list(context.get_logged_metadata()) == ["Executed notebook"]
    """)
    assert (tmp_path / "kept.ipynb").read_text() == "nld"


@pytest.mark.parametrize(
    ("module", "translator"),
    [
        ("dagstermill", "DagsterTranslator"),
        ("notebook_platform.execution.dagstermill_classes", "PythonTranslator"),
    ],
)
def test_only_a_plain_import_replaces_papermills_translator(module, translator):
    found = python(f"""
        import {module}
        from papermill.translators import papermill_translators
        print(papermill_translators.find_translator("python3", "python").__name__)
    """)
    assert found.strip() == translator


def test_a_tasks_op_has_the_tags_and_the_output_type_of_dagstermills_asset(sandbox):
    path = sandbox.notebook("a.ipynb", "1")
    sandbox.workflow("w", "tasks: [{name: a, notebook: a.ipynb}]")
    stock = python(f"""
        import dagstermill, json
        op = dagstermill.define_dagstermill_asset("a", "{path}").op
        print(json.dumps([op.tags, op.output_defs[0].dagster_type.key]))
    """)
    tags, output_type = json.loads(stock)
    op = build_job(sandbox.project, "w").get_node_named("w__a").definition
    assert tags and tags.items() <= op.tags.items()
    assert [output.dagster_type.key for output in op.output_defs] == [output_type]


def test_the_context_is_dagstermills_and_its_resources_are_torn_down(sandbox):
    logged = []
    ran = run_cells(
        sandbox,
        """
        import dagster, dagstermill, json

        @dagster.resource
        def door(context):
            yield "open"
            print("closed")

        context = dagstermill.get_context({}, resource_defs={"door": door})
        context.log.info("%d rows", 3)
        assert type(context) is dagstermill.DagstermillExecutionContext
        assert isinstance(context.log, dagster.DagsterLogManager)
        assert dagstermill.get_context() is context
        assert context.run_id == context.run.run_id == "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed"
        assert context.job_name == context.job_def.name == "w"
        assert context.op_name == context.op_def.name == context.node.name == "w__a"
        assert context.has_tag("team") and context.get_tag("team") == "sales"
        assert context.op_config == {} and context.resources.door == "open"
        """,
        extensions=BRIDGE,
        handlers={"dagstermill_log": lambda *entry: logged.append(entry)},
    ).succeeded()
    assert ran.log.endswith("closed\n")
    assert logged == [(20, "3 rows")]


def test_a_dagstermill_that_lacks_a_replaced_function_fails_the_task(sandbox):
    sandbox.write("notebooks/dagstermill/__init__.py", "__version__ = '9'\nget_context = print")
    ran = run_cells(sandbox, "import dagstermill", extensions=BRIDGE)
    assert "dagstermill 9 has no dagstermill.yield_result" in ran.message


def test_papermills_faults_do_not_reach_the_executed_notebook(sandbox):
    ran = run_cells(
        sandbox, "# papermill_description=", nbformat.v4.new_markdown_cell("x"), "exit()", "1"
    ).succeeded()
    states = [cell.metadata.papermill.status for cell in ran.executed.cells]
    assert states == ["completed", "completed", "completed", "pending"]
    assert ran.executed.metadata.papermill.duration > 0
