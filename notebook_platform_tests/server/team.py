"""A small project with two workflows and two environments, for the tests of the server."""

import yaml

from notebook_platform.orchestration.state.instance import default_settings

PLATFORM = """
compute: {shared: {cu: 8}}
environments:
  dev: {default: true}
  prod: {}
"""
WORKFLOW = """
parameters: {{n: 1}}
window: {{every: day, start: 2024-01-01, end: 2024-01-03, timezone: UTC}}
max_concurrent_runs: 3
schedules:
  - {{name: in_dev, cron: "0 3 29 2 *", environment: dev}}
  - {{name: in_prod, cron: "0 4 29 2 *", environment: prod}}
triggers:
  - {{name: files, file_arrival: landing, environment: prod}}
tasks:
  - {{name: count, notebook: count.ipynb, outputs: [{{name: {name}_rows, snapshot: true}}]}}
"""


def write_project(sandbox, platform="", *, starts_runs=True):
    sandbox.write("platform.yaml", PLATFORM + platform)
    sandbox.notebook(
        "count.ipynb",
        "import os, time\ndbutils.widgets.text('database', '')\nprint(f'printed in {environment}', flush=True)",
        "dbutils.jobs.taskValues.set('variables', sorted(name for name in os.environ if 'TOKEN' in name or 'OIDC' in name))",
        "while n == 99: time.sleep(0.2)",
        "assert n > 0, 'n is too small'\nopen(f'{location}/rows.csv', 'w').write(f'n\\n{n}\\n')",
    )
    for name in ("sales", "wages"):
        sandbox.workflow(name, WORKFLOW.format(name=name))
    settings = default_settings()
    if not starts_runs:
        settings["run_queue"]["max_concurrent_runs"] = 0
    (sandbox.project.state / "dagster").mkdir()
    (sandbox.project.state / "dagster/dagster.yaml").write_text(yaml.safe_dump(settings))
