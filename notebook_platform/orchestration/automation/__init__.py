"""Starts runs unattended: Dagster schedules and sensors, made from the registry."""

from notebook_platform.orchestration.automation.schedules import schedules
from notebook_platform.orchestration.automation.triggers import sensors
from notebook_platform.orchestration.automation.upkeep import project_sensors

__all__ = ["project_sensors", "schedules", "sensors"]
