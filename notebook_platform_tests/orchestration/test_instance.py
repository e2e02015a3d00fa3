import pytest

from notebook_platform.base.errors import NbpError
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.project import Project
from notebook_platform_tests.projects import Sandbox


def test_the_first_use_may_come_from_several_processes_at_once(sandbox):
    processes = [sandbox.start("nbp", "runs", "--json") for _ in range(3)]
    assert [process.communicate() for process in processes] == [("[]\n", "")] * 3
    assert (
        "telemetry:\n  enabled: false" in (sandbox.root / ".nbp/dagster/dagster.yaml").read_text()
    )


@pytest.fixture
def home(sandbox, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(sandbox.root / "home"))
    return lambda text: sandbox.write("home/dagster.yaml", text)


def test_a_given_home_keeps_its_settings_and_gets_the_rest(sandbox, home):
    file = home(text := "concurrency: {runs: {max_concurrent_runs: 3}}")
    with open_instance(sandbox.project) as instance:
        assert instance.get_concurrency_config().run_queue_config.max_concurrent_runs == 3
        assert instance.get_settings("telemetry") == {"enabled": False}
        assert instance.run_monitoring_enabled
    assert file.read_text() == text
    assert not (sandbox.root / ".nbp").exists()


def test_the_settings_hold_in_a_folder_whose_name_reads_as_a_pattern(tmp_path):
    with open_instance(Project(tmp_path / "sales [eu]")) as instance:
        assert instance.get_settings("telemetry") == {"enabled": False}
        assert instance.run_monitoring_enabled


def test_projects_that_share_a_home_never_use_each_others_runs(sandbox, home, tmp_path):
    other = Sandbox(tmp_path / "other")
    for box in (sandbox, other):
        box.workflow(
            "daily",
            """
            window: {every: day, start: 2026-01-01}
            tasks:
              - {name: a, sql: SELECT 1 AS n}
              - {name: b, depends_on: a, sql: "SELECT {{tasks.a.output.first_row.n}}"}
            """,
        )
    run = other.json("run", "daily", "--date", "2026-01-01")
    days = ("--from", "2026-01-01", "--to", "2026-01-01", "--missing", "--dry-run")
    assert sandbox.json("backfill", "daily", *days)["windows"] == ["2026-01-01"]
    alone = sandbox.json("run", "daily", "--date", "2026-01-01", "--task", "b", code=1)
    assert alone["tasks"]["b"]["error_code"] == "InvalidReference"
    assert str(other.root) in sandbox.nbp("repair", run["run_id"], code=2).stderr
    moved = Sandbox(other.root.rename(tmp_path / "moved"))
    assert moved.json("backfill", "daily", *days)["windows"] == []


@pytest.mark.parametrize("text", ["telemetry: {enabled: [", "telemetri: {}", "5"])
def test_a_mistake_in_dagster_yaml_names_the_file(sandbox, home, text):
    home(text)
    with pytest.raises(NbpError, match=r"home/dagster\.yaml has a mistake"):
        open_instance(sandbox.project)
