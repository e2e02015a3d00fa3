"""A valid project that uses every task type and nearly every key."""

from notebook_platform_tests.projects import parameters

PLATFORM = """
url: http://127.0.0.1:3000
compute:
  shared: {cu: 16, gpu: 2, gpu_devices: [0, 1], cores_per_cu: 0.5, memory_per_cu: 2GB}
  cluster: {kind: spark, cu: 32, master: "spark://master.invalid:7077", defaults: {executors: 2}}
  pods:
    {kind: kubernetes, cu: 64, gpu: 4, namespace: jobs, image: nbp, service_account: tasks,
     gpu_resource: nvidia.com/gpu, gpu_slices: 2, start_timeout: 5m, pod: {nodeSelector: {a: b}}}
git: {team: {url: ../team.git, branch: main, timeout: 1m}}
accounts:
  robot:
    git: {team: {token: {env: TOKEN}, username: robot}}
    paths: [notebooks, "scripts/*.py", queries/total.sql, "team:reports"]
    secret_scopes: [shop]
    compute: [shared, cluster, pods]
    service_account: robot
environments:
  dev: {default: true, storage: data/dev}
  prod: {database: live, storage: data/prod, storage_options: {key: a}, mlflow_url: mlruns}
destinations: {chat: {url: {env: CHAT}}}
secrets: {shop: {token: {file: token.txt}}}
requirements: {base: [pandas]}
spark:
  conf: {spark.ui.enabled: false}
  metastore: {url: "jdbc:postgresql://db.invalid/hive", user: hive, password: {env: P}, jar: a.jar}
retention: {versions: 3, version_age: 7d, runs: 5, run_age: 30d, cache_age: 1d}
limits: {max_concurrent_tasks: 4}
"""

SALES = """
name: sales
description: Sales by day.
tags: {team: shop}
parameters:
  region: north
  limit: {type: integer, default: 5, description: The most rows.}
  since: {type: date, formula: "minusDays(current_date(), limit)"}
  run: "{{job.run_id}}"
timeout: 2h
max_concurrent_runs: 2
max_concurrent_tasks: 3
window: {every: day, start: 2026-01-01, end: 2100-01-01, timezone: Europe/Paris}
compute: shared
run_as: robot
schedules: {cron: "0 0 6 ? * * *", timezone: Europe/Paris, environment: prod}
alerts: {to: chat, on: [failure], not_done_by: "07:00", timezone: UTC, queued_longer_than: 5m}
tasks:
  - name: load
    notebook: notebooks/load.ipynb
    parameters: {rates: {a: 0.5}, day: 2026-01-31, share: 0.5, token: "{{secrets/shop/token}}"}
    config: {depth: 1}
    outputs: [{name: Orders, mode: replace_range, alias: Sold, allow_empty: true, date_column: day}]
    retries: 2
    retry_delay: 30s
    retry_on_timeout: true
    timeout: 10m
    requirements: ["numpy>=1"]
    base_requirements: base
    env: {REGION: "{{job.parameters.region}}"}
    spark: {spark.sql.shuffle.partitions: 4}
    compute: {resource: pods, mode: distributed, size: small, min_executors: 1, max_executors: 2}
    alerts: [{to: [chat], running_longer_than: 5m, not_done_within: 1h}]
  - name: is_big
    depends_on: load
    condition: {left: "{{tasks.load.values.rows}}", op: ">", right: 10}
  - name: export
    script: scripts/export.py
    arguments: [--shop, "{{input}}"]
    depends_on: [{task: is_big, outcome: true}]
    for_each: {inputs: [a, b], concurrency: 2, alias: exports}
    compute: {resource: shared, gpu: 0.5}
  - name: total
    sql: {file: queries/total.sql, dialect: databricks, max_rows: 10}
    depends_on: [load]
    outputs: [{name: Totals, snapshot: true}]
  - name: report
    notebook: notebooks/report
    depends_on: [export, total]
    run_if: {any: {export: [SUCCESS, EXCLUDED], total: SUCCESS}}
    inputs: [Sold]
    compute:
      resource: cluster
      RuntimePropertyList:
        - {PropertyKey: ExecutorAllocation, PropertyValue: FIXED}
        - {PropertyKey: ExecutorFixedNum, PropertyValue: 2}
  - {name: remote, notebook: {git: team, ref: v1, path: reports/a}, disabled: true}
  - {name: call, workflow: audit, depends_on: report, run_if: ALL_DONE, parameters: {depth: 2}}
"""

AUDIT = """
conditions: databricks
parameters: {depth: {type: integer}, at: {type: timestamp, formula: "current_timestamp()"}}
schedules:
  - {name: weekly, every: week, interval: 2, on: [mon], at: "06:00", start: 2026-01-01,
     end: 2100-01-01, environment: dev, parameters: {depth: {formula: "1 + 2"}}, paused: true}
  - {name: once, once: 2100-01-31T06:00, environment: dev, version: 1, parameters: {depth: 1}}
triggers:
  - {name: files, file_arrival: {path: landing/*.csv, settle: 5s, cooldown: 1m}, poll: 30s,
     environment: dev, parameters: {depth: 1}}
tasks:
  - {name: count, sql: "SELECT :depth, {{job.run_id}} FROM totals"}
  - {name: note, notebook: notebooks/shared.py, depends_on: count, run_if: AT_LEAST_ONE_SUCCESS}
"""

DIGEST = """
triggers:
  - {name: after, after: [sales.load, audit], run_if: {all: {audit: FAILED}}, environment: dev}
  - {name: fresh, output_update: {outputs: [Orders, Totals], condition: all}, environment: prod}
tasks:
  - {name: sum, sql: SELECT * FROM orders, inputs: Orders, outputs: {name: Digest, mode: append}}
"""


def write_rich_project(sandbox):
    sandbox.write("platform.yaml", PLATFORM)
    for name, text in {"sales": SALES, "audit": AUDIT, "digest": DIGEST}.items():
        sandbox.workflow(name, text)
    sandbox.notebook(
        "notebooks/load.ipynb",
        parameters("rates = {'a': 0.1}\nday = date(2026, 1, 1)\nshare: float = 1\ntoken = ''"),
        "%pip install pandas",
        "%run ./shared $depth=1",
        "frame.to_parquet(f'{location_Orders}/part.parquet')",
        "dbutils.jobs.taskValues.set('rows', 3)",
    )
    sandbox.notebook(
        "notebooks/report.ipynb",
        "dbutils.jobs.taskValues.get('load', 'rows')\ndbutils.widgets.get('region')",
        "%sql\nSELECT :limit FROM orders",
    )
    sandbox.write(
        "notebooks/shared.py",
        """
        # Databricks notebook source
        dbutils.widgets.text("depth", "1")

        # COMMAND ----------

        # MAGIC %md Shared settings.
        """,
    )
    sandbox.write("scripts/export.py", '# /// script\n# dependencies = ["pandas"]\n# ///\nprint(1)')
    sandbox.write("queries/total.sql", 'SELECT sum(amount), "a" FROM sold WHERE region = :region')
