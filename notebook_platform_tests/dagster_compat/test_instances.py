"""What `dagster_compat.instances` assumes of the way in which Dagster opens an instance."""

import dagster as dg
import pytest
import yaml

from notebook_platform.dagster_compat import instances
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform_tests.projects import REPOSITORY


def test_given_settings_outrank_the_file_and_reach_other_processes(tmp_path):
    (tmp_path / "dagster.yaml").write_text("nux: {enabled: false}\ntelemetry: {enabled: true}")
    settings = instances.own_settings(tmp_path) | {"telemetry": {"enabled": False}}
    with instances.instance_from_folder(tmp_path, settings) as instance:
        assert instance.root_directory == str(tmp_path)
        reference = dg.serialize_value(instance.get_ref())
    with dg.DagsterInstance.from_ref(dg.deserialize_value(reference)) as other:
        assert other.get_settings("telemetry") == other.get_settings("nux") == {"enabled": False}


def test_a_missing_or_an_empty_file_has_no_settings(tmp_path):
    assert instances.own_settings(tmp_path) == {}
    (tmp_path / "dagster.yaml").touch()
    assert instances.own_settings(tmp_path) == {}


def test_a_new_file_names_nothing_private_and_gives_plain_dagster_the_tick_retries(sandbox):
    open_instance(sandbox.project).dispose()
    folder = sandbox.root / ".nbp/dagster"
    assert "dagster._" not in (folder / "dagster.yaml").read_text()
    with dg.DagsterInstance.from_config(str(folder)) as instance:
        assert instance.scheduler.max_tick_retries == 1440
        assert "SCHEDULER" in instance.get_required_daemon_types()


def test_a_file_that_names_dagsters_own_module_still_loads(sandbox):
    scheduler = "module: dagster._core.scheduler, class: DagsterDaemonScheduler"
    text = f"scheduler: {{{scheduler}, config: {{max_tick_retries: 7}}}}"
    sandbox.write(".nbp/dagster/dagster.yaml", text)
    with open_instance(sandbox.project) as instance:
        assert instance.scheduler.max_tick_retries == 7


@pytest.mark.parametrize("deployment", ["local", "compose", "kubernetes"])
def test_the_classes_that_a_deployment_names_load(deployment, tmp_path):
    text = (REPOSITORY / "deployments" / deployment / "dagster.yaml").read_text()
    assert "dagster._" not in text
    settings = yaml.safe_load(text.replace("/project/", f"{tmp_path}/"))
    ours = {key: one for key, one in settings.items() if one.get("module") == instances.__name__}
    with instances.instance_from_folder(tmp_path, ours) as instance:
        assert instance.scheduler.max_tick_retries == 1440
        assert isinstance(instance.compute_log_manager, instances.LocalComputeLogManager)
        assert instance.root_directory.startswith(str(tmp_path))
