"""Runs a `ray` task."""

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.execution.attempt import Outcome
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import compute
from notebook_platform.orchestration.tasks.process import prepared_attempt, run_process
from notebook_platform.orchestration.tasks.runner import TaskRunner


class RayRunner(TaskRunner):
    asset_kind = "ray"

    def run(self, context: TaskContext) -> Outcome:
        if not (name := compute.ray_cluster(context)):
            return run_process(context)
        from notebook_platform.execution.ray_cluster.job import ClusterJob
        from notebook_platform.execution.ray_cluster.jobs_api import JobsApi
        from notebook_platform.execution.runner import run_attempt

        project = context.run.project
        resource = project.platform.compute[name]
        try:
            token = resource.token.reveal(project.root).strip() if resource.token else None
        except NbpError as error:
            raise TaskError(ErrorCode.PERMISSION_DENIED, str(error)) from None
        job = ClusterJob(JobsApi(name, str(resource.address), token), resource.start_timeout)
        return run_attempt(prepared_attempt(context), job.run)
