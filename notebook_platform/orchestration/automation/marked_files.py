"""Reads the state of a file trigger in format 1, which holds only digests of absolute paths."""

import dagster as dg

from notebook_platform.ingest.file_listing import File, WatchedPath
from notebook_platform.orchestration.automation.evaluation import SensorEvaluation
from notebook_platform.orchestration.automation.seen_files import digest
from notebook_platform.orchestration.automation.trigger_store import TriggerStore
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.identity import former_roots, rebased
from notebook_platform.orchestration.state.locations import FIRST_PREFIX
from notebook_platform.orchestration.state.ownership import own_runs


def marked_files(evaluation: SensorEvaluation, files: list[File]) -> list[File]:
    """Returns the files that the trigger has dealt with."""
    project = evaluation.project
    store = TriggerStore(evaluation.instance, FIRST_PREFIX, evaluation.state.name)
    done = set((store.load(f"files/{evaluation.cursor.positions['slot']}") or {}).get("done", ()))
    former = former_roots(project)

    def is_marked(file: File) -> bool:
        signature = f"{file.size} {file.arrived if '://' in file.path else file.modified}"
        paths = (file.path, *(rebased(file.path, [str(project.root)], root) for root in former))
        return any(digest(path, mark) in done for path in paths for mark in (signature, ""))

    marked = list(filter(is_marked, files))
    return marked if marked or not done else _restored(evaluation, files, former)


def _restored(evaluation: SensorEvaluation, files: list[File], former: list[str]) -> list[File]:
    """Returns the files that the trigger's runs show to be old, after a restore changed times."""
    project, since = evaluation.project, evaluation.cursor.since.timestamp()
    started_by = dg.RunsFilter(tags={"dagster/sensor_name": evaluation.state.name})
    ran: dict[str, float] = {}
    for record in own_runs(project, evaluation.instance, started_by):
        run, until = record.dagster_run, record.create_timestamp.timestamp()
        # A folder that is younger than its run's end was copied without its times.
        pinned = project.run_folder(run.run_id) / "workflows"
        if record.end_time and pinned.exists() and pinned.stat().st_mtime > record.end_time:
            until = float("inf")
        details = tags.gathered(run.tags, tags.TRIGGER_DETAILS).get("file_arrival", {})
        for path in rebased(details.get("files", []), former, project.root):
            if path.startswith(("dbfs:", "/dbfs", "/Volumes")):
                path = WatchedPath.of(path, evaluation.environment).root
            ran.setdefault(path, until)
    return [
        file
        for file in files
        if file.modified / 1e9 < ran.get(file.path, since if former else float("-inf"))
    ]
