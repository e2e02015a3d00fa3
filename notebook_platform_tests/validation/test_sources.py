from notebook_platform.sources.publisher import publish
from notebook_platform.validation.project import validate


def test_validation_warns_of_versions_and_paths_that_would_fail_unattended(sandbox):
    sandbox.notebook("etl/a.ipynb", "1")
    sandbox.notebook("hr/b.ipynb", "1")
    sandbox.write("platform.yaml", "accounts: {etl: {paths: etl/*.ipynb}}")
    sandbox.workflow(
        "daily",
        """
        run_as: etl
        tasks:
          - {name: a, notebook: etl/a}
          - {name: b, notebook: hr/b}
        schedules:
          - {name: one, cron: "0 1 * * *", version: 1}
          - {name: two, cron: "0 2 * * *", version: 2}
          - {name: tag, cron: "0 3 * * *", version: v1.0}
        triggers: {name: files, file_arrival: landing, version: 2}
        """,
    )
    publish(sandbox.project, "daily")
    assert [(one.line, one.code, one.severity) for one in validate(sandbox.project)] == [
        (4, "not-allowed", "warning"),
        (7, "unknown-version", "warning"),
        (8, "unknown-version", "warning"),
        (9, "unknown-version", "warning"),
    ]
