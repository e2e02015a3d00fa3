"""The names of the variables that the platform gives every task."""

from notebook_platform.registry.models.workflow import Task

ENVIRONMENT_NAMES = ("database", "environment", "mlflowUrl")
DATE_NAMES = ("fromDate", "toDate", "partitionDate")
TIME_NAMES = ("fromTime", "toTime")


def location_name(output: str) -> str:
    return f"location_{output.lower()}"


def input_name(output: str) -> str:
    return f"input_{output.lower()}"


def path_names(task: Task) -> set[str]:
    names = {location_name(name) for output in task.outputs for name in output.names}
    return names | set(map(input_name, task.input_names)) | ({"location"} if names else set())


def names_for(task: Task) -> set[str]:
    return {*ENVIRONMENT_NAMES, *DATE_NAMES, *TIME_NAMES, *path_names(task)}
