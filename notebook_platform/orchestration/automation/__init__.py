"""Starts runs unattended: Dagster schedules and sensors, made from the registry."""

from notebook_platform.orchestration.automation.schedules import build_schedules
from notebook_platform.orchestration.automation.triggers import build_sensors
from notebook_platform.orchestration.automation.upkeep import project_sensors

__all__ = ["build_schedules", "build_sensors", "project_sensors"]
