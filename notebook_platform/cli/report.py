"""`nbp report`."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import click

from notebook_platform.base.errors import NbpError
from notebook_platform.cli.results import SHORT_ID
from notebook_platform.cli.shared import current_project, json_option, print_json


@click.command("report")
@click.argument("run")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="The file or folder to write to. By default report-<workflow>-<run>.html here.",
)
@click.option("--hide-code", is_flag=True, help="Leave out the code and the tracebacks.")
@json_option
def report_command(run: str, output: Path | None, hide_code: bool, as_json: bool) -> None:
    """Write a run's graph, timeline, values and notebooks as one HTML page."""
    project = current_project()
    from notebook_platform.orchestration.context.pinned_workflow import pinned_folder
    from notebook_platform.orchestration.runs.lookup import find_run
    from notebook_platform.orchestration.state.history import run_result
    from notebook_platform.orchestration.state.instance import open_instance
    from notebook_platform.registry.loader import workflow_file
    from notebook_platform.registry.names import safe_name
    from notebook_platform.registry.project import Project
    from notebook_platform.reports.page import Report

    with open_instance(project) as instance:
        result = run_result(instance, find_run(project, instance, run))
        recorded = instance.get_run_by_id(result.run_id)
    # Today's file may have another graph than the run had.
    as_it_ran, workflows = Project(project.root, pinned_folder(project, result.run_id)), {}
    for name in result.workflows:
        with suppress(NbpError):
            file = workflow_file(as_it_ran, name)
            if file.partial:
                workflows[name] = file.partial
    facts = _facts(recorded.tags if recorded else {})
    html = Report(project, result, workflows, facts, hide_code).html()

    page = output or Path()
    if page.is_dir():
        page /= f"report-{safe_name(result.workflow)}-{result.run_id[:SHORT_ID]}.html"
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(html, "utf-8", errors="replace")
    except OSError as error:
        raise NbpError(f"Cannot write {page}: {error.strerror}. Name another with -o.") from None
    if as_json:
        print_json({"run_id": result.run_id, "file": page.absolute()})
    else:
        click.echo(f"Wrote {page}")


def _facts(run_tags: Mapping[str, str]) -> dict[str, str]:
    from notebook_platform.orchestration.state import tags
    from notebook_platform.orchestration.state.tags import recorded_commits

    labels = {"Window": tags.PARTITION, "Version": tags.VERSION, "Account": tags.RUN_AS}
    facts = {label: run_tags[tag] for label, tag in labels.items() if run_tags.get(tag)}
    commits = recorded_commits(run_tags).items()
    return facts | {f"Commit of {origin.lstrip('_')}": commit for origin, commit in commits}
