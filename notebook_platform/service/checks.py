"""Reads the results of checks from a task's `output`."""

from notebook_platform.outputs.check_results import CheckResult, checks_in, tally, warnings_in

__all__ = ["CheckResult", "checks_in", "tally", "warnings_in"]
