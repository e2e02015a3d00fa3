storage:
  postgres:
    postgres_db:
      hostname: {env: NBP_PG_HOST}
      port: {env: NBP_PG_PORT}
      db_name: dagster
      username: dagster
      password: {env: DAGSTER_PG_PASSWORD}

# These must outlast the container, so they are on the project's volume.
local_artifact_storage:
  module: notebook_platform.dagster_compat.instances
  class: LocalArtifactStorage
  config: {base_dir: /project/.nbp/dagster}
compute_logs:
  module: notebook_platform.dagster_compat.instances
  class: LocalComputeLogManager
  config: {base_dir: /project/.nbp/dagster/logs}

# Runs execute beside the server, and are resumed if its container is recreated.
run_launcher:
  module: notebook_platform.orchestration.run_launcher
  class: NotebookRunLauncher

# A run whose worker never starts goes back into the queue, so it needs no time limit.
run_monitoring: {enabled: true, poll_interval_seconds: 30, start_timeout_seconds: 0}

telemetry: {enabled: false}
nux: {enabled: false}

run_queue:
  max_concurrent_runs: 10
  dequeue_interval_seconds: 1
  # A run that leaves the queue just as the code server restarts goes back into it.
  max_user_code_failure_retries: 10
  user_code_failure_retry_delay: 10
  # These hold each workflow to its own max_concurrent_runs.
  tag_concurrency_limits:
    - {key: nbp/at_most_1, limit: 1, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_2, limit: 2, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_3, limit: 3, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_4, limit: 4, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_5, limit: 5, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_6, limit: 6, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_7, limit: 7, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_8, limit: 8, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_9, limit: 9, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_10, limit: 10, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_12, limit: 12, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_16, limit: 16, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_24, limit: 24, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_32, limit: 32, value: {applyLimitPerUniqueValue: true}}
    - {key: nbp/at_most_64, limit: 64, value: {applyLimitPerUniqueValue: true}}

# Dagster would give an occurrence up at its first error, such as a busy database.
scheduler:
  module: notebook_platform.dagster_compat.instances
  class: DagsterDaemonScheduler
  config: {max_tick_retries: 1440}

retention:
  sensor:
    purge_after_days: {skipped: 2, failure: 30}

code_servers: {local_startup_timeout: 600}
python_logs: {python_log_level: INFO}
