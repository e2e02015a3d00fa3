"""Gathers the records of a run's attempts, also for the tasks that a repair kept."""

from functools import cache, partial
from typing import TYPE_CHECKING

from notebook_platform.orchestration.state.results import RunResult
from notebook_platform.registry.names import step_key
from notebook_platform.registry.project import Project
from notebook_platform.registry.states import TaskState
from notebook_platform.service.run_models import Run

if TYPE_CHECKING:
    import dagster as dg


def with_records(project: Project, instance: "dg.DagsterInstance", result: RunResult) -> Run:
    from notebook_platform.orchestration.state.attempt_records import read_records

    read, found = cache(partial(read_records, project, instance)), Run.model_validate(result)
    for name, task in result.tasks.items():
        if not task.run_id:
            continue
        step = step_key(*result.split(name))
        records = list(read(task.run_id).attempts.get(step, ()))
        for record in records:
            if record.state is TaskState.RUNNING and task.state.is_final:
                record.state = task.state
        # A repair runs only the iterations that had not succeeded.
        iterations = task.output.get("iterations") or ()
        for run_id in dict.fromkeys(one.get("run_id") for one in iterations):
            if run_id and run_id != task.run_id:
                repeated = {one.item_key for one in records} | {None}
                earlier = read(run_id).attempts.get(step, ())
                records[:0] = (one for one in earlier if one.item_key not in repeated)
        found.tasks[name].records = records
        for record in records:
            pythons = read(record.run_id).pythons
            for key in (record.python, *record.called_pythons.values()):
                if key in pythons:
                    found.pythons[key] = pythons[key]
    return found
