"""On a Ray resource, a task is a job of a real cluster."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.execution.ray_cluster.job_log import LogParser
from notebook_platform.validation.project import validate
from notebook_platform_tests.execution.test_virtualenvs import wheel
from notebook_platform_tests.projects import children, free_port, kill, require, wait_for
from notebook_platform_tests.servers.ray_server import ray_head

JOB = """
import os, pathlib, sys
import ray
import helper

@ray.remote
def work(number):
    import sample
    return helper.double(number), os.environ["PLAIN"], os.environ.get("HIDDEN")

ray.init(num_cpus=1)
print("no line end, ", end="")
values = dbutils.jobs.taskValues
values.set("seen", [ray.get(work.remote(values.get("first", "n"))), sys.argv[1:], dbutils.widgets.get("day")])
values.set("job", ray.get_runtime_context().get_job_id())
print("the secret is", dbutils.secrets.get("a", "b"), os.environ["HIDDEN"] == "s3cr3t" + "-value")
rows = next(pathlib.Path(os.environ["NBP_input_ids"]).glob("*.csv")).read_text()
pathlib.Path(os.environ["NBP_location"], "a.csv").write_text(rows + pathlib.Path("../data/more.txt").read_text())
"""
WAIT = "import time\nprint('waiting')\ntime.sleep(600)"


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    """A folder that the cluster does not see."""
    return tmp_path_factory.mktemp("hidden")


@pytest.fixture(scope="module")
def head(hidden):
    prefix = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs none "$0" && exec "$@"',
        hidden,
    ]
    require(
        not subprocess.run([*prefix, "true"], check=False).returncode,
        "Mount namespaces are not allowed",
    )
    with ray_head(prefix, PIP_NO_INDEX="1") as running:
        yield running


def configure(sandbox, head):
    rays = f"{{kind: ray, address: '{head.address}', token: {head.token}, cu: 8}}"
    sandbox.write(
        "platform.yaml", f"compute: {{rays: {rays}}}\nsecrets: {{a: {{b: s3cr3t-value}}}}\n"
    )


def job_of(head, sandbox):
    [job] = (
        one
        for one in head.jobs()
        if (one["metadata"] or {}).get("workflow") == sandbox.root.parent.name
    )
    return job


@pytest.mark.service
def test_code_requirements_values_secrets_and_outputs(sandbox, head):
    configure(sandbox, head)
    (sandbox.root / "wheels").mkdir()
    wheel(sandbox, "sample", "1.0")
    sandbox.write("scripts/job.py", JOB)
    sandbox.write("scripts/helper.py", "def double(number):\n    return 2 * number\n")
    sandbox.write("data/more.txt", "2\n")
    sandbox.write(
        "first.py",
        "import os\ndbutils.jobs.taskValues.set('n', 21)\nopen(os.environ['NBP_location'] + '/a.csv', 'w').write('id\\n1\\n')",
    )
    sandbox.workflow(
        sandbox.root.parent.name,
        """
        parameters: {day: monday}
        tasks:
          - {name: first, script: first.py, outputs: [Ids]}
          - name: job
            ray: {path: scripts/job.py, files: [data]}
            compute: rays
            depends_on: [first]
            arguments: ["$(id) 'a b'"]
            env: {PLAIN: plain, HIDDEN: "{{secrets/a/b}}"}
            requirements: [wheels/sample-1.0-py3-none-any.whl]
            inputs: [Ids]
            outputs: [More]
        """,
    )
    run = sandbox.json("run", sandbox.root.parent.name)
    values, job = run["tasks"]["job"]["values"], job_of(head, sandbox)
    assert values["seen"] == [[42, "plain", None], ["$(id) 'a b'"], "monday"]
    assert (job["status"], job["job_id"]) == ("SUCCEEDED", values["job"])
    assert "s3cr3t" not in str(job)
    log = sandbox.nbp("logs", run["run_id"], "job").stdout
    assert "no line end, the secret is [REDACTED] True" in log and "@@" not in log
    assert sandbox.json("outputs", "show", "More")["rows"] == 2
    stored = (file.read_bytes() for file in (sandbox.root / ".nbp").rglob("*") if file.is_file())
    assert not any(head.token.encode() in content for content in stored)


@pytest.mark.service
def test_failures_on_a_cluster_that_does_not_see_the_project(sandbox, head, hidden):
    sandbox.root = hidden
    configure(sandbox, head)
    sandbox.write("values.py", "dbutils.jobs.taskValues.set('a', 1)\ndbutils.notebook.exit('done')")
    sandbox.write("crash.py", "import os\nraise KeyError('region')")
    sandbox.write("files.py", "dbutils.fs.put('dbfs:/a', 'lost')")
    sandbox.workflow(
        "w",
        """
        compute: {size: small}
        tasks:
          - {name: values, ray: values.py}
          - {name: crash, ray: crash.py}
          - {name: files, ray: files.py}
          - {name: output, ray: values.py, outputs: [Ids]}
          - {name: packages, ray: values.py, requirements: [not-a-package]}
        """,
    )
    tasks = sandbox.json("run", "w", code=1)["tasks"]
    assert (tasks["values"]["values"], tasks["values"]["exit_value"]) == ({"a": 1}, "done")
    assert tasks["crash"]["message"] == "line 2: KeyError: 'region'"
    for name, cause in (
        ("files", "dbutils.fs needs"),
        ("output", "does not see"),
        ("packages", "not-a-package"),
    ):
        assert (tasks[name]["error_code"], cause in tasks[name]["message"]) == (
            "EnvironmentError",
            True,
        ), tasks[name]


@pytest.mark.service
@pytest.mark.parametrize("how", ["cancel", "kill", "timeout"])
def test_the_job_stops_with_its_task(sandbox, head, how):
    configure(sandbox, head)
    sandbox.write("wait.py", WAIT)
    timeout = 5 if how == "timeout" else 0
    sandbox.workflow(
        sandbox.root.parent.name,
        f"tasks: [{{name: t, ray: wait.py, compute: rays, timeout: {timeout}}}]",
    )
    with sandbox.start("nbp", "run", sandbox.root.parent.name) as run:
        if not timeout:
            logs = sandbox.project.runs
            wait_for(
                lambda: any("waiting" in one.read_text() for one in logs.rglob("output.log")),
                "the log",
            )
            used = sandbox.json("compute")[0]["cu"]["used"]
            run.terminate() if how == "cancel" else kill(children(run.pid, "nbp run"))
            assert used == 4
        said = "".join(run.communicate())
    assert {"cancel": "CANCELED", "kill": "WorkerDied", "timeout": "Timeout"}[how] in said
    wait_for(lambda: job_of(head, sandbox)["status"] == "STOPPED", "the job to stop", 60)


@pytest.mark.service
def test_a_wrong_token_and_a_cluster_that_is_down(sandbox, head):
    sandbox.write("a.py", "")
    sandbox.write(
        "platform.yaml",
        f"""
        compute:
          locked: {{kind: ray, address: "{head.address}", token: wrong, cu: 1}}
          down: {{kind: ray, address: "http://127.0.0.1:{free_port()}", cu: 1}}
        """,
    )
    sandbox.workflow(
        "w",
        "tasks: [{name: locked, ray: a.py, compute: locked}, {name: down, ray: a.py, compute: down}]",
    )
    tasks = sandbox.json("run", "w", code=1)["tasks"]
    assert [task["error_code"] for task in tasks.values()] == ["PermissionDenied", "Unschedulable"]


def test_a_ray_resource_runs_only_ray_tasks_within_its_quota(sandbox):
    sandbox.write("a.py", "")
    sandbox.write(
        "platform.yaml", "compute: {rays: {kind: ray, address: 'http://127.0.0.1:1', cu: 1}}"
    )
    sandbox.workflow(
        "w",
        "tasks: [{name: a, script: a.py, compute: rays}, {name: b, ray: a.py, compute: {size: large}}]",
    )
    found = "\n".join(map(str, validate(sandbox.project)))
    assert "runs only ray tasks" in found and "QuotaExceeded" in found


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("a@\n") | st.integers(0, 9)), st.integers(1, 9))
def test_a_log_is_parsed_wherever_it_is_cut(parts, size):
    log = "".join(f"<call>[{one}]\n" if isinstance(one, int) else one for one in parts)
    parser = LogParser("<call>")
    found = [one for at in range(0, len(log), size) for one in parser.feed(log[at : at + size])]
    assert [one[0] for one in found if isinstance(one, list)] == [
        one for one in parts if isinstance(one, int)
    ]
    printed = "".join(one for one in found if isinstance(one, str)) + parser.rest()
    assert printed == "".join(one for one in parts if isinstance(one, str))
