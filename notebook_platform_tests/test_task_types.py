"""The contributing page's toy type, added to a copy of the package exactly as the page says."""

import shutil

import pytest

from notebook_platform.orchestration.tasks.runners import RUNNERS
from notebook_platform.registry.task_types import TASK_TYPES
from notebook_platform_tests.projects import REPOSITORY, states
from notebook_platform_tests.test_docs import DOCS, blocks

WORKFLOW = """
    parameters: {who: world}
    tasks:
      - {name: greet, echo: "hello {{job.parameters.who}}"}
      - {name: each, echo: "{{input}}: {{tasks.greet.values.said}}", for_each: [a, b], depends_on: greet}
      - {name: broken, echo: "{{tasks.greet.values.%s}}", depends_on: greet}
      - {name: handler, echo: handled, depends_on: broken, run_if: ONE_FAILED}
"""

INLINE_SPEC = """
class InlineSpec(TaskSpec[str]):
    key, model, code_format, has_process = "inline", str, "script", True
TASK_TYPES += (InlineSpec,)
"""
INLINE_RUNNER = """
from notebook_platform.sources.source import Source
from .process import run_process
from .runner import TaskRunner

class InlineRunner(TaskRunner):
    asset_kind = "python"

    def run(self, context):
        (file := context.folder / "inline.py").write_text(context.task.spec.value)
        return run_process(context, Source(context.run.project.root, file))
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    package = shutil.copytree(REPOSITORY / "notebook_platform", root / "notebook_platform")
    for language, text in blocks(DOCS / "contributing.md"):
        if language == "python":
            (root / text.splitlines()[0].removeprefix("# ")).write_text(text)
    with (package / "registry/task_types/__init__.py").open("a") as specs:
        specs.write("from .echo import EchoSpec\nTASK_TYPES += (EchoSpec,)\n" + INLINE_SPEC)
    with (package / "orchestration/tasks/runners.py").open("a") as runners:
        runners.write('RUNNERS["echo"] = "echo:EchoRunner"\n')
        runners.write('RUNNERS["inline"] = "inline:InlineRunner"\n')
    (package / "orchestration/tasks/inline.py").write_text(INLINE_RUNNER)
    return {"PYTHONPATH": str(root)}


def test_every_spec_has_a_runner():
    assert [kind.key for kind in TASK_TYPES] == list(RUNNERS)


def test_a_new_type_gets_references_loops_conditions_repair_and_the_report(sandbox, env):
    sandbox.workflow("w", WORKFLOW % "sad")
    run = sandbox.json("run", "w", "-p", "who=team", code=1, env=env)
    assert states(run) == {
        "greet": "SUCCESS",
        "each": "SUCCESS",
        "broken": "FAILED",
        "handler": "SUCCESS",
    }
    assert run["tasks"]["each"]["values"] == {"said": ["a: hello team", "b: hello team"]}

    sandbox.workflow("w", WORKFLOW % "said")
    repair = sandbox.json("repair", run["run_id"], env=env)
    assert repair["tasks"]["broken"]["values"] == {"said": "hello team"}
    assert repair["tasks"]["greet"]["run_id"] == run["run_id"]
    sandbox.nbp("report", repair["run_id"], "-o", "report.html", env=env)
    assert '<p class="about">echo' in (sandbox.root / "report.html").read_text()


def test_a_new_type_is_validated_and_in_the_schema(sandbox, env):
    sandbox.workflow("w", 'tasks: [{name: t, echo: "{{tasks.other.values.x}}", requirements: six}]')
    done = sandbox.nbp("validate", code=2, env=env)
    assert 'names the task "other", which does not exist' in done.stdout + done.stderr
    assert "requirements: has no effect on a echo task" in done.stdout + done.stderr
    assert "hand on as the task value" in sandbox.nbp("schema", env=env).stdout


def test_a_reference_in_config_is_checked_against_the_values_that_are_set(sandbox):
    sandbox.notebook("a.ipynb", "dbutils.jobs.taskValues.set('rows', 1)")
    sandbox.workflow(
        "w",
        """
        tasks:
          - {name: a, notebook: a.ipynb}
          - {name: b, notebook: a.ipynb, depends_on: a, config: {n: "{{tasks.a.values.row}}"}}
        """,
    )
    done = sandbox.nbp("validate")
    assert '"a" never sets the task value "row"' in done.stdout + done.stderr


def test_a_new_type_can_run_python_in_a_supervised_process(sandbox, env):
    sandbox.workflow(
        "w",
        """
        tasks:
          - {name: prints, inline: "print(6 * 7)"}
          - {name: hangs, inline: "import time; time.sleep(600)", timeout: 1s}
        """,
    )
    run = sandbox.json("run", "w", code=1, env=env)
    assert [task["error_code"] for task in run["tasks"].values()] == [None, "Timeout"]
    assert "42" in sandbox.nbp("logs", run["run_id"], "prints", env=env).stdout.split()
