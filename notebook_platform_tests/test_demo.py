"""The example that `make demo` runs, and the one of ingestion, Ray and wheels."""

import shutil
import sys

import nbformat
import pytest

from notebook_platform_tests.projects import REPOSITORY, states
from notebook_platform_tests.servers.ray_server import require_ray

EXAMPLE = REPOSITORY / "examples" / "weather"


@pytest.fixture
def example(sandbox):
    shutil.copytree(
        EXAMPLE, sandbox.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".nbp")
    )
    return sandbox


def test_it_runs_on_the_real_data(example):
    run = example.json("run", "weather")
    assert [name for name, state in states(run).items() if state != "SUCCESS"] == ["on_failure"]
    assert states(run)["on_failure"] == "EXCLUDED"
    assert run["tasks"]["extract"]["values"] == {"days": 365}
    assert run["tasks"]["summary"]["exit_value"].startswith(
        "December was the wettest month of 2015"
    )
    chart = nbformat.read(run["tasks"]["chart"]["notebook"], 4)
    assert "image/png" in chart.cells[-1].outputs[-1].data


@pytest.mark.parametrize("command", [["--help"], ["validate", "--strict"]])
def test_help_and_validation_import_nothing_heavy(example, command):
    done = example.call(sys.executable, "-X", "importtime", "-m", "notebook_platform", *command)
    imported = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()
    }
    assert "notebook_platform" in imported
    assert not imported & {"dagster", "pandas", "duckdb", "git", "apprise", "pyspark", "mlflow"}


def test_the_repositorys_workspace_shows_it(example):
    listing = example.call("dagster", "job", "list", "-w", REPOSITORY / "workspace.yaml").stdout
    assert "Job: weather" in listing
    assert "weather__dry_spell" in listing


@pytest.mark.service
def test_the_shop_takes_only_what_is_new(sandbox):
    require_ray()
    ignore = shutil.ignore_patterns(".nbp", "shop.db")
    shutil.copytree(EXAMPLE.with_name("shop"), sandbox.root, dirs_exist_ok=True, ignore=ignore)
    sandbox.nbp("validate", "--strict")
    for messages, on_track in (
        (["100 rows", "2 rows from 1 file"], False),
        (["101 new rows", "nothing new"], True),
    ):
        sandbox.call("python", "scripts/sell.py")
        run = sandbox.json("run", "shop", env={"PIP_NO_INDEX": "1"})
        assert [run["tasks"][name]["message"] for name in ("orders", "targets")] == messages
        report = sandbox.json("outputs", "query", "SELECT on_track FROM report ORDER BY region")
        assert [row["on_track"] for row in report["rows"]] == [on_track, False]
