"""Schemathesis sends what the OpenAPI document allows, and what it does not, to a real server."""

import os

import pytest

from notebook_platform_tests.server.team import write_project
from notebook_platform_tests.web_ui import serving

pytestmark = [pytest.mark.service, pytest.mark.timeout(3000)]

# Without real names, nearly every request would end at "not found".
SETTINGS = """
[dictionaries]
workflows = {{values = ["sales", "wages"]}}
names = {{values = ["sales", "wages", "sales_rows", "in_dev"]}}
runs = {{values = ["{run}"]}}
tasks = {{values = ["count"]}}

[parameters]
"path.name" = {{dictionary = "names", probability = 0.8}}
"path.run" = {{dictionary = "runs", probability = 0.7}}
"query.workflow" = {{dictionary = "workflows", probability = 0.7}}
"body.workflow" = {{dictionary = "workflows", probability = 0.8}}
"query.task" = {{dictionary = "tasks", probability = 0.7}}
"""
CHECKS = "not_a_server_error,response_schema_conformance,content_type_conformance"


def test_no_request_makes_the_server_fail(sandbox, tmp_path):
    write_project(sandbox, starts_runs=False)
    run = sandbox.json("run", "sales")["run_id"]
    (tmp_path / "schemathesis.toml").write_text(SETTINGS.format(run=run))
    with serving(sandbox) as ui:
        sandbox.call(
            *(
                "schemathesis",
                "--config-file",
                tmp_path / "schemathesis.toml",
                "run",
                f"{ui.url}/api/v1/openapi.json",
            ),
            *(
                "--url",
                f"{ui.url}/api/v1",
                "--header",
                f"Authorization: Bearer {ui.token}",
                "--checks",
                CHECKS,
            ),
            *(
                "--phases",
                os.environ.get("NBP_TEST_PHASES", "fuzzing"),
                "--generation-database",
                "none",
            ),
            *(
                "--max-examples",
                os.environ.get("NBP_TEST_SEEDS", 6),
                "--seed",
                os.environ.get("NBP_TEST_SEED", 1),
            ),
            *("--suppress-health-check", "all", "--request-timeout", 300, "--no-shrink"),
            env={"NO_PROXY": "*"},
        )
