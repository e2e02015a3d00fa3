"""The project that the faults hit."""

from notebook_platform_tests.servers.git_server import notebook_text

ROWS = 20
"""Each task, and each item of the loop, writes this many rows."""
MISSED_WINDOWS = 3
OUTPUTS = {
    ("load", "mark"): "Marks",
    ("load", "copy"): "Copies",
    ("audit", "mark"): "Audits",
    ("follow", "mark"): "Follows",
    ("summary", "mark"): "Summaries",
    ("clock", "mark"): "Minutes",
    ("hourly", "mark"): "Hours",
}
WORKFLOWS = sorted({workflow for workflow, _ in OUTPUTS})

# It is slow, so that a kill often finds its file half written.
_WRITER = f"""
import os, time
key = dbutils.widgets.get("key")
with open(f"{{location}}/rows.csv", "w", buffering=1) as file:
    file.write("key,n\\n")
    for n in range({ROWS}):
        file.write(f"k-{{os.path.basename(key)}},{{n}}\\n")
        time.sleep(0.08)
"""
_ALERTS = "alerts: [{on: [success, failure, canceled], to: [hook]}]"


def _mark(workflow, key="{{job.run_id}}", notebook="write.ipynb"):
    output = f"{{name: {OUTPUTS[workflow, 'mark']}, mode: append}}"
    return (
        f"{{name: mark, notebook: {notebook}, parameters: {{key: '{key}'}}, outputs: [{output}],"
        " compute: {resource: pool, size: small}, retries: 1}"
    )


def write_project(sandbox, git, hook):
    git.commit({"write.ipynb": notebook_text(_WRITER)})
    sandbox.notebook("write.ipynb", _WRITER)
    (sandbox.root / "landing").mkdir()
    sandbox.write(
        "platform.yaml",
        f"""
        git: {{code: {{url: "{git.url_with_token}"}}}}
        destinations: {{hook: {{url: "{hook.url}"}}}}
        compute: {{pool: {{cu: 3}}}}
        """,
    )
    sandbox.workflow(
        "load",
        f"""
        {_ALERTS}
        max_concurrent_runs: 2
        triggers: {{file_arrival: {{path: "landing/*.csv", settle: 1s, cooldown: 15s}}, poll: 2s}}
        tasks:
          - {_mark("load", notebook="{git: code, path: write.ipynb}")}
          - name: copy
            depends_on: [mark]
            for_each: {{inputs: "{{{{job.trigger.file_arrival.files}}}}", concurrency: 2}}
            notebook: write.ipynb
            parameters: {{key: "{{{{input}}}}"}}
            compute: {{resource: pool, size: small}}
            outputs: [{{name: Copies, mode: append}}]
            retries: 1
          - name: audit
            depends_on: [copy]
            workflow: audit
            parameters: {{load: "{{{{job.run_id}}}}"}}
            retries: 1
        """,
    )
    for name, keys in {
        "follow": "triggers: {after: load, run_if: ALL_DONE, poll: 2s}",
        "summary": "triggers: {output_update: Copies, poll: 2s}",
        "clock": "schedules: {every: minute}",
        "hourly": "schedules: {every: hour}\nwindow: {every: hour, start: 2026-01-01}",
    }.items():
        task = _mark(name).replace(
            "append}", "append, snapshot: true}" if "window" in keys else "append}"
        )
        sandbox.workflow(name, f"{_ALERTS}\n{keys}\ntasks: [{task}]\n")
    task = _mark("audit", "{{job.parameters.load}}")
    sandbox.workflow("audit", f"{_ALERTS}\nparameters: {{load: none}}\ntasks: [{task}]\n")
