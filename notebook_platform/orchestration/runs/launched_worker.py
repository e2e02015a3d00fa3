"""This program is the worker of a run that `NotebookRunLauncher` starts.

Its arguments are the run's id and the descriptor of its lock. Standard input has the instance.
"""

import os
import sys
from typing import IO, Any

from notebook_platform.base.collector import spare_lasting_objects
from notebook_platform.execution.processes.warm_kernels import warm_kernels, warm_up


def _work(run_id: str, lock: IO[str], serialized_instance: str) -> None:
    from notebook_platform.registry.project import find_project

    project = find_project()
    warm_up(project.cache)

    import dagster as dg

    from notebook_platform.dagster_compat.launches import execute_launched_run
    from notebook_platform.orchestration.runs import dead_workers

    reference: Any = dg.deserialize_value(serialized_instance)
    with (
        dg.DagsterInstance.from_ref(reference) as instance,
        dead_workers.watched(project, instance, run_id, lock),
    ):
        # Standard error says why a worker could not start. From here on, the run's log does.
        os.dup2(1, 2)
        execute_launched_run(instance, run_id)


def main(run_id: str, descriptor: int) -> None:
    serialized_instance = sys.stdin.read()
    # The launcher waits for the first process. The second is then no server's child.
    if os.fork():
        os._exit(0)
    os.set_inheritable(descriptor, False)
    spare_lasting_objects()
    # The fork server warms up while this process imports Dagster.
    with warm_kernels():
        _work(run_id, os.fdopen(descriptor, "w"), serialized_instance)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
