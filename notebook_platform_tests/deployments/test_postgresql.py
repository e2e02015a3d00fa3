import shutil
import uuid
from pathlib import Path

import dagster as dg
import psycopg2
import pytest
import yaml

from notebook_platform.orchestration.defs.jobs import build_definitions
from notebook_platform.orchestration.runs.start import start_run
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.loader import load_workflow
from notebook_platform_tests.postgres_server import postgres_server
from notebook_platform_tests.projects import states

pytestmark = pytest.mark.service

REPOSITORY = Path(__file__).parents[2]


def test_the_example_runs_on_postgresql_under_a_quota(sandbox, tmp_path):
    ignored = shutil.ignore_patterns(".nbp")
    example = REPOSITORY / "examples" / "weather"
    shutil.copytree(example, sandbox.root, dirs_exist_ok=True, ignore=ignored)
    sandbox.write("platform.yaml", "compute: {shared: {cu: 2}}")
    (workflow,) = (file.stem for file in (sandbox.root / "workflows").iterdir())
    settings = (REPOSITORY / "deployments" / "compose" / "dagster.yaml").read_text()
    assert "postgres" in yaml.safe_load(settings)["storage"]
    (tmp_path / "dagster.yaml").write_text(settings.replace("/project", str(sandbox.root)))
    with postgres_server() as postgres:
        env = {
            "DAGSTER_HOME": str(tmp_path),
            "NBP_PG_HOST": "127.0.0.1",
            "NBP_PG_PORT": str(postgres.port),
            "DAGSTER_PG_PASSWORD": postgres.password,
        }
        run = sandbox.json("run", workflow, "--compute", "size=medium", env=env)
        with psycopg2.connect(postgres.url) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT run_id, status, document FROM runs, nbp_ledger")
            stored = cursor.fetchall()
        connection.close()

    assert states(run) == {**dict.fromkeys(run["tasks"], "SUCCESS"), "on_failure": "EXCLUDED"}
    assert stored == [(run["run_id"], "SUCCESS", '{"format": 1, "claims": []}')]
    first, second = sorted(
        (run["tasks"][name] for name in ("monthly", "dry_spell")), key=lambda task: task["started"]
    )
    assert first["ended"] <= second["started"], "each takes the whole quota"
    assert not any(postgres.password.encode() in file.read_bytes() for file in files(sandbox.root))


def test_a_trigger_hands_a_thousand_files_to_its_run_and_its_repair(sandbox, tmp_path, monkeypatch):
    names = sorted(f"{uuid.uuid4()}.csv" for _ in range(1000))
    sandbox.notebook("count.ipynb", "assert is_open", "dbutils.notebook.exit(len(files))")
    sandbox.workflow(
        "w",
        """
        parameters: {is_open: false}
        tasks: [{name: t, notebook: count.ipynb, parameters: {files: "{{job.trigger.file_arrival.files}}"}}]
        triggers: [{file_arrival: {path: landing, settle: 0}}]
        """,
    )
    for name in names:
        sandbox.write(f"landing/{name}", "")
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    with postgres_server() as postgres:
        storage = {"storage": {"postgres": {"postgres_url": postgres.url}}}
        (tmp_path / "dagster.yaml").write_text(yaml.safe_dump(storage))
        with open_instance(sandbox.project) as instance:
            repository = build_definitions(sandbox.project).get_repository_def()
            context = dg.build_sensor_context(instance, repository_def=repository)
            (request,) = repository.get_sensor_def("w__default").evaluate_tick(context).run_requests
            workflow = load_workflow(sandbox.project, "w")
            run = start_run(sandbox.project, instance, workflow, tags=request.tags)
        repair = sandbox.json("repair", run.run_id, "-p", "is_open=true")
    assert repair["tasks"]["t"]["exit_value"] == "1000"


def files(folder):
    return (path for path in folder.rglob("*") if path.is_file())
